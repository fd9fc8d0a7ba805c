"""An Idempotency-Key on work that waits for Kafka."""

import asyncio

import pytest
from support.system import move_clock, until

from anabranch.schemas.errors import KeyReusedError, UnreachableError
from anabranch.store import idempotency
from anabranch.store.database import connect
from anabranch.store.idempotency import Key, once_outside

KEY = Key.of("a", request=b"one")


class Work:
    def __init__(self):
        self.begun, self.gate = 0, asyncio.Event()

    async def __call__(self):
        self.begun += 1
        await self.gate.wait()


async def test_waiting_work_holds_no_connection_and_repeats_wait_for_it(postgres):
    work, keys = Work(), [KEY, *(Key.of(number) for number in range(5))]
    async with connect(await postgres.create_database(), 2) as database:
        requests = [asyncio.create_task(once_outside(database, key, work)) for key in keys * 2]
        await until(lambda: work.begun >= len(keys))
        with pytest.raises(KeyReusedError):
            await once_outside(database, Key.of("a", request=b"another"), work)
        assert not any(request.done() for request in requests)
        work.gate.set()
        await asyncio.gather(*requests)
        await move_clock(database, 60)
        await once_outside(database, KEY, work)
    assert work.begun == len(keys)


async def test_a_repeat_waits_for_work_that_outlasts_its_first_reservation(database, monkeypatch):
    monkeypatch.setattr(idempotency, "_RENEW_SECONDS", 0.01)
    work, reads, fetch = Work(), [], type(database).fetch

    async def counting(self, query, *arguments):
        reads.append(query)
        return await fetch(self, query, *arguments)

    first = asyncio.create_task(once_outside(database, KEY, work))
    await until(lambda: work.begun == 1)
    await move_clock(database, 600)
    renewed = "select created > anabranch.clock() - 300e6 from anabranch.idempotency_keys"
    await until(lambda: database.fetchval(renewed))
    monkeypatch.setattr(type(database), "fetch", counting)
    repeat = asyncio.create_task(once_outside(database, KEY, work))
    await until(lambda: idempotency._READ in reads or work.begun == 2)
    work.gate.set()
    assert await first == await repeat
    assert work.begun == 1


async def test_a_repeat_does_the_work_of_a_request_that_failed_or_died(database, monkeypatch):
    monkeypatch.setattr(idempotency, "_RENEW_SECONDS", 3600)

    async def fail():
        raise UnreachableError("Kafka")

    with pytest.raises(UnreachableError):
        await once_outside(database, KEY, fail)
    work = Work()
    frozen = asyncio.create_task(once_outside(database, KEY, work))
    await until(lambda: work.begun == 1)
    await move_clock(database, 60)
    repeat = asyncio.create_task(once_outside(database, KEY, work))
    await until(lambda: work.begun == 2)
    work.gate.set()
    await asyncio.gather(frozen, repeat)


async def test_a_request_that_thaws_and_fails_leaves_its_successors_reservation_alone(database, monkeypatch):
    work, thaw = Work(), Work()

    async def fail():
        await thaw()
        raise UnreachableError("Kafka")

    monkeypatch.setattr(idempotency, "_RENEW_SECONDS", 0.01)
    frozen = asyncio.create_task(once_outside(database, KEY, fail))
    await until(lambda: thaw.begun == 1)
    monkeypatch.setattr(idempotency, "_RESERVED_SECONDS", 0)  # As if the first had not been renewed in time.
    repeat = asyncio.create_task(once_outside(database, KEY, work))
    await until(lambda: work.begun == 1)
    renewed = await database.now() + 100_000
    await until(lambda: database.fetchval("select created > $1 from anabranch.idempotency_keys", renewed))
    thaw.gate.set()
    with pytest.raises(UnreachableError):
        await frozen
    assert await database.fetchval("select count(*) from anabranch.idempotency_keys") == 1
    work.gate.set()
    await repeat


async def test_a_request_that_thaws_after_its_repeat_has_answered_gives_that_answer(database, monkeypatch):
    monkeypatch.setattr(idempotency, "_RENEW_SECONDS", 3600)
    work = Work()
    frozen = asyncio.create_task(once_outside(database, KEY, work))
    await until(lambda: work.begun == 1)
    await move_clock(database, 60)
    assert await once_outside(database, KEY, lambda: asyncio.sleep(0, "second")) == b'"second"'
    work.gate.set()
    assert await frozen == await once_outside(database, KEY, work) == b'"second"'
