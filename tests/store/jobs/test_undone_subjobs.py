"""Which `done` subjobs fail once it is known that no further repeat will come."""

import itertools
import json

import pytest

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.jobs.models import JobInfo, JobRequest
from anabranch.schemas.kafka.records import Content
from anabranch.store.jobs import apply_events, retries
from anabranch.store.jobs.create import Start, start_jobs
from anabranch.store.jobs.job_rows import read_leaf
from anabranch.store.kafka import lost_repeats

offsets = itertools.count()


class Line:
    """One tree, whose subjobs have their seq as their position. A run is also its start, in seconds."""

    async def begin(self, database):
        [job] = await start_jobs(database, [Start(JobRequest(flow="f", external=True), PLATFORM)])
        self.database, self.id, self.now = database, JobInfo.model_validate_json(job).id, await database.now()
        await database.fetch("insert into anabranch.gaps (reader, topic, partition, until) values ('crm', 't', 0, 1)")
        return self

    def done(self, seqs, run, keys="kkkkk", partition=0):
        at = self.now + run * 1_000_000
        rows = [[seq, keys[seq], (partition << 48) + seq, at, at + 10] for seq in seqs]
        return {"type": "receiver.batch", "status": "done", "run": run, "done": rows}

    def ended(self, seq, run, status):
        at = self.now + run * 1_000_000
        times = {"at": at, "started": at}
        return {
            "type": "receiver.finished",
            "status": status,
            "seq": seq,
            "run": run,
            "key": "k",
            "position": seq,
        } | times

    async def report(self, *events):
        value = json.dumps([{"root": self.id, "source": "s", "receiver": "crm"} | each for each in events]).encode()
        record = apply_events.EventRecord(0, next(offsets), 0, 0, Content(key=None, value=value))
        assert await apply_events.apply_batch(self.database, "events", [record])

    async def failed(self, before=1000):
        async for repeats in lost_repeats.repeated(self.database, "crm"):
            await lost_repeats.fail_undone(self.database, "c", repeats, "lost", self.now + before * 1_000_000)
        rows = await self.database.fetch(
            "select seq from anabranch.receiver_jobs where own_status = 'error' order by 1"
        )
        return [row[0] for row in rows]


@pytest.fixture
async def line(database):
    return await Line().begin(database)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("together", [False, True])
async def test_the_messages_behind_a_keys_last_repeat_fail_however_the_reports_are_folded(line, together, order):
    events = [line.done(range(5), 1, "kkkxk"), line.done([0, 1], 2)][::order]
    for batch in [events] if together else [[event] for event in events]:
        await line.report(*batch)
    assert await line.failed() == [2, 4]


async def test_a_repeat_that_has_only_begun_counts_though_it_is_folded_with_the_first_run(line):
    begun = {"type": "receiver.started", "seq": 0, "run": 2, "key": "k", "position": 0, "at": line.now + 2_000_000}
    await line.report(line.done(range(3), 1), begun)
    assert await line.failed() == [1, 2]


async def test_a_repeat_that_comes_after_all_is_done_again(line):
    await line.report(line.done(range(3), 1), line.done([0], 2))
    assert await line.failed() == [1, 2]
    await line.report(line.done([1, 2], 3))
    assert await line.failed() == []


async def test_a_message_that_ran_since_the_mark_may_still_be_repeated(line):
    await line.report(line.done(range(3), 5), line.done([0], 6))
    assert await line.failed(before=4) == []


async def test_positions_of_another_partition_or_of_a_former_topic_say_nothing(line):
    await line.report(line.done([4], 1), line.done([0], 2), line.done([3], 3, partition=1), line.done([0], 4))
    assert await line.failed() == []


async def test_a_retry_that_an_operator_forced_fails_nothing(line):
    line.now -= 100_000_000
    await line.report(line.done([0], 1), line.done([1], 2))
    [first, _] = map(read_leaf, await line.database.fetch("select * from anabranch.receiver_jobs order by seq"))
    again = retries.Redelivery(first, Content(key=b"k", value=b"0"), first.position)
    assert await retries.redeliver(line.database, [again], "an operator", force=True) == 1
    run = await line.database.now() // 1000 + 5000
    await line.report(line.done([0], 200) | {"run": run})
    assert await line.failed() == []
    await line.report(line.done([0], 300) | {"run": run + 1})
    assert await line.failed() == []


async def test_a_retry_that_was_refused_as_overtaken_fails_nothing(line):
    await line.report(line.ended(0, 1, "error"))
    [first] = map(read_leaf, await line.database.fetch("select * from anabranch.receiver_jobs"))
    await retries.redeliver(line.database, [retries.Redelivery(first, Content(key=b"k", value=b"0"), 0)], "an operator")
    await line.report(line.done([1], 2), line.ended(0, 3, "error") | {"run": await line.database.now()})
    assert await line.failed() == [0]


@pytest.mark.parametrize("together", [False, True])
async def test_a_repeat_that_was_filtered_out_fails_nothing(line, together):
    events = [line.ended(0, 1, "skipped"), line.done([1], 1), line.ended(0, 2, "skipped")]
    for batch in [events] if together else [[event] for event in events]:
        await line.report(*batch)
    assert await line.failed() == []


async def test_a_repeat_still_counts_after_the_next_one_is_dropped(line):
    await line.report(line.done(range(2), 1), line.done([0], 2))
    await line.report(line.ended(0, 3, "aborted") | {"dropped": True})
    assert await line.failed() == [1]


async def test_a_repeat_still_counts_after_more_attempts_than_its_job_log_holds(line):
    await line.report(line.done(range(2), 1))
    for attempt in range(1, 70):
        failed = line.ended(0, 2, "retry") | {"attempt": attempt}
        await line.report(failed | {"started": failed["at"] - 5})
    assert await line.failed() == [1]


async def test_a_repeat_counts_when_it_is_folded_with_the_end_of_a_first_run_that_took_two_attempts(line):
    await line.report(line.ended(0, 1, "retry"))
    begun = {"type": "receiver.started", "seq": 0, "run": 9, "key": "k", "position": 0, "at": line.now + 9_000_000}
    await line.report(line.done(range(2), 2) | {"run": 1, "attempt": 2}, begun)
    assert await line.failed() == [1]


async def test_a_message_fails_though_what_it_forwarded_is_still_outstanding(line):
    await line.report(line.done([0], 1), line.ended(1, 2, "done") | {"sources": 1})
    await line.report(line.done([0], 3))
    assert await line.failed() == [1]
