"""Which `done` subjobs fail once it is known that no further repeat will come."""

import pytest
from support.subjob_line import Line
from support.system import move_clock

from anabranch.schemas.kafka.records import Content
from anabranch.services.worker.receivers.retry_guard import MaybeOvertaken, Overtaken
from anabranch.store.jobs import retries
from anabranch.store.jobs.job_rows import read_leaf
from anabranch.store.kafka import lost_records, readings, run_floor
from anabranch.store.kafka.stored_messages import Redelivery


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
    again = Redelivery(first, Content(key=b"k", value=b"0"), first.position)
    assert await retries.redeliver(line.database, "c", [again], "an operator", force=True) == 1
    run = await line.database.now() // 1000 + 5000
    await line.report(line.done([0], 200) | {"run": run})
    assert await line.failed() == []
    await line.report(line.done([0], 300) | {"run": run + 1})
    assert await line.failed() == []


async def test_a_retry_that_was_refused_as_overtaken_fails_nothing(line):
    await line.report(line.ended(0, 1, "error"))
    [first] = map(read_leaf, await line.database.fetch("select * from anabranch.receiver_jobs"))
    await retries.redeliver(line.database, "c", [Redelivery(first, Content(key=b"k", value=b"0"), 0)], "an operator")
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


async def test_a_replay_of_earlier_messages_fails_nothing_even_if_it_is_delivered_twice(line):
    line.now -= 100_000_000
    await line.report(line.done(range(4), 1))
    replayed = await line.replay([0, 1])
    await line.report(line.ran(0, 200, "done") | replayed, line.ran(1, 201, "done") | replayed)
    assert await line.failed() == []
    replayed["run"] += 1
    await line.report(line.ran(0, 300, "done") | replayed, line.ran(1, 301, "done") | replayed)
    assert await line.failed() == []


@pytest.mark.parametrize("forwards", [False, True])
@pytest.mark.parametrize("cause", ["an outage", "a failed batch"])
async def test_an_attempt_that_was_refunded_and_runs_again_fails_nothing(line, cause, forwards):
    """It takes the next run and keeps its number, while the messages behind it keep the worker's run."""
    line.now -= 100_000_000
    await line.report({"type": "receiver.started", "seq": 0, "run": 1, "key": "k", "position": 0, "at": line.now})
    if cause == "an outage":  # The failure of a batch is not reported.
        await line.report(line.ran(0, 1, "retry") | {"started": line.now, "error": "the target is down"})
    if forwards:
        await line.report(line.opened(0, 2))
    await line.report(line.ran(0, 2, "done") | {"sources": 1} if forwards else line.done([0], 2))
    await line.report(line.done([1], 3) | {"run": 1}, line.done([2], 4) | {"run": 1})
    assert await line.failed() == []


async def test_a_repeat_that_is_first_known_from_its_source_counts_from_when_it_began(line):
    """Its second attempt takes the next run, so only the times show that the last message ran after it."""
    line.now -= 100_000_000
    await line.report(line.done(range(3), 1))
    await line.report(line.opened(0, 2))
    await line.report(line.ran(0, 2, "retry") | {"sources": 1})
    await line.report(line.done([0], 3) | {"attempt": 2}, line.done([3], 4) | {"run": 2})
    assert await line.failed() == [1, 2]


async def test_messages_fail_whose_repeats_were_lost_between_others_that_came(line):
    await line.report(line.done(range(5), 1))
    await line.report(line.done([0], 2))
    await line.report(line.done([2], 3) | {"run": 2}, line.done([4], 4) | {"run": 2})
    assert await line.failed() == [1, 3]


@pytest.mark.parametrize("refusal", [Overtaken, MaybeOvertaken])
async def test_a_repeat_still_counts_after_a_retry_that_was_refused(line, refusal):
    line.now -= 100_000_000
    await line.report(line.ran(0, 1, "error"), line.done([1], 2) | {"run": 1})
    run = await line.retry(0)
    await line.report(line.ended(0, 200, "error") | {"run": run, "position": None, "error": str(refusal())})
    await line.report(line.done([0], 300) | {"run": run + 5000})
    assert await line.failed() == [1]


async def test_a_retry_that_cut_in_ahead_of_the_repeats_is_undone_by_them(line):
    line.now -= 100_000_000
    await line.report(line.done([0], 1), line.ran(1, 2, "error") | {"run": 1})
    run = await line.retry(1) + 5000
    await line.report(line.ran(1, 200, "done") | {"run": run, "position": None})
    await line.report(line.done([0], 201) | {"run": run})
    assert await line.failed() == [1]


async def test_the_repeat_of_a_replayed_message_still_counts_after_more_attempts_than_its_job_log_holds(line):
    line.now -= 100_000_000
    replayed = await line.replay([0, 1])
    await line.report(line.ran(0, 200, "done") | replayed, line.ran(1, 201, "done") | replayed)
    for attempt in range(61):
        replayed["run"] += 1
        await line.report(line.ran(0, 300 + attempt, "retry" if attempt < 60 else "done") | replayed)
    assert await line.failed() == [1]


async def test_a_repeat_counts_when_it_is_folded_with_the_drop_of_the_next_one(line):
    await line.report(line.done(range(2), 1))
    await line.report(line.done([0], 2), line.ended(0, 3, "aborted") | {"dropped": True})
    assert await line.failed() == [1]


@pytest.mark.parametrize("order", [1, -1])
async def test_a_repeat_that_was_turned_away_fails_no_other_when_it_is_folded_with_the_first_run(line, order):
    await line.report(*[line.done(range(2), 1), line.ended(0, 2, "error")][::order])
    assert await line.failed() == [0]


@pytest.mark.parametrize(
    ("reported", "first", "settled", "expected"),
    [
        (range(5), 0, b"", [2, 3, 4]),
        (range(5), 2, b"", [4]),
        (range(5), 0, bytes([0b01010]), [2, 4]),
        (range(5), 0, bytes([0b00001]), [3, 4]),
        ([0, 1, 4], 1, b"", [4]),
        ([0, 1, 4], 1, bytes([0b0110]), []),
    ],
)
async def test_a_message_is_in_doubt_if_one_that_may_have_its_key_was_due_before_it(
    line, reported, first, settled, expected, monkeypatch
):
    monkeypatch.setattr(readings, "_PAGE", 2)
    await line.report(line.done(reported, 1, "kxkxk"))
    await line.read(first, 2, settled)
    assert await line.in_doubt() == expected


async def test_a_message_is_in_doubt_behind_a_repeat_whose_first_run_was_never_reported(line):
    await line.report(line.done([1, 2], 1))
    await line.read(0, 2)
    await line.report(line.done([0, 1], 2) | {"run": line.now // 1000 + 2000})
    assert await line.in_doubt() == [2]


async def test_no_message_is_in_doubt_without_a_key_or_in_another_partition_or_behind_a_repeat_turned_away(line):
    await line.report(line.ended(0, 1, "error"), line.done([1, 2, 3], 1, ["k", "k", None, None]))
    await line.report(line.done([4], 1, partition=1))
    await line.read(0, 2)
    assert await line.in_doubt() == [1]
    await line.report(line.ended(0, 2, "error") | {"run": line.now // 1000 + 2000})
    assert await line.in_doubt() == []


async def test_a_reading_is_kept_until_a_commit_has_passed_it_with_no_gap_left_to_check(line):
    await line.report(line.done(range(3), 1))
    await line.read(0, 2)
    await line.commit(5)
    assert await line.in_doubt() == [1, 2]
    await line.database.fetch("update anabranch.gaps set repeats_checked = noticed")
    for commit in (4,), (5, "outside"), (5, "worker", "of another topic"):
        await line.commit(*commit)
        assert await line.in_doubt() == [1, 2]
    await line.commit(5)
    assert await line.in_doubt() == []


async def test_a_reading_goes_with_its_receiver(line):
    await line.report(line.done(range(3), 1))
    await line.read(0, 2)
    await line.commit(0)
    assert await line.in_doubt() == [1, 2]
    await line.database.fetch("update anabranch.receivers set retired = anabranch.clock()")
    await readings.forget_finished(line.database)
    assert await line.in_doubt() == []


@pytest.mark.parametrize("settled", ["anabranch:\0\u00e9", "anabranch-z:AAAA", "by hand"])
async def test_a_reading_counts_though_its_own_tree_is_gone_and_its_bitmap_is_unreadable(line, settled):
    await line.report(line.done(range(3), 1))
    event = {"type": "reading.began", "root": f"{1:016x}", "topic": "t", "partition": 0, "first": 0, "until": 5}
    await line.report(event | {"run": line.now // 1000 + 2000, "settled": settled})
    assert await line.in_doubt() == [1, 2]
    assert await line.database.fetch("select * from anabranch.rejected") == []


@pytest.mark.parametrize("put_back", ["before the first run", "before the check"])
async def test_messages_are_in_doubt_though_the_clock_was_put_back(line, put_back):
    async def put_the_clock_back():
        await move_clock(line.database, -3600)
        return await run_floor.note_time(line.database, line.now)

    run = line.now // 1000
    if put_back == "before the first run":
        run, line.now = await put_the_clock_back(), line.now - 3600_000_000
    closed = {"type": "source.closed", "channel": "c", "messages": 3, "receivers": ["crm"], "status": "done"}
    await line.report(line.done(range(3), 1) | {"run": run}, closed | {"at": line.now})
    await line.report(
        {"type": "reading.began", "topic": "t", "partition": 0, "first": 0, "until": 5, "settled": ""}
        | {"run": run + 1000, "at": line.now + 2_000_000}
    )
    if put_back == "before the check":
        await put_the_clock_back()
    else:
        await move_clock(line.database, -3590)
    assert await line.in_doubt() == [1, 2]


async def test_a_check_does_not_count_for_an_older_gap_once_a_late_report_has_changed_the_newer(line):
    line.now -= 100_000_000
    await line.database.fetch("insert into anabranch.gaps (reader, topic, partition, until) values ('crm', 't', 1, 1)")
    noticed = await lost_records.unchecked_for_repeats(line.database, "crm", 2**62)
    await line.report(line.done([1], 1))
    await lost_records.note_repeats_checked(line.database, "crm", noticed)
    assert await line.database.fetchval("select max(repeats_checked) from anabranch.gaps") < line.now


@pytest.mark.parametrize("presumed_lost", [False, True])
@pytest.mark.parametrize("during_the_check", [False, True])
async def test_a_first_run_that_is_reported_late_has_the_loss_checked_again(line, presumed_lost, during_the_check):
    async def unchecked():
        return await lost_records.unchecked_for_repeats(line.database, "crm", 2**62)

    line.now -= 100_000_000
    await line.report(line.done([0], 2))
    if presumed_lost:
        await line.report(*(line.ended(seq, 0, "error") for seq in (1, 2)))
    noticed = await unchecked()
    if not during_the_check:
        await lost_records.note_repeats_checked(line.database, "crm", noticed)
    await line.report(line.done(range(3), 1) if presumed_lost else line.done([1, 2], 1))
    await lost_records.note_repeats_checked(line.database, "crm", noticed)
    assert await unchecked()
    await line.report(line.done([0], 1))
    assert await line.failed() == [1, 2]
    await lost_records.note_repeats_checked(line.database, "crm", await unchecked())
    await line.report(line.done([3], 200))
    assert not await unchecked()


async def test_a_repeat_that_is_reported_late_has_the_loss_checked_again(line):
    line.now -= 100_000_000
    await line.report(line.done(range(3), 1))
    await line.database.fetch("update anabranch.gaps set repeats_checked = noticed")
    await line.report(line.done([0], 2))
    assert await lost_records.unchecked_for_repeats(line.database, "crm", 2**62)
    assert await line.failed() == [1, 2]


async def test_a_reading_from_before_a_loss_is_kept_a_day_for_late_reports(line):
    await line.read(0, 2)
    await line.database.fetch("update anabranch.gaps set noticed = $1, repeats_checked = $1", await line.database.now())
    await line.commit(5)
    await line.report(line.done(range(3), 1))
    assert await line.in_doubt() == [1, 2]
    await move_clock(line.database, 90_000)
    await line.commit(0)
    assert await line.in_doubt() == []
