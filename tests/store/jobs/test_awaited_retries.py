"""A subjob stays open until the retry that was last asked for has ended."""

import pytest
from support.subjob_line import Line

from anabranch.schemas.jobs.ids import JobId
from anabranch.schemas.jobs.operator_actions import plan_retry
from anabranch.schemas.kafka.records import Content
from anabranch.store.jobs import operator_actions, retries, trees
from anabranch.store.jobs.job_rows import read_leaf, read_source
from anabranch.store.jobs.later_messages import find_overtaken
from anabranch.store.kafka import lost_repeats
from anabranch.store.kafka.stored_messages import Redelivery, with_latest_mends
from anabranch.store.maintenance.orphaned_subjobs import end_outstanding


@pytest.fixture
async def line(database):
    line = await Line().begin(database)
    await line.report(line.ran(0, 1, "error"))
    return line


async def status(line):
    return await line.database.fetchval("select status::text from anabranch.receiver_jobs where seq = 0")


def end(line, status, run, asked):
    return line.ran(0, 2, status) | {"run": run, "asked": asked}


@pytest.mark.parametrize("ending", ["done", "skipped", "error"])
@pytest.mark.parametrize("latest", ["done", "error"])
async def test_the_end_of_an_earlier_retry_leaves_it_open(line, ending, latest):
    first, second = await line.retry(0), await line.retry(0)
    await line.report(end(line, ending, second + 5, first))
    assert await status(line) == "retry"
    for _ in range(2):
        await line.report(end(line, latest, second + 6, second), end(line, ending, second + 5, first))
        assert await status(line) == latest


@pytest.mark.parametrize("dense", [False, True])
async def test_a_repeat_from_the_channel_leaves_it_open(line, dense):
    asked = await line.retry(0)
    await line.report((line.done([0], 2) if dense else line.ran(0, 2, "done")) | {"run": asked + 5, "asked": 0})
    assert await status(line) == "retry"


async def test_the_end_of_the_latest_retry_counts_though_another_run_outranks_it(line):
    asked = await line.retry(0)
    await line.report(end(line, "error", asked + 5, 0), end(line, "done", asked, asked))
    assert await status(line) == "error"


@pytest.mark.parametrize(("later", "expected"), [(-1, "retry"), (0, "done")])
async def test_a_report_that_names_no_retry_counts_by_its_run(line, later, expected):
    await line.report(end(line, "done", await line.retry(0) + later, None))
    assert await status(line) == expected


@pytest.mark.parametrize(("lost_after", "expected"), [(-1, "retry"), (1, "error")])
async def test_it_fails_if_kafka_loses_the_latest_retry(line, lost_after, expected):
    asked = await line.retry(0)
    await line.report(end(line, "done", asked + 5, 0))
    [source] = map(read_source, await line.database.fetch("select * from anabranch.sources"))
    await end_outstanding(line.database, source, "crm", "error", "lost", (asked + lost_after) * 1000)
    assert await status(line) == expected


async def test_a_retry_of_its_tree_does_not_ask_once_more(line):
    await line.report(end(line, "error", await line.retry(0) + 5, 0))
    async with line.database.transaction() as connection:
        forest, jobs = await trees.load_jobs(connection, [JobId.parse(line.id)])
    assert [job for job in plan_retry(forest, jobs).reruns if job.id.receiver] == []


async def test_it_overtakes_an_earlier_message_of_its_key_as_a_queued_retry_does(line):
    await line.report(line.ran(1, 1, "error"))
    await line.report(line.ran(1, 2, "error") | {"run": await line.retry(1) + 5, "asked": 0})
    [first] = map(read_leaf, await line.database.fetch("select * from anabranch.receiver_jobs where seq = 0"))
    assert await find_overtaken(line.database, "c", "crm", [first], queued_too=True) == {first.id}


@pytest.mark.parametrize(("payload", "sent"), [(b"1", 0), (b"2", 1)], ids=["a double click", "another payload"])
async def test_a_new_payload_is_sent_though_the_subjob_has_run_since_it_was_read(line, payload, sent):
    [leaf] = map(read_leaf, await line.database.fetch("select * from anabranch.receiver_jobs"))
    first = Redelivery(leaf, Content(key=b"k", value=b"0"), 0, b"1")
    assert await retries.redeliver(line.database, "c", [first], "an operator", mend=True) == 1
    second = first._replace(mended=payload)
    assert await retries.redeliver(line.database, "c", [second], "an operator", mend=True) == sent
    of_another_channel = first._replace(content=Content(key=b"k", value=b"9"), mended=None)
    found = await with_latest_mends(line.database, "c", [first._replace(mended=None), of_another_channel])
    assert [each.mended for each in found] == [payload, None]


async def test_a_lost_repeat_does_not_end_it_before_its_retry(line):
    await line.report(end(line, "done", await line.retry(0) + 5, 0))
    leaves = list(map(read_leaf, await line.database.fetch("select * from anabranch.receiver_jobs")))
    await lost_repeats.fail(line.database, leaves, "lost")
    assert await status(line) == "retry"


async def test_a_dropped_message_waits_for_an_earlier_retry_that_was_announced_before_the_abort(line):
    root, database = JobId.parse(line.id), line.database
    asked = await line.retry(0)
    await line.report({"type": "receiver.started", "seq": 0, "run": asked})
    await database.fetch("select pg_sleep(greatest($1::bigint + 2 - anabranch.clock() / 1000, 0) / 1000.0)", asked)
    async with database.transaction() as connection:
        await operator_actions.abort(connection, [root], "an operator")
    async with database.transaction() as connection:
        forest, jobs = await trees.load_jobs(connection, [root])
        await retries.resume_aborted(connection, forest, jobs, plan_retry(forest, jobs).holds, "an operator")
    dropped = {"dropped": True}
    await line.report(line.ended(1, 3, "aborted") | dropped)
    assert await retries.read_redeliveries_due(database, root.root) == []
    await line.report(end(line, "aborted", asked, asked) | dropped)
    assert sorted(leaf.id.seq for leaf in await retries.read_redeliveries_due(database, root.root)) == [0, 1]
