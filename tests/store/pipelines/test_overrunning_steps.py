"""A step whose handler runs past `max_run_time`, with a worker's own cycles and no broker."""

import asyncio
import contextlib
import threading

import pytest
from support.step_publisher import LEASE, Publisher
from support.system import move_clock, until

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.pipelines.models import TaskAction
from anabranch.sdk import App
from anabranch.sdk.background import watch_tasks
from anabranch.services.worker.execution import log_capture
from anabranch.services.worker.pipelines.runner import PipelineRunner
from anabranch.store.pipelines import batch_leases, pipelines, task_actions, task_reads, task_registration
from anabranch.streams.background.supervisor import background


class Overrun:
    """The first attempt at the task `first` hangs. `second` has its key, and `other` has another."""

    def __init__(self, database):
        self.database, self.go_on, self.begun, self.written = database, threading.Event(), [], []
        self.cancelled = []

    def write(self, params, task):
        self.begun.append(task.id)
        if (task.id, task.attempt) == ("first", 1):
            try:
                self.go_on.wait()
            except asyncio.CancelledError:
                self.cancelled.append(task.id)
                raise
        self.written.append(task.id)

    async def write_async(self, params, task):
        self.begun.append(task.id)
        if (task.id, task.attempt) == ("first", 1):
            try:
                await asyncio.Event().wait()
            finally:
                self.cancelled.append(task.id)
        self.written.append(task.id)

    async def write_in_a_thread(self, params, task):
        await asyncio.to_thread(self.write, params, task)

    async def write_impatiently(self, params, task):
        await asyncio.wait_for(self.write_in_a_thread(params, task), 0.25)

    async def write_in_any_order(self, params, task):
        for each in asyncio.as_completed([asyncio.to_thread(self.write, params, task)]):
            await each

    async def write_whatever_happens(self, params, task):
        with contextlib.suppress(asyncio.CancelledError):
            await self.write_in_a_thread(params, task)

    def write_decorated(self, params, task):
        return self.write_async(params, task)

    async def runner(self, handler, max_run_time=0.5, **options):
        watch_tasks(log_capture.work_of_call)
        pipeline, self.publisher = App().pipeline("p"), Publisher(self.database)
        pipeline.step(threads=1, max_run_time=max_run_time, backoff=0, **options)(handler)
        await pipelines.declare(self.database, "p", pipeline.spec)
        keys = {"first": "a", "second": "a", "other": "b"}
        tasks = [task_registration.NewTask(name, key, b"1") for name, key in keys.items()]
        await task_registration.register(self.database, PLATFORM, "p", tasks, replace=False, since=None, key=None)
        self.publisher.acknowledged.set_result({})
        return PipelineRunner(pipeline, "w", self.publisher)

    async def statuses(self):
        return dict(await self.database.fetch("select id, status::text from anabranch.tasks"))

    async def ended(self, task):
        async def has_ended():
            return (await self.statuses())[task] in ("done", "error")

        await until(has_ended)


@pytest.fixture
def overrun(database, monkeypatch):
    monkeypatch.setattr(batch_leases, "_LEAST_HOLD_SECONDS", LEASE / 2)
    yield (overrun := Overrun(database))
    overrun.go_on.set()


@pytest.mark.parametrize(
    ("handler", "channel"),
    [("write", None), ("write", "sent"), ("write_in_a_thread", None), ("write_impatiently", None)],
)
async def test_its_key_waits_for_the_thread_and_other_keys_go_on(overrun, handler, channel):
    async with background(pipeline=(await overrun.runner(getattr(overrun, handler), channel=channel)).run):
        await overrun.ended("other")
        assert overrun.written == ["other"]
        overrun.go_on.set()
        await overrun.ended("second")
    assert overrun.written == ["other", "first", "first", "second"]
    assert len(overrun.publisher.sent) == (3 if channel else 0)


async def test_a_task_whose_thread_outlasts_the_hold_is_an_error(overrun, monkeypatch):
    monkeypatch.setattr(batch_leases, "_LEAST_HOLD_SECONDS", 0)
    async with background(pipeline=(await overrun.runner(overrun.write)).run):
        await overrun.ended("other")
        await overrun.ended("first")
    assert await overrun.statuses() == {"first": "error", "second": "waiting", "other": "done"}
    overrun.go_on.set()
    await until(lambda: overrun.cancelled)
    assert overrun.written == ["other"]


@pytest.mark.parametrize(
    ("handler", "max_run_time"),
    [("write", 0.5), ("write", 600), ("write_async", 600), ("write_decorated", 600), ("write_in_a_thread", 600)],
)
async def test_a_handler_is_cancelled_when_its_lease_runs_out_unrenewed(overrun, handler, max_run_time):
    """Its worker hears nothing more from PostgreSQL, so another may be given the key."""
    runner = await overrun.runner(getattr(overrun, handler), max_run_time)
    await runner._cycle()
    [batch] = runner._batches.values()
    await until(lambda: overrun.begun and (max_run_time > 1 or batch.outlasting))
    assert batch._watching
    batch._expires = 0
    batch._watch_lease()
    if handler == "write_in_a_thread":
        await until(lambda: all(each.running._raising for each in batch._captured.work))
    overrun.go_on.set()
    await until(lambda: batch.over and overrun.cancelled)
    assert (overrun.cancelled, overrun.written, batch.take_outcomes()) == (["first"], [], [])


@pytest.mark.parametrize("handler", ["write", "write_in_a_thread", "write_in_any_order", "write_whatever_happens"])
async def test_a_task_that_passed_a_hung_thread_fails_when_that_returns_and_can_be_retried(overrun, database, handler):
    given = []

    def in_time(params, task):
        given.append((task.id, params))
        return "its result"

    in_time.__name__, other = handler, App().pipeline("p")
    runner = await overrun.runner(getattr(overrun, handler), 600)
    other.step(threads=1, max_run_time=600)(in_time)
    await runner._cycle()
    [batch] = runner._batches.values()
    await until(lambda: overrun.begun)
    batch.let_go()
    await database.fetch("update anabranch.batch_leases set stop_by = 0")
    await batch_leases.reclaim_and_admit(database, LEASE)
    async with background(pipeline=PipelineRunner(other, "another", overrun.publisher).run):
        await overrun.ended("second")
        await overrun.publisher.clock.set(database)
        overrun.go_on.set()

        async def has_failed():
            return await overrun.statuses() == {"first": "done", "second": "error", "other": "done"}

        await until(has_failed)
        task = await task_reads.read_task(database, await pipelines.find(database, PLATFORM, "p"), "second")
        assert "task 'first' hung" in task.error
        await task_actions.act(database, PLATFORM, "p", TaskAction(action="retry", ids=["second"]))
        await overrun.ended("second")
    assert (given.count(("second", 1)), (await pipelines.read(database, PLATFORM, "p")).counts["done"]) == (2, 3)


async def test_an_async_handler_is_cancelled_and_its_key_goes_on(overrun):
    async with background(pipeline=(await overrun.runner(overrun.write_async)).run):
        await overrun.ended("second")
    assert [each for each in overrun.written if each != "other"] == ["first", "second"]


async def test_its_key_is_held_though_the_worker_could_not_say_so_in_time(overrun, database):
    runner = await overrun.runner(overrun.write)
    await runner._cycle()
    await until(lambda: overrun.begun)
    await move_clock(database, 30)
    await batch_leases.reclaim_and_admit(database, LEASE)
    async with background(pipeline=runner.run):
        await overrun.ended("other")
        assert overrun.begun == ["first", "other"]
        overrun.go_on.set()
        await overrun.ended("second")
    assert overrun.written == ["other", "first", "first", "second"]


async def test_a_drain_gives_a_held_key_back(overrun):
    runner = await overrun.runner(overrun.write)
    async with background(pipeline=runner.run):
        await overrun.ended("other")
        await runner.drain(0)
        await until(lambda: not runner.held)
    assert await overrun.statuses() == {"first": "waiting", "second": "waiting", "other": "done"}
    overrun.go_on.set()
    await until(lambda: overrun.cancelled)
    assert overrun.written == ["other"]
