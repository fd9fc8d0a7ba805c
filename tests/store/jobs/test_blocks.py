"""Subjobs in blocks must look and behave exactly as subjobs in rows do."""

import itertools
import json
import random

import pytest

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.jobs.ids import JobId, locate
from anabranch.schemas.jobs.models import JobInfo, JobQuery, JobRequest
from anabranch.schemas.kafka.events import parse_events
from anabranch.schemas.kafka.records import Content
from anabranch.schemas.paging import Paging
from anabranch.schemas.values.encoding import to_time
from anabranch.store.jobs import apply_events, blocks, later_messages, logs, operator_actions, search_index
from anabranch.store.jobs.create import Start, start_jobs
from anabranch.store.jobs.job_reads import read_jobs, read_rows
from anabranch.store.jobs.job_rows import read_source
from anabranch.store.jobs.listing import list_ids, list_jobs
from anabranch.store.maintenance.orphaned_subjobs import end_outstanding

MESSAGES, BEGAN = blocks.BUCKET + 40, 1_800_000_000_000_000
KEYS = ["a", "", 'quo"te\\, {null}', "null", "nul\x00", "ключ", None]
offsets = itertools.count()


class Tree:
    def __init__(self, database):
        self.database = database

    async def start(self):
        [job] = await start_jobs(self.database, [Start(JobRequest(flow="f", external=True), PLATFORM)])
        self.id = JobInfo.model_validate_json(job).id
        self.source = locate(self.id, "s").id
        return self

    async def report(self, *events):
        value = json.dumps([{"root": self.id, "source": "s", "receiver": "crm"} | each for each in events]).encode()
        assert parse_events(value)[1] == []
        record = apply_events.EventRecord(0, next(offsets), 0, 0, Content(key=None, value=value))
        assert await apply_events.apply_batch(self.database, "events", [record])

    async def settle(self, seqs, status="done", **fields):
        rows = [
            [seq, KEYS[seq % 7], 2**48 + seq, BEGAN + seq * 1000, BEGAN + seq * 1000 + seq % 11 * 1000] for seq in seqs
        ]
        details = {"results": [[seq, {"n": seq}] for seq in seqs if seq % 2]}
        details = details if status == "done" else {"reasons": [[seq, f"why {seq}"] for seq in seqs if seq % 2]}
        await self.report({"type": "receiver.batch", "status": status, "done": rows, **details, **fields})

    async def close(self, messages=MESSAGES, **fields):
        closed = {"type": "source.closed", "channel": "c", "status": "done", "receivers": ["crm", "erp"]}
        await self.report(closed | {"messages": messages} | fields)

    async def fill(self):
        chance = random.Random(1)
        for receiver in "crm", "erp":
            seqs = chance.sample(range(MESSAGES), MESSAGES)
            while seqs:
                size = chance.choice([1, 2, 30, 90])
                await self.settle(seqs[:size], chance.choice(["done", "done", "skipped"]), receiver=receiver)
                del seqs[:size]
        await self.close()

    def subjob(self, seq, receiver="crm"):
        return self.source._replace(receiver=receiver, seq=seq)

    async def read(self, seq):
        return (await read_jobs(self.database, [self.subjob(seq)]))[self.subjob(seq)]

    async def listed(self, **filters):
        found, cursor = [], None
        while True:
            query = JobQuery(root_id=self.id, kind="receiver", limit=97, cursor=cursor, **filters)
            page = await list_jobs(self.database, PLATFORM, query)
            found += page.items
            if not (cursor := page.next):
                break
        assert [JobId.parse(job.id) for job in found] == await list_ids(self.database, PLATFORM, query, 10_000)
        same = {"id", "root_id", "parent_id"}
        return [(JobId.parse(job.id)[2:], job.model_dump(exclude=same)) for job in found]

    async def stored_in(self, table):
        return await self.database.fetchval(f"select count(*) from anabranch.{table} where root = $1", self.source.root)


@pytest.fixture
async def tree(database):
    return await Tree(database).start()


async def test_every_filter_and_page_gives_what_rows_give(database, tree, monkeypatch):
    await tree.fill()
    monkeypatch.setattr(blocks, "FEWEST", 10**9)
    await (rows := await Tree(database).start()).fill()
    assert await rows.stored_in("subjob_blocks") == 0
    assert 0 < await tree.stored_in("receiver_jobs") < MESSAGES / 4
    middle = to_time(BEGAN + 300_000)
    filters = [{}, {"receiver": "crm"}, {"since": middle}, {"until": middle}, {"min_duration": 0.009}]
    filters += [{"key": key} for key in KEYS if key and "\x00" not in key]
    for _ in "before", "after":
        for each, status in itertools.product(filters, [None, "done", "skipped"]):
            found = await tree.listed(status=status, **each)
            assert found == await rows.listed(status=status, **each)
            assert found
        await search_index.index_sources(database)
    assert len(await tree.listed()) == 2 * MESSAGES


async def test_a_subjob_in_a_block_keeps_its_result_its_reason_and_its_times(database, tree):
    await tree.settle([0, 1, 2])
    await tree.settle([3, 4, 5], "skipped")
    assert (await tree.stored_in("subjob_blocks"), await tree.stored_in("receiver_jobs")) == (2, 0)
    assert [(await tree.read(seq)).result for seq in (0, 1)] == [None, {"n": 1}]
    skipped = await tree.read(3)
    assert (skipped.status, skipped.metadata, skipped.duration) == ("skipped", {"skipped": "why 3"}, 0.003)
    assert [entry.text for entry in await logs.job_log(database, tree.subjob(3))] == ["started", "ended skipped"]
    source = (await read_jobs(database, [tree.source]))[tree.source]
    assert (await logs.timings(database, source)).receivers["crm"].subjobs == 6


async def test_times_that_lie_far_apart_are_kept_exactly(tree):
    await tree.report({"type": "receiver.batch", "done": [[n, None, n, n * BEGAN, BEGAN] for n in range(3)]})
    assert [(await tree.read(n)).started_at for n in range(3)] == [to_time(n * BEGAN) for n in range(3)]


async def test_a_repeat_counts_once_and_a_later_failure_shows(database, tree):
    await tree.settle(range(6))
    await tree.settle(range(3, 9), run=5)
    await tree.report({"type": "receiver.finished", "seq": 7, "run": 6, "status": "error", "error": "late"})
    source = (await read_jobs(database, [tree.source]))[tree.source]
    assert source.receivers["crm"].counts == {"done": 8, "error": 1}
    assert [job["result"] for _, job in await tree.listed(status="done")][-4:] == [{"n": 3}, None, {"n": 1}, None]
    assert len(await tree.listed()) == 9


@pytest.mark.parametrize(("seqs", "unsent"), [([0, 1, 3, 4], []), ([0, 1, 600, 601, 602], []), ([0, 1, 2], [1])])
async def test_subjobs_that_a_source_does_not_expect_do_not_complete_it(database, tree, seqs, unsent):
    await tree.settle(seqs)
    await tree.close(3 + len(unsent), receivers=["crm"], status="error", unsent=unsent)
    assert (await read_jobs(database, [tree.source]))[tree.source].status == "running"


async def test_an_operator_can_change_one_and_a_loss_spares_them(database, tree):
    await tree.settle([0, 1, 2])
    await tree.settle([3, 4, 5])
    await tree.close(7, receivers=["crm"])
    async with database.transaction() as connection:
        assert await operator_actions.set_priority(connection, [tree.subjob(0)], 9, "someone") == 1
        assert await operator_actions.delete(connection, [tree.subjob(1)], "someone") == 1
    [source] = map(read_source, await read_rows(database, "source", [tree.source]))
    assert await end_outstanding(database, source, "crm", "error", "lost") == 1
    found = {place[1]: (job["status"], job["priority"]) for place, job in await tree.listed()}
    assert found == {0: ("done", 9), 6: ("error", 5)} | dict.fromkeys([2, 3, 4, 5], ("done", 5))


async def test_a_later_message_in_a_block_overtakes_a_failure(database, tree):
    failure = {"type": "receiver.finished", "status": "error", "key": "a"}
    await tree.report(failure | {"seq": 0, "position": 2**48}, failure | {"seq": 14, "position": 2**48 + 14})
    await tree.settle([6, 7, 8])
    [leaves] = [page async for page in later_messages.failed_with_keys(database, "crm")]
    assert await later_messages.find_overtaken(database, "c", "crm", leaves, queued_too=True) == {tree.subjob(0)}


async def test_packed_log_lines_are_shown_once_in_order_among_the_others(database, tree):
    lines = [[seq, 10 * n + 10, n, "INFO", f"line {n} of {seq}"] for n in range(3) for seq in (0, 1, blocks.BUCKET)]
    await tree.report({"type": "log.batch", "lines": lines[3:], "attempt": 2})
    await tree.report({"type": "log.batch", "lines": lines[:3]}, {"type": "log", "seq": 0, "at": 25, "text": "alone"})
    await tree.report({"type": "log.batch", "lines": lines[:1]})
    first = await logs.execution_log(database, tree.subjob(0), Paging(limit=2))
    rest = await logs.execution_log(database, tree.subjob(0), Paging(limit=2, cursor=first.next))
    shown = [(each.text, each.attempt) for each in first.items + rest.items]
    assert (shown, rest.next) == ([("line 0 of 0", 1), ("line 1 of 0", 2), ("alone", 1), ("line 2 of 0", 2)], None)
    assert len((await logs.execution_log(database, tree.subjob(blocks.BUCKET), Paging())).items) == 3
