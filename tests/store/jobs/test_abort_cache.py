"""How much a worker reads to keep up with operators' aborts."""

import pytest
from support.system import move_clock

from anabranch.schemas.jobs.ids import JobId
from anabranch.schemas.values.encoding import SECOND
from anabranch.services.worker.receivers import abort_cache
from anabranch.store.jobs import aborts

ABORT = "insert into anabranch.aborts (job, generation, state, changed) values ($1, 0, 'held', anabranch.clock() - $2)"


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setattr(abort_cache, "_FORGET", 2**62)  # Or midnight would have it read them all.
    return abort_cache.Aborts()


async def test_an_abort_is_not_read_again_once_no_older_transaction_is_open(database, cache, monkeypatch):
    async def changed_since(*arguments):
        read[:] = await real(*arguments)
        return read

    read, real = [], aborts.changed_since
    monkeypatch.setattr(aborts, "changed_since", changed_since)
    await cache.refresh(database)
    await database.fetch(ABORT, str(JobId(1)), 0)
    await move_clock(database, 20)
    await cache.refresh(database)
    assert (len(read), list(cache.by_root)) == (1, [1])
    await cache.refresh(database)
    assert (len(read), list(cache.by_root)) == (0, [1])


async def test_an_abort_that_commits_after_a_later_read_is_not_missed(database, cache, monkeypatch):
    monkeypatch.setattr(abort_cache, "_MARGIN", 0)
    async with database.transaction() as connection:
        await connection.execute(ABORT, str(JobId(1)), 0)
        for _ in range(2):
            await cache.refresh(database)
        assert not cache.by_root
    await cache.refresh(database)
    assert list(cache.by_root) == [1]


async def test_nor_is_one_after_the_clock_is_put_back(database, cache):
    await move_clock(database, 3600)
    await cache.refresh(database)
    await move_clock(database, 0)
    await database.fetch(ABORT, str(JobId(1)), 10 * SECOND)
    await cache.refresh(database)
    assert list(cache.by_root) == [1]


async def test_nor_if_the_clock_has_caught_up_by_the_next_read(database, cache, monkeypatch):
    await cache.refresh(database)
    await database.fetch(ABORT, str(JobId(1)), 500 * SECOND)
    later = abort_cache.monotonic() + 600  # The worker was cut off, and meanwhile the clock was put back as far.
    monkeypatch.setattr(abort_cache, "monotonic", lambda: later)
    await cache.refresh(database)
    assert list(cache.by_root) == [1]
