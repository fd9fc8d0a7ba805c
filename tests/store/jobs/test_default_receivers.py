"""Which receivers a source waits for when its events name none."""

import pytest
from support.subjob_line import Line
from support.system import move_clock

from anabranch.store.jobs.job_rows import read_source

OPENED = {"type": "source.opened", "channel": "c"}
CHECKPOINT = {"type": "source.checkpoint", "channel": "c", "messages": 1, "cursor": 1}
CLOSED = {"type": "source.closed", "channel": "c", "messages": 1, "status": "done"}


async def expected(database):
    return read_source((await database.fetch("select * from anabranch.sources"))[0]).receivers


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("registers_first", [False, True])
async def test_a_receiver_is_waited_for_if_it_registered_before_the_source_opened(database, together, registers_first):
    line = await Line().begin(database)
    await move_clock(database, 60)
    registered = (await line.register()).registered
    times = registered + (1000 if registers_first else -1000), registered + 2000, registered + 3000
    events = [event | {"at": at} for event, at in zip((OPENED, CHECKPOINT, CLOSED), times, strict=True)]
    for batch in [events] if together else [[event] for event in events]:
        await line.report(*batch)
    assert await expected(database) == ["crm"] * registers_first


@pytest.mark.parametrize("registers_first", [False, True])
async def test_without_an_opening_the_start_of_the_jobs_run_decides(database, registers_first):
    line = await Line().begin(database)
    await move_clock(database, 60)
    registered = (await line.register()).registered
    await database.fetch("update anabranch.main_jobs set started = $1", registered + (1 if registers_first else -1))
    for event in CHECKPOINT, CLOSED:
        await line.report(event)
    assert await expected(database) == ["crm"] * registers_first


@pytest.mark.parametrize("retires", [False, True])
async def test_an_opening_that_is_sent_with_the_close_changes_nothing(database, retires):
    """A receiver was retired, or else registered, after the message was published."""
    await move_clock(database, 60)
    line = await Line().begin(database)
    await move_clock(database, 120)
    registered = (await line.register()).registered
    if retires:
        await database.fetch("update anabranch.receivers set registered = 0, retired = $1", registered)
    await line.report(*(each | {"at": registered + 1000} for each in (OPENED, CLOSED)))
    assert await expected(database) == ["crm"] * retires
