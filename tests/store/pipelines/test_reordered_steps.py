"""Tasks that are in flight when steps are added or change places."""

import pytest
from support.pipeline_bench import Bench

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.pipelines.models import TaskAction
from anabranch.store.pipelines import pipelines, task_actions
from anabranch.store.pipelines.overwritten_tasks import LateReturn, fail_last


@pytest.fixture
def bench(database):
    return Bench(database)


async def test_after_a_step_is_added_tasks_in_flight_go_on_from_their_own_steps(bench):
    await bench.declare("ac")
    await bench.bring("1", "a")
    await bench.register("2")
    await bench.declare("abc")
    assert await bench.drain() == ["1c 2a", "2b", "2c"]


@pytest.mark.parametrize(
    ("steps", "passed", "rounds"),
    [("acb", "a", ["1c", "1b", "2c", "2b"]), ("bca", "", ["1c", "1a", "2b", "2c", "2a"])],
    ids=["later steps", "the first step"],
)
async def test_after_steps_are_reordered_a_keys_tasks_go_on_one_at_a_time_and_miss_none(bench, steps, passed, rounds):
    await bench.declare("abc")
    await bench.bring("1", "ab")
    await bench.bring("2", passed)
    await bench.declare(steps)
    assert await bench.drain() == rounds


@pytest.mark.parametrize("is_running", [False, True])
async def test_a_reordering_that_is_taken_back_makes_no_task_miss_a_step(bench, is_running):
    await bench.declare("abc")
    await bench.bring("1", "a")
    if is_running:
        await bench.claim()
    await bench.declare("acb")
    await bench.declare("abc", max_errors=9)
    if is_running:
        await bench.end("1", "failed")
    assert await bench.drain() == ["1b", "1c"]


@pytest.mark.parametrize("fails_first", [False, True])
async def test_a_failed_task_is_retried_from_the_step_that_a_reordering_has_put_before_it(bench, fails_first):
    await bench.declare("abc")
    await bench.bring("1", "a")
    await bench.claim()
    for change in [bench.end("1", "refused"), bench.declare("acb")][:: 1 if fails_first else -1]:
        await change
    assert (await pipelines.read(bench.database, PLATFORM, "p")).counts_by_step["c"]["error"] == 1
    await task_actions.act(bench.database, PLATFORM, "p", TaskAction(action="retry", ids=["1"]))
    assert await bench.drain() == ["1c", "1b"]


@pytest.mark.parametrize(
    ("status", "versions", "rounds"),
    [
        ("skipped", ["acb"], ["1c", "1b"]),
        ("refused", ["ac", "acb"], ["1c", "1b"]),
        ("refused", ["ac", "abc"], ["1b", "1c"]),
    ],
)
async def test_a_retry_after_changes_of_the_steps_misses_none_and_repeats_none(bench, status, versions, rounds):
    await bench.declare("abc")
    await bench.bring("1", "a")
    await bench.claim()
    await bench.end("1", status)
    for steps in versions:
        await bench.declare(steps, max_errors=9)
    await task_actions.act(bench.database, PLATFORM, "p", TaskAction(action="retry", ids=["1"]))
    assert await bench.drain() == rounds


async def test_a_task_that_runs_at_a_step_that_a_reordering_removes_misses_no_other(bench):
    await bench.declare("axbc")
    await bench.bring("1", "a")
    await bench.claim("x")
    await bench.declare("acb")
    await bench.end("1", following="b")
    assert await bench.drain() == ["1c", "1b"]


async def test_a_task_that_runs_while_its_step_goes_and_comes_back_elsewhere_misses_no_other(bench):
    await bench.declare("abc")
    await bench.bring("1", "a")
    await bench.claim()
    for steps in "ac", "acb":
        await bench.declare(steps)
    await bench.end("1")
    assert await bench.drain() == ["1c", "1b"]


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize(
    "versions", ["abx abc acb", "axb ab abc acb", "abc acb acdb adcb", "abcx abc abcd abdc adbc", "abc acb acbd adcb"]
)
async def test_a_task_misses_no_step_that_was_added_after_it_and_then_moved(bench, versions, is_running):
    first, *later = versions.split()
    await bench.declare(first)
    await bench.bring("1", first[: first.index("b")])
    if is_running:
        await bench.claim()
    for steps in later:
        await bench.declare(steps)
    if is_running:
        await bench.end("1")
    assert await bench.drain() == [f"1{step}" for step in later[-1][1:]]


async def test_a_reordering_that_is_taken_back_makes_no_waiting_task_repeat_a_step(bench):
    await bench.declare("abc")
    await bench.bring("1", "ab")
    for steps in "acb", "abc":
        await bench.declare(steps)
    assert await bench.drain() == ["1c"]


@pytest.mark.parametrize(("passed", "reordered", "rounds"), [("a", "bac", ["1c"]), ("ab", "acb", [])])
async def test_a_reordering_that_is_taken_back_makes_no_running_task_repeat_a_step(bench, passed, reordered, rounds):
    await bench.declare("abc")
    await bench.bring("1", passed)
    await bench.claim()
    for steps in reordered, "abc":
        await bench.declare(steps)
    await bench.end("1")
    assert await bench.drain() == rounds


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("failure", ["failed", "refused"])
async def test_a_failure_at_a_later_step_makes_no_task_repeat_an_earlier_one(bench, failure, is_running):
    await bench.declare("abc")
    await bench.bring("1", "ab")
    await bench.claim()
    await bench.end("1", failure)
    if failure == "refused":
        await task_actions.act(bench.database, PLATFORM, "p", TaskAction(action="retry", ids=["1"]))
    if is_running:
        assert await bench.claim() == ["1c"]
    for steps in "acb", "abc":
        await bench.declare(steps)
    if is_running:
        await bench.end("1", "failed")
    assert await bench.drain() == ["1c"]


@pytest.mark.parametrize(("outcome", "rounds"), [("done", ["1b", "1c"]), ("failed", ["1b 2c", "1c"])])
async def test_each_task_of_a_batch_goes_back_only_to_what_it_has_not_passed(bench, outcome, rounds):
    await bench.declare("ac", threads=1)
    for task, steps in ("1", "ac"), ("2", "abc"):
        await bench.declare(steps, threads=1)
        await bench.register(task, key=task)
        for step in steps[:-1]:
            await bench.claim(step)
            await bench.end(task)
    assert await bench.claim() == ["1c", "2c"]
    for steps in "acb", "abc":
        await bench.declare(steps)
    [first] = bench.running
    await bench.end(first, outcome)
    assert await bench.drain() == rounds


async def test_a_step_that_was_written_over_runs_again_after_a_reordering_is_taken_back(bench):
    await bench.declare("ab")
    await bench.bring("1", "ab")
    await fail_last(bench.database, "p", LateReturn("b", 0, 0, "earlier", "key", 2**62))
    for steps in "abd", "adb", "abd":
        await bench.declare(steps)
    await task_actions.act(bench.database, PLATFORM, "p", TaskAction(action="retry", ids=["1"]))
    assert await bench.drain() == ["1b", "1d"]


async def test_a_task_that_was_sent_to_an_earlier_step_passes_each_again_after_a_reordering(bench):
    await bench.declare("abc")
    await bench.bring("1", "ab")
    await task_actions.act(bench.database, PLATFORM, "p", TaskAction(action="retry", ids=["1"], step="a"))
    await bench.declare("bac")
    assert await bench.drain() == ["1b", "1a", "1c"]


async def test_no_later_task_passes_one_that_a_reordering_will_send_back(bench):
    await bench.declare("abc")
    await bench.bring("1", "a")
    await bench.claim()
    await bench.declare("acb")
    await bench.register("2")
    assert await bench.claim() == []
    await bench.end("1")
    assert await bench.drain() == ["1c", "1b", "2a", "2c", "2b"]


@pytest.mark.parametrize("outcome", ["done", "failed"])
async def test_a_reordering_sends_no_task_into_a_step_where_its_key_is_running(bench, outcome):
    await bench.declare("abc")
    await bench.bring("1", "ab")
    await bench.bring("2", "a")
    assert await bench.claim() == ["1c", "2b"]
    await bench.declare("acb")
    await bench.end("1")
    assert await bench.claim() == []
    await bench.end("2", outcome)
    assert await bench.drain() == ["1b", "2c", "2b"]


async def test_a_task_that_is_skipped_after_a_reordering_is_retried_from_the_step_that_it_owes(bench):
    await bench.declare("ab")
    await bench.register("1")
    await bench.claim()
    await bench.declare("ba")
    await bench.end("1", "skipped")
    await task_actions.act(bench.database, PLATFORM, "p", TaskAction(action="retry", ids=["1"]))
    assert await bench.drain() == ["1b", "1a"]
