"""Work on trees must cost by the trees in hand, and not by the size of the tables."""

import itertools
import json

import pytest

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.jobs.ids import JobId
from anabranch.schemas.jobs.models import JobRequest
from anabranch.schemas.jobs.tree import Leaf, Outcome
from anabranch.schemas.kafka.records import Content
from anabranch.schemas.registry.models import FlowSpec
from anabranch.store.database import KEPT_PLANS, connect
from anabranch.store.jobs import aborts, apply_events, leases, operator_actions, search_index
from anabranch.store.jobs.create import Start, start_together
from anabranch.store.maintenance import retention
from anabranch.store.registry import flows
from anabranch.store.registry.robots import Robot

ROBOT, TABLES = Robot("r", [], ["f"]), ["main_jobs", "sources", "receiver_jobs", "subjob_blocks"]
offsets = itertools.count()


async def run_trees(database, count):
    async def report(**event):
        value, at = json.dumps([event | {"root": str(each.root), "source": "s"} for each in claims]), next(offsets)
        content = Content(key=None, value=value.encode())
        assert await apply_events.apply_batch(database, "events", [apply_events.EventRecord(0, at, 0, 0, content)])

    await start_together(database, [Start(JobRequest(flow="f"), PLATFORM)] * count, None)
    async with database.transaction(KEPT_PLANS) as connection:
        claims = await leases.claim(connection, ROBOT, count, 30)
    await report(type="source.closed", channel="c", messages=5, status="done", receivers=["a"])
    async with database.transaction(KEPT_PLANS) as connection:
        await leases.finish(connection, ROBOT, [leases.JobEnd(each.root, Outcome(0, 1, "done", 1)) for each in claims])
    for seqs in [1], [2, 3, 4], [0]:
        await report(type="receiver.batch", receiver="a", done=[[seq, f"key {len(seqs)}", 0, 1, 2] for seq in seqs])
    await report(type="log.batch", receiver="a", lines=[[2, 1, 0, "INFO", "a line"]])
    await search_index.index_sources(database)


async def rows_read(database, tables=TABLES):
    await database.fetch("select pg_stat_force_next_flush()")
    query = "select sum(seq_tup_read + idx_tup_fetch) from pg_stat_user_tables where relname = any($1)"
    return await database.fetchval(query, tables)


@pytest.mark.parametrize("analysed_at", [1, 3])
async def test_a_tree_reads_only_its_own_rows(database, analysed_at):
    async with connect(database.url, 1) as planned_early:
        await flows.register(planned_early, PLATFORM, "f", FlowSpec())
        for table in TABLES:
            await planned_early.fetch(f"alter table anabranch.{table} set (autovacuum_enabled = off)")
        await run_trees(planned_early, analysed_at)
        await planned_early.fetch("vacuum analyze")
        for _ in range(7):
            await run_trees(planned_early, 2)
        await run_trees(planned_early, 600)
        before = await rows_read(planned_early)
        await run_trees(planned_early, 5)
        assert await rows_read(planned_early) - before < 300
    assert await database.fetchval("select count(*) from anabranch.main_jobs where status <> 'done'") == 0


async def test_lifting_aborts_reads_only_their_own_rows(database):
    jobs = [JobId(1, 2, "a", seq) for seq in range(1000)]
    add = "insert into anabranch.aborts (job, generation, state, since) select unnest($1::text[]), 0, 'held', 0"
    async with connect(database.url, 1) as single:
        await single.fetch("alter table anabranch.aborts set (autovacuum_enabled = off)")
        await single.fetch("vacuum analyze anabranch.aborts")
        for lifted in [jobs[:1]] * 7 + [jobs[:100]]:
            if len(lifted) > 1:
                await single.fetch(add, list(map(str, jobs)))
            before = await rows_read(single, ["aborts"])
            async with single.transaction() as connection:
                await aborts.lift(connection, map(Leaf, lifted))
        assert await rows_read(single, ["aborts"]) - before < 500
    assert await database.fetchval("select count(*) from anabranch.aborts where state = 'lifted'") == 100


async def test_deleted_trees_are_purged_whole_in_portions_and_others_are_left(database, monkeypatch):
    monkeypatch.setattr(retention, "_ROWS", 1)
    monkeypatch.setattr(retention, "_BLOCKS", 1)
    await flows.register(database, PLATFORM, "f", FlowSpec())
    await run_trees(database, 4)
    first, second, kept, last = [
        row[0] for row in await database.fetch("select root from anabranch.main_jobs order by 1")
    ]
    purge = retention.Purge(database)
    for roots in [second, last], [first]:
        async with database.transaction() as connection:
            await operator_actions.delete_trees(connection, roots)
        await purge.step()
    while await purge.step():
        pass
    left = {"receiver_jobs": 2, "subjob_blocks": 1, "log_blocks": 1, "sources": 1, "search_terms": 3}
    for table, rows in (left | {"deleted_trees": 0}).items():
        assert [row[0] for row in await database.fetch(f"select root from anabranch.{table}")] == [kept] * rows
