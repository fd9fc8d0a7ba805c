"""A pipeline's batches, claimed and ended by hand, with no worker process and no broker."""

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest
from support.step_publisher import LEASE, Publisher
from support.system import move_clock, until

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.paging import Paging
from anabranch.schemas.pipelines.models import PipelineSpec, StepSpec, TaskAction
from anabranch.sdk import App
from anabranch.services.worker.pipelines.batch import Batch
from anabranch.services.worker.pipelines.runner import PipelineRunner
from anabranch.store.pipelines import batch_leases, pipelines, task_actions, task_reads, task_registration
from anabranch.store.pipelines.batch_leases import Claimed, Load
from anabranch.store.pipelines.overwritten_tasks import LateReturn, fail_last
from anabranch.store.pipelines.task_claims import ClaimedTask
from anabranch.store.pipelines.task_outcomes import BatchProgress, TaskOutcome
from anabranch.streams.background.supervisor import background


class Bench:
    def __init__(self, database):
        self.database, self.running = database, {}

    async def declare(self, steps, **options):
        spec = PipelineSpec(steps=[StepSpec(name=step, **{"backoff": 0} | options) for step in steps])
        await pipelines.declare(self.database, "p", spec)

    async def register(self, *ids, replace=False, key="key"):
        tasks = [task_registration.NewTask(each, key, b"1") for each in ids]
        await task_registration.register(self.database, PLATFORM, "p", tasks, replace=replace, since=None, key=None)

    async def claim(self, steps="abcd"):
        """Returns what it was given, each as the task's id and the step."""
        exchanged = await batch_leases.save_and_claim(self.database, "p", "w", [], dict.fromkeys(steps, Load()), LEASE)
        batches = await batch_leases.read_batches(self.database, exchanged)
        self.running |= {batch.tasks[0].id: batch for batch in batches}
        return sorted(f"{task.id}{batch.step.name}" for batch in batches for task in batch.tasks)

    async def end(self, first, status="done", following=None):
        """Ends the batch that begins with that task."""
        batch, value = self.running.pop(first), b"1" if status == "done" else None
        detail = None if value else b'{"error": "it failed"}'
        ended = [TaskOutcome(task.number, task.errors + 1, status, 0, value, detail) for task in batch.tasks]
        report = BatchProgress(batch.pipeline, batch.lease, batch.step.name, ended, True, following)
        await batch_leases.save_and_claim(self.database, "p", "w", [report], {}, LEASE)

    async def bring(self, task, steps):
        """Registers a task, and takes it through those steps."""
        await self.register(task)
        for step in steps:
            assert await self.claim(step) == [f"{task}{step}"]
            await self.end(task)

    async def drain(self):
        """Returns what was claimed in each round."""
        rounds = []
        while claimed := await self.claim():
            rounds.append(" ".join(claimed))
            for first in list(self.running):
                await self.end(first)
        return rounds


@pytest.fixture
def bench(database):
    return Bench(database)


async def test_of_concurrent_replacements_the_later_wins_whole(bench):
    await bench.declare("a")
    await asyncio.gather(*(bench.register(f"{call}-1", f"{call}-2", replace=True) for call in range(8)))
    tasks = await bench.database.fetch("select id, status from anabranch.tasks order by number")
    assert [status for _, status in tasks] == ["superseded"] * 14 + ["waiting"] * 2
    winner = tasks[-1]["id"][0]
    assert await bench.drain() == [f"{winner}-1a {winner}-2a"]


async def test_a_role_with_only_the_schema_can_register_a_task(bench):
    await bench.declare("a")
    async with bench.database.transaction() as connection:
        await connection.execute("""
            create role task_registrar; grant usage on schema anabranch to task_registrar;
            set local role task_registrar; select anabranch.register_task('p', '1', id => '1')
        """)
    assert await bench.claim() == ["1a"]


async def test_a_failure_waits_out_its_backoff_and_a_blocked_key_shows_its_age(bench):
    await bench.declare("a", backoff=200, max_errors=2)
    await bench.register("1")
    await bench.claim()
    await bench.end("1", "failed")
    await bench.register("2")
    assert await bench.claim() == []
    await move_clock(bench.database, 200)
    await bench.declare("a", max_errors=2, batch_size=1)
    assert await bench.claim() == ["1a"]
    await bench.end("1", "failed")
    await move_clock(bench.database, 800)
    [key] = (
        await task_reads.blocked_keys(bench.database, await pipelines.find(bench.database, PLATFORM, "p"), Paging())
    ).items
    assert (await bench.claim(), key.task.error, key.waiting, 600 <= key.age < 700) == ([], "it failed", 1, True)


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


@pytest.fixture
async def sender(bench):
    """A claimed batch of a step that publishes. `freeze` is called in its handler."""
    pipeline, publisher = App().pipeline("p"), Publisher(bench.database)

    @pipeline.step(channel="sent", max_run_time=10 * LEASE)
    async def a(params):
        await sender.freeze()

    await pipelines.declare(bench.database, "p", pipeline.spec)
    await bench.register("1")
    await bench.claim()
    batch, runner = (
        Batch(bench.running["1"], pipeline.steps["a"], time.monotonic_ns(), LEASE),
        PipelineRunner(pipeline, "w", publisher),
    )
    sender = SimpleNamespace(
        batch=batch,
        publisher=publisher,
        freeze=lambda: asyncio.sleep(0),
        start=lambda: asyncio.create_task(runner._run_batch(batch)),
    )
    return sender


@pytest.mark.parametrize("noticed", [True, False], ids=["by its own clock", "only by the database"])
async def test_a_worker_that_froze_past_its_lease_publishes_nothing(bench, sender, noticed):
    async def freeze():
        if noticed:
            sender.batch._expires = 0
        else:
            await move_clock(bench.database, 2 * LEASE)

    sender.freeze = freeze
    sender.publisher.acknowledged.set_result({})
    await sender.start()
    assert (len(sender.batch.ended), list(sender.batch.to_save), sender.publisher.sent) == (1, [], [])
    assert await bench.database.fetch("select from anabranch.main_jobs") == []


async def test_the_tree_of_a_worker_that_is_lost_while_it_publishes_ends_with_its_lease(bench, sender):
    call = sender.start()
    await until(lambda: sender.publisher.sent)
    await move_clock(bench.database, 2 * LEASE)
    await batch_leases.reclaim_and_admit(bench.database, 30)
    status = await bench.database.fetchval("select status from anabranch.main_jobs")
    sender.publisher.acknowledged.set_result({})
    await call
    assert (status, await bench.claim()) == ("aborted", ["1a"])


async def test_a_task_that_is_tried_again_takes_along_none_that_its_first_batch_still_holds(bench):
    await bench.declare("ab", threads=2)
    await bench.register("1", "2", "3")
    assert await bench.claim("a") == ["1a", "2a", "3a"]
    slow = bench.running.pop("1")

    async def report(*ended, over):
        progress = BatchProgress(slow.pipeline, slow.lease, "a", list(ended), over, None)
        await batch_leases.save_and_claim(bench.database, "p", "w", [progress], {}, LEASE)

    await report(TaskOutcome(slow.tasks[0].number, 1, "failed", 0, None, b'{"error": "it failed"}'), over=False)
    assert await bench.drain() == ["1a", "1b"]
    await report(over=True)
    assert await bench.drain() == ["2a 3a", "2b 3b"]


async def overrun(bench, handler, seconds=0.1):
    """Runs the task 1 through a worker's own cycles, until it has ended or its step's time is up."""
    pipeline = App().pipeline("p")
    pipeline.step(max_run_time=seconds, max_errors=1)(handler)
    await pipelines.declare(bench.database, "p", pipeline.spec)
    await bench.register("1", key=None)
    runner = PipelineRunner(pipeline, "w", Publisher(bench.database))
    await runner._cycle()
    [batch] = runner._batches.values()
    await until(lambda: batch.over)
    return runner, batch


async def test_an_async_step_that_hangs_fails(bench):
    async def hangs(params):
        await asyncio.Event().wait()

    runner, _ = await overrun(bench, hangs)
    await runner._cycle()
    assert await bench.database.fetchval("select status from anabranch.tasks") == "error"


async def test_a_task_that_ends_as_its_time_runs_out_has_one_outcome(bench):
    go_on, threads = threading.Event(), []

    class SlowToTellError(Exception):
        def __str__(self):
            go_on.wait()
            return "too late"

    def fails(params):
        threads.append(threading.current_thread())
        raise SlowToTellError

    _, batch = await overrun(bench, fails)
    go_on.set()
    await asyncio.to_thread(threads[0].join)
    assert [each.status for each in batch.ended] == ["failed"]


async def test_an_outcome_that_was_saved_before_costs_no_other_its_result(bench):
    await bench.declare("ab")
    await bench.register("1", "2")
    await bench.claim("a")
    batch = bench.running.pop("1")
    ended = [TaskOutcome(task.number, 1, "done", 0, b'"result"', None) for task in batch.tasks]
    for count in 1, 2:
        report = BatchProgress(batch.pipeline, batch.lease, "a", ended[:count], count == 2, None)
        await batch_leases.save_and_claim(bench.database, "p", "w", [report], {}, LEASE)
    await bench.claim("b")
    assert [task.params for task in bench.running["1"].tasks] == [b'"result"'] * 2


async def test_a_worker_that_stood_still_past_its_steps_time_begins_no_task():
    pipeline, calls = App().pipeline("p"), []

    @pipeline.step(max_run_time=5)
    def a(params):
        calls.append(params)

    step = pipeline.spec.steps[0]
    claimed = Claimed(1, 1, step, [ClaimedTask(1, "1", None, 0, b"1")])
    for seconds_ago, begun in (10, []), (0, [1]):
        await Batch(claimed, pipeline.steps[step.name], time.monotonic_ns() - seconds_ago * 10**9, LEASE).run()
        assert calls == begun


def hold_saves(monkeypatch):
    """Returns the saves that have begun, and the event that lets PostgreSQL answer them."""

    async def save_later(*arguments):
        saves.append(arguments)
        await answers.wait()
        return await save(*arguments)

    saves, answers, save = [], asyncio.Event(), batch_leases.save_and_claim
    monkeypatch.setattr(batch_leases, "save_and_claim", save_later)
    monkeypatch.setattr("anabranch.services.worker.pipelines.runner._LAST_SAVE_SECONDS", 0)
    return saves, answers


async def test_a_last_save_that_outlasts_the_drain_is_not_overtaken(bench, monkeypatch):
    """Another cycle would end the lease without the outcomes that this one has in hand."""

    async def works(params): ...

    runner, _ = await overrun(bench, works, seconds=LEASE)
    saves, answers = hold_saves(monkeypatch)
    await runner.drain(0)
    async with background(pipeline=runner.run):
        await until(runner._cycling.locked)
        await asyncio.sleep(0)
        assert len(saves) == 1
        answers.set()
        await until(lambda: not runner.held)
    assert await bench.database.fetchval("select status from anabranch.tasks") == "done"


@pytest.mark.parametrize("comes_back", [False, True])
async def test_a_drain_that_meets_an_outage_begins_no_task_and_ends(bench, monkeypatch, comes_back):
    pipeline, calls, go_on = App().pipeline("p"), [], asyncio.Event()

    @pipeline.step()
    async def a(params):
        calls.append(params)
        if len(calls) == 2:
            await go_on.wait()

    await pipelines.declare(bench.database, "p", pipeline.spec)
    await bench.register("1", "2", "3")
    runner = PipelineRunner(pipeline, "w", Publisher(bench.database))
    await runner._cycle()
    saves, answers = hold_saves(monkeypatch)
    async with background(pipeline=runner.run):
        await until(lambda: saves and len(calls) == 2)
        draining = asyncio.create_task(runner.drain(LEASE if comes_back else 0))
        await asyncio.sleep(0)
        go_on.set()
        await until(lambda: not runner._running)
        assert len(calls) == 2
        if comes_back:
            assert not draining.done()
            answers.set()
        await until(draining.done)
        answers.set()
        await until(lambda: not runner.held)
    if comes_back:
        assert await bench.claim() == ["3a"]
