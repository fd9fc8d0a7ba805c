"""A pipeline's batches, claimed and ended by hand, with no worker process and no broker."""

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest
from support.pipeline_bench import Bench
from support.step_publisher import LEASE, Publisher
from support.system import move_clock, until

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.paging import Paging
from anabranch.sdk import App
from anabranch.services.worker.pipelines.batch import Batch
from anabranch.services.worker.pipelines.runner import PipelineRunner
from anabranch.store.pipelines import batch_leases, pipelines, task_reads
from anabranch.store.pipelines.batch_leases import Claimed
from anabranch.store.pipelines.task_claims import ClaimedTask
from anabranch.store.pipelines.task_outcomes import BatchProgress, TaskOutcome
from anabranch.streams.background.supervisor import background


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
