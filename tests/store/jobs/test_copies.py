"""Several copies of a service share the trees' work, and a usual start takes no transaction."""

import asyncio
import json
from functools import partial

import pytest
from support.system import move_clock, until

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.errors import BusyError, KeyReusedError
from anabranch.schemas.jobs.ids import JobId
from anabranch.schemas.jobs.models import JobRequest
from anabranch.schemas.jobs.tree import Outcome
from anabranch.schemas.kafka.records import Content
from anabranch.schemas.kafka.status_changes import unpack_changes
from anabranch.schemas.registry.models import FlowSpec
from anabranch.services.api.jobs import long_poll
from anabranch.store import outbox, shards
from anabranch.store.idempotency import Key
from anabranch.store.jobs import apply_events, leases, operator_actions, search_index
from anabranch.store.jobs.create import Start, start_jobs, start_together
from anabranch.store.maintenance import retention
from anabranch.store.registry import flows
from anabranch.store.registry.robots import Robot

ROBOT, REQUEST = Robot("r", [], ["f"]), JobRequest(flow="f")


@pytest.fixture(autouse=True)
async def flow(database):
    await flows.register(database, PLATFORM, "f", FlowSpec())


async def start(database, **options):
    [reply] = await start_jobs(database, [Start(REQUEST, PLATFORM, **options)])
    return JobId.parse(json.loads(reply)["id"]).root if isinstance(reply, bytes) else reply


async def finish(database, count):
    async with database.transaction() as connection:
        claims = await leases.claim(connection, ROBOT, count, 30)
        await leases.finish(connection, ROBOT, [leases.JobEnd(each.root, Outcome(0, 1, "done")) for each in claims])


async def two_trees(database):
    """They lie in different shards, and each has one keyed subjob."""
    roots = [await start(database)]
    while shards.shard_of(roots[-1]) == shards.shard_of(roots[0]):
        await move_clock(database, 0.3 * len(roots))
        roots.append(await start(database))
    kinds = (
        {"type": "source.closed", "channel": "c", "messages": 1, "status": "done", "receivers": ["a"]},
        {"type": "receiver.batch", "receiver": "a", "done": [[0, "key", 0, 1, 2]]},
    )
    ends = roots[0], roots[-1]
    value = json.dumps([{"root": str(JobId(root)), "source": "s"} | kind for root in ends for kind in kinds]).encode()
    record = apply_events.EventRecord(0, 0, 0, 0, Content(key=None, value=value))
    assert await apply_events.apply_batch(database, "events", [record])
    return ends


async def roots_in(database, table):
    return {row[0] for row in await database.fetch(f"select root from anabranch.{table}")}


async def test_a_key_starts_one_job_however_its_repeats_arrive(database):
    key = Key.of("once")
    [root] = set(await asyncio.gather(*(start(database, key=key) for _ in range(6))))
    assert await start(database, key=key, busy={"default": "too busy"}) == root
    assert isinstance(await start(database, key=Key.of("once", request=b"another")), KeyReusedError)
    assert isinstance(await start(database, key=Key.of("new"), busy={"default": "too busy"}), BusyError)
    twice = await start_jobs(database, [Start(REQUEST, PLATFORM, key=Key.of("twice"))] * 2)
    together = [start_together(database, [Start(REQUEST, PLATFORM)] * 3, Key.of("many")) for _ in range(3)]
    assert len(set(twice)) == len(set(await asyncio.gather(*together))) == 1
    assert len(await roots_in(database, "main_jobs")) == 5
    assert await database.fetchval("select count(*) from anabranch.outbox") == 3


async def test_a_second_relay_takes_the_trees_that_the_first_does_not_hold(database):
    def roots_of(taken):
        return {int(key, 16) for entry in taken.entries for key, _ in unpack_changes(entry.body)}

    first, second = await two_trees(database)
    topic, other = (f"status.{shards.shard_of(root)}" for root in (first, second))
    take = partial(outbox.take, database)
    async with take(topic) as held, take(topic) as again, take(other) as beside:
        assert first in roots_of(held)
        assert (roots_of(again), roots_of(beside)) == (set(), {second})


async def test_a_second_dispatcher_indexes_and_purges_the_trees_that_the_first_does_not_hold(database):
    first, second = await two_trees(database)
    async with database.transaction() as connection:
        assert await search_index.lock_index(connection, [first]) == {first}
        await search_index.index_sources(database)
        assert await roots_in(database, "search_terms") == {second}
    await search_index.index_sources(database)
    async with database.transaction() as connection:
        await operator_actions.delete_trees(connection, [first, second])
    purge = retention.Purge(database)
    async with database.transaction() as connection:
        await search_index.lock_index(connection, [first])
        while await purge.step():
            pass
        assert await roots_in(database, "search_terms") == {first}
    while await purge.step():
        pass
    assert await roots_in(database, "search_terms") == set()


async def test_a_large_source_is_indexed_only_once_it_has_stopped_changing(database, monkeypatch):
    monkeypatch.setattr(search_index, "_LARGE", 0)
    first, second = await two_trees(database)
    await search_index.index_sources(database, seen := {})
    assert await roots_in(database, "search_terms") == set()
    seen |= {source: since - 10 for source, since in seen.items()}
    await database.fetch("update anabranch.sources set priority = 1 where root = $1", first)
    await search_index.index_sources(database, seen)
    assert await roots_in(database, "search_terms") == {second}


async def test_the_end_of_a_tree_makes_the_api_read_that_tree_alone(database, monkeypatch):
    async def read_jobs(database, jobs, **options):
        found = await read(database, jobs, **options)
        reads.append(set(jobs))
        return found

    reads, read, waiters = [], long_poll.read_jobs, long_poll.Waiters(database)
    monkeypatch.setattr(long_poll, "read_jobs", read_jobs)
    monkeypatch.setattr(long_poll, "_POLL_SECONDS", 3600)
    jobs = [JobId(await start(database)) for _ in range(2)]
    with waiters.watching(jobs[0]) as first, waiters.watching(jobs[1]) as second:
        tasks = [asyncio.create_task(waiters.run())]
        await until(lambda: reads)
        tasks.append(asyncio.create_task(waiters.listen()))
        await until(lambda: len(reads) == 2)  # It reads all once it listens, since it may have missed some.
        await finish(database, 1)
        assert (await first).status == "done"
        assert (reads[1:], second.done()) == ([set(jobs), {jobs[0]}], False)
    for task in tasks:
        task.cancel()
