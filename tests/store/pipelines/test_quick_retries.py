"""A batch that tries its failed tasks again itself, in a worker's own cycles."""

import asyncio
from types import SimpleNamespace

import pytest
from support.system import move_clock, until

from anabranch.schemas.access import PLATFORM
from anabranch.sdk import App, PermanentError
from anabranch.services.worker.pipelines import quick_retries
from anabranch.services.worker.pipelines.runner import PipelineRunner
from anabranch.store.pipelines import batch_leases, pipelines, task_reads
from anabranch.store.pipelines.task_outcomes import ATTEMPTS_PER_LEASE, BatchProgress, TaskOutcome
from anabranch.store.pipelines.task_registration import NewTask, register

LEASE = 3600


@pytest.fixture
def clock(monkeypatch):
    """The window for retries closes only when a test moves this."""
    clock = SimpleNamespace(now=1.0)
    monkeypatch.setattr(quick_retries, "monotonic", lambda: clock.now)
    return clock


@pytest.fixture
def start(database, clock):
    async def start(handler, ids, **options):
        """Claims the tasks as one batch. The first letter of an id is its key, and `-` is none."""
        pipeline = App().pipeline("p")
        pipeline.step("step", **{"threads": 1, "backoff": 0} | options)(handler)
        await pipelines.declare(database, "p", pipeline.spec)
        tasks = [NewTask(each, each[0].strip("-") or None, b"1") for each in ids.split()]
        await register(database, PLATFORM, "p", tasks, replace=False, since=None, key=None)
        cluster = SimpleNamespace(settings=SimpleNamespace(lease_seconds=LEASE))
        runner = PipelineRunner(pipeline, "w", SimpleNamespace(database=database, cluster=cluster))
        await runner._cycle()
        [batch] = runner._batches.values()
        runner._draining = True  # It claims no more, so whatever runs is this batch's doing.
        return runner, batch

    return start


async def end(runner, batch):
    await until(lambda: batch.over)
    await runner._cycle()


async def story(database, task):
    task = await task_reads.read_task(database, await pipelines.find(database, PLATFORM, "p"), task)
    return task.status, task.errors, " ".join(f"{each.event}{each.attempt}" for each in task.history[1:])


@pytest.mark.parametrize("plain", [True, False], ids=["plain", "async"])
async def test_each_retry_keeps_its_keys_order_and_has_a_new_cache_and_an_entry(database, start, plain):
    passes, closed = [], []

    def handler(params, cache, is_last, task):
        if not cache:
            passes.append([])
            cache["held"] = SimpleNamespace(close=lambda: closed.append(len(passes)))
        passes[-1].append(task.id + "." * is_last)
        if task.attempt <= {"a2": 2, "-1": 1}.get(task.id, 0):
            raise ConnectionError

    async def async_handler(params, cache, is_last, task):
        handler(params, cache, is_last, task)

    await end(*await start(handler if plain else async_handler, "a1 a2 a3 b1 -1"))
    assert (passes, closed) == ([["a1", "a2", "b1", "-1."], ["a2", "-1."], ["a2", "a3."]], [1, 2, 3])
    assert await story(database, "a2") == ("done", 2, "failed1 failed2 done3")
    assert await story(database, "a3") == ("done", 0, "done1")


@pytest.mark.parametrize(
    ("error", "options", "status", "attempts"),
    [
        (ConnectionError, {"max_errors": 3}, "error", 3),
        (PermanentError, {}, "error", 1),
        (ConnectionError, {"max_errors": 100}, "waiting", ATTEMPTS_PER_LEASE),
        (ConnectionError, {"backoff": 1}, "waiting", 1),
        (ConnectionError, {"channel": "results"}, "waiting", 1),
    ],
)
async def test_a_task_that_keeps_failing_leaves_its_batch(database, start, error, options, status, attempts):
    async def handler(params):
        raise error

    await end(*await start(handler, "a1 a2", **options))
    assert await story(database, "a1") == (status, attempts, " ".join(f"failed{n + 1}" for n in range(attempts)))
    assert await story(database, "a2") == ("waiting", 0, "")


async def test_a_retry_waits_out_its_backoff_and_none_begins_after_the_window(database, start, clock, monkeypatch):
    async def sleep(seconds):
        clock.now += seconds

    async def handler(params):
        times.append(round(clock.now - 1, 3))
        raise ConnectionError

    times = []
    monkeypatch.setattr(quick_retries, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr("random.uniform", max)
    await end(*await start(handler, "a1", backoff=0.05, max_errors=100))
    assert (times, await story(database, "a1")) == ([0, 0.05, 0.15], ("waiting", 3, "failed1 failed2 failed3"))


@pytest.mark.parametrize("slow", [True, False])
async def test_a_slow_batch_gives_a_failed_task_back_and_does_not_run_it_too(database, start, clock, slow):
    calls, go_on = [], asyncio.Event()

    async def handler(params, task):
        calls.append(task.id)
        if (task.id, task.attempt) == ("a1", 1):
            raise ConnectionError
        await go_on.wait()

    runner, batch = await start(handler, "a1 b1")
    await until(lambda: "b1" in calls)
    clock.now += slow
    await runner._cycle()
    assert await story(database, "a1") == (("waiting", 1, "failed1") if slow else ("running", 0, ""))
    clock.now = 1.0  # As if the failure had been saved just as the window closed.
    go_on.set()
    await end(runner, batch)
    assert calls == (["a1", "b1"] if slow else ["a1", "b1", "a1"])


async def test_a_failure_counts_and_its_task_stays_leased_while_the_retry_runs(database, start, clock):
    retrying, go_on = asyncio.Event(), asyncio.Event()

    async def handler(params, task):
        if task.attempt == 1:
            raise ConnectionError
        retrying.set()
        await go_on.wait()

    runner, batch = await start(handler, "a1")
    await retrying.wait()
    await runner._cycle()
    assert await story(database, "a1") == ("running", 1, "failed1")

    # A repeat of what was saved, with a result that comes too late, changes nothing.
    await move_clock(database, 3 * LEASE)
    number = batch.claimed.tasks[0].number
    ended = [TaskOutcome(number, 1, "retried", 0, None, b"{}"), TaskOutcome(number, 2, "done", 0, b"2", None, 1)]
    report = BatchProgress(*batch.claimed[:2], "step", ended, True, None)
    assert (await batch_leases.save_and_claim(database, "p", "w", [report], {}, LEASE)).lost == [report.lease]
    assert (await story(database, "a1"))[1:] == (1, "failed1")
    go_on.set()
    await until(lambda: batch.over)
