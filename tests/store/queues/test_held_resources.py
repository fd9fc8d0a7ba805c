"""A resource whose row is in its take's lease is read, finished and changed as any other."""

import asyncio

import pytest
from support.system import move_clock, until

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.errors import LeaseLostError
from anabranch.schemas.queues.models import QueueSettings
from anabranch.schemas.queues.requests import Edit, Finish, NewResource, ResourceFilter, TakeRequest
from anabranch.store.idempotency import Key
from anabranch.store.queues import bulk_edits, held_resources, queues, resource_history, resources, takes
from anabranch.store.queues.resource_leases import LeaseEnd, finish_each


@pytest.fixture
async def queue(database):
    """A later release has added a column."""
    await database.fetch("alter table anabranch.resources add later integer not null default 0")
    await queues.put_queue(database, PLATFORM, "q", QueueSettings())
    queue = await queues.find_queue(database, PLATFORM, "q")
    await resources.add(database, queue, [NewResource(value=0, reference=n) for n in "abc"], [b"1", b"22", b"3"], None)
    return queue


async def take(database, queue, key=None, **request):
    [taken] = await takes.take_each(database, queue, TakeRequest(count=3, **request), [takes.Taker(key, name="robot")])
    return taken


async def finish(database, queue, taken, *ids, result=None):
    return (await finish_each(database, queue, [LeaseEnd(Finish(lease=taken.lease, ids=list(ids) or None), result)]))[0]


async def rows_in_leases(database):
    return await database.fetchval("select count(*) from anabranch.held_resources")


async def test_every_read_gives_the_same_before_and_after_the_rows_come_back(database, queue):
    async def read():
        again = await resources.add(database, queue, [NewResource(value=0, reference="b")], [b"0"], None)
        return (
            [await resources.get(database, queue, each.id) for each in taken.items],
            await resource_history.history(database, queue, taken.items[0].id),
            await bulk_edits.count(database, queue, ResourceFilter(status="in_progress", reference_contains="B")),
            await queues.queue_state(database, queue),
            await take(database, queue, Key.of("once")),
            again,
        )

    taken = await take(database, queue, Key.of("once"))
    await held_resources.put_back_old(database)
    before = await read()
    assert (await rows_in_leases(database), before[2], before[4]) == (3, 1, taken)
    assert [(bytes(each.value), each.status) for each in before[0]] == [(n, "in_progress") for n in (b"1", b"22", b"3")]
    await move_clock(database, 60)
    await held_resources.put_back_old(database)
    assert (await rows_in_leases(database), await read()) == (0, before)
    assert len(await finish(database, queue, taken)) == 3


@pytest.mark.parametrize("rival", ["another finish", "the dispatcher"])
async def test_a_finish_that_waits_while_the_rows_come_back_still_counts(database, queue, rival):
    taken = await take(database, queue)
    first, second, _ = (each.id for each in taken.items)
    async with database.transaction() as connection:
        if rival == "the dispatcher":
            await connection.execute(held_resources.putting_back("true"))
        else:
            await connection.execute(held_resources.FINISH, queue.id, f"{{{first}}}", taken.lease, "error", None)
        finishing = asyncio.create_task(finish(database, queue, taken, second))
        await until(lambda: database.fetchval("select count(*) from pg_locks where not granted"))
    assert await finishing == [second]
    assert (await queues.queue_state(database, queue)).counts["processed"] == 1


async def test_a_finish_that_names_a_stranger_changes_nothing(database, queue):
    taken = await take(database, queue)
    with pytest.raises(LeaseLostError):
        await finish(database, queue, taken, taken.items[0].id, "99")
    assert (await queues.queue_state(database, queue)).counts["in_progress"] == 3


async def test_an_earlier_result_and_an_edited_value_outlast_another_take(database, queue):
    [number, *_] = await finish(database, queue, await take(database, queue), result=b'"first"')
    await resources.edit(database, queue, number, Edit(status="new", value=0), b"[1000]")
    [item] = (await take(database, queue)).items
    for each in item, await resources.get(database, queue, number):
        assert (bytes(each.value), bytes(each.result), each.attempts) == (b"[1000]", b'"first"', 2)


async def test_nothing_is_left_of_a_deleted_queue_or_resource(database, queue):
    taken = await take(database, queue)
    await resources.delete(database, queue, taken.items[0].id)
    query = "select count(*), (select count(*) from anabranch.resource_states) from anabranch.resource_values"
    assert tuple((await database.fetch(query))[0]) == (2, 2)
    await queues.delete_queue(database, queue, force=True)
    assert tuple((await database.fetch(query))[0]) == (0, 0)


async def test_two_batches_that_finish_parts_of_the_same_leases_do_not_deadlock(database, queue):
    """One lease's rows come back while the first batch waits for it, and the second starts only then."""

    async def waiting(count):
        query = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
        await until(lambda: database.fetchval(f"select ({query}) = {count}"))

    def batch(index, *taken):
        endings = [LeaseEnd(Finish(lease=each.lease, ids=[each.items[index].id])) for each in taken]
        return asyncio.create_task(finish_each(database, queue, endings))

    await resources.add(database, queue, [NewResource(value=0)] * 6, [b"0"] * 6, None)
    low, high, highest = sorted([await take(database, queue) for _ in range(3)], key=lambda each: each.lease)
    await finish(database, queue, low, low.items[2].id)
    async with database.transaction() as last:
        await last.execute("select from anabranch.resource_leases where id = $1 for update", highest.lease)
        async with database.transaction() as dispatcher:
            await dispatcher.execute(held_resources.putting_back(f"id = '{high.lease}'"))
            first = batch(0, low, high, highest)
            await waiting(1)
        second = batch(1, low, high)
        await waiting(2)
    assert [len(await first), len(await second)] == [3, 2]
    assert (await queues.queue_state(database, queue)).counts["processed"] == 6
