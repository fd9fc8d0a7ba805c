"""A step that leaves a task or a thread running, with a worker's own cycles and no broker."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.step_publisher import Publisher
from support.system import until

from anabranch.schemas.access import PLATFORM
from anabranch.sdk import App, PermanentError, Skip
from anabranch.sdk.background import watch_tasks
from anabranch.sdk.handlers import unfinished
from anabranch.services.worker.execution import log_capture
from anabranch.services.worker.pipelines.batch import Batch
from anabranch.services.worker.pipelines.runner import PipelineRunner
from anabranch.store.pipelines import pipelines, task_registration
from anabranch.streams.background.supervisor import background


async def run(database, handler):
    """Takes the tasks 1 and 2 of one key through the step, and returns their statuses."""
    watch_tasks(log_capture.work_of_call)
    pipeline = App().pipeline("p", on_error="continue")
    pipeline.step(threads=1, backoff=0)(handler)
    await pipelines.declare(database, "p", pipeline.spec)
    tasks = [task_registration.NewTask(str(n), "key", b'{"n": %d}' % n) for n in (1, 2)]
    await task_registration.register(database, PLATFORM, "p", tasks, replace=False, since=None, key=None)

    async def ended():
        found = [row[0] for row in await database.fetch("select status::text from anabranch.tasks order by id")]
        return "waiting" not in found and found

    async with background(pipeline=PipelineRunner(pipeline, "w", Publisher(database)).run):
        return await until(ended)


@pytest.mark.parametrize(("given", "expected"), [("params", [2]), ("a field", [1, 2])])
async def test_a_failed_steps_task_does_not_write_after_the_keys_next(database, given, expected):
    writes, tasks = [], []

    async def save(value):
        tasks.append(asyncio.current_task())
        await asyncio.sleep(0.3)
        writes.append(value["n"] if given == "params" else value)

    async def fail():
        raise PermanentError("no")

    async def step(params):
        if params["n"] == 1:
            await asyncio.gather(save(params if given == "params" else params["n"]), fail())
        writes.append(params["n"])

    assert await run(database, step) == ["error", "done"]
    await asyncio.wait(tasks)
    assert writes == expected


@pytest.mark.parametrize("kind", ["async", "decorated", "plain"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
async def test_a_step_is_not_done_if_the_work_that_it_left_fails(database, kind):
    tasks = []

    def write(params):
        time.sleep(0.05)
        if params["n"] == 1:
            raise PermanentError("no")

    async def save(params):
        await asyncio.sleep(0.05)
        write(params)

    async def in_a_task(params):
        tasks.append(asyncio.create_task(save(params)))

    def decorated(params):
        return in_a_task(params)

    def in_a_thread(params):
        threading.Thread(target=write, args=[params]).start()

    handler = {"async": in_a_task, "decorated": decorated, "plain": in_a_thread}[kind]
    assert await run(database, handler) == ["error", "done"]


async def test_a_failed_plain_steps_thread_holds_its_key(database):
    writes = []

    def write(params):
        time.sleep(0.3)
        writes.append(params["n"])

    def step(params):
        if params["n"] == 1:
            threading.Thread(target=write, args=[params]).start()
            raise PermanentError("no")
        writes.append(params["n"])

    assert (await run(database, step), writes) == (["error", "done"], [1, 2])


async def test_a_plain_step_is_not_skipped_if_its_thread_fails(database):
    def write(params):
        time.sleep(0.05)
        raise PermanentError("no")

    def step(params):
        pool.submit(write, params)
        raise Skip

    with ThreadPoolExecutor() as pool:
        assert await run(database, step) == ["error", "error"]


async def test_a_cached_clients_task_is_not_waited_for(database, monkeypatch):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 600)

    class Client:
        def __init__(self):
            self.keep_alive = asyncio.create_task(asyncio.Event().wait())

        def close(self):
            self.keep_alive.cancel()

    async def step(params, cache):
        if not cache:
            cache["client"] = Client()
        await asyncio.sleep(0)
        assert not cache["client"].keep_alive.done()
        if params["n"] == 1:
            raise Skip

    assert await run(database, step) == ["skipped", "done"]


@pytest.mark.parametrize("in_a_thread", [False, True])
async def test_work_that_a_left_task_starts_and_gives_up_holds_the_key(database, in_a_thread):
    writes = []

    def write():
        time.sleep(0.3)
        writes.append(1)

    async def write_async():
        await asyncio.sleep(0.3)
        writes.append(1)

    async def save():
        await asyncio.sleep(0.05)
        await asyncio.wait_for(asyncio.to_thread(write) if in_a_thread else asyncio.shield(write_async()), 0.1)

    async def fail():
        raise PermanentError("no")

    async def step(params):
        await asyncio.gather(save(), fail()) if params["n"] == 1 else writes.append(2)

    await run(database, step)
    assert writes == [1, 2]


async def catch_a_task_groups_failure():
    """Python 3.11 leaves the caller's `cancelling()` set."""

    async def fail():
        raise ValueError

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
    except* ValueError:
        pass


@pytest.mark.parametrize("raises", [False, True])
async def test_a_left_task_that_only_seems_cancelled_is_waited_for_or_cancelled(database, monkeypatch, raises):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0.01 if raises else 600)
    tasks, caught = [], asyncio.Event()

    async def save(params):
        await catch_a_task_groups_failure()
        caught.set()
        await asyncio.sleep(600 if raises else 0.05)
        raise PermanentError("no")

    async def step(params):
        if params["n"] == 1:
            tasks.append(asyncio.create_task(save(params)))
            await caught.wait()
            if raises:
                raise PermanentError("no")

    assert (await run(database, step), tasks[0].cancelled()) == (["error", "done"], raises)


async def test_a_step_that_only_seems_cancelled_is_cancelled_when_its_lease_ends(database, monkeypatch):
    batches, endings, run_batch = [], [], Batch.run
    monkeypatch.setattr(Batch, "run", lambda batch: batches.append(batch) or run_batch(batch))

    async def step(params):
        if len(batches) == 1:
            await catch_a_task_groups_failure()
            asyncio.get_running_loop().call_soon(batches[0].let_go)
            await asyncio.sleep(0.1)
        endings.append(len(batches))

    await run(database, step)
    assert 1 not in endings


async def test_a_step_that_fails_by_returning_its_tasks_holds_its_key_for_them(database):
    writes = []

    async def save(number):
        await asyncio.sleep(0.3)
        writes.append(number)

    async def step(params):
        return [asyncio.create_task(save(1))] if params["n"] == 1 else writes.append(2)

    assert (await run(database, step), writes) == (["error", "done"], [1, 2])


@pytest.mark.parametrize("raises", [False, True])
async def test_work_that_a_steps_thread_hands_on_is_the_steps_too(database, raises):
    writes = []

    def write(params):
        time.sleep(0.3)
        writes.append(params["n"])
        raise PermanentError("no")

    async def step(params):
        if params["n"] == 2:
            return writes.append(2)
        await asyncio.get_running_loop().run_in_executor(None, lambda: pool.submit(write, params) and None)
        return PermanentError("no") if raises else None

    with ThreadPoolExecutor() as pool:
        assert (await run(database, step), writes) == (["error", "done"], [1, 2])


async def test_the_cleanup_of_a_task_that_its_step_has_cancelled_is_not_cut_short(database):
    steps = []

    async def save(params):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.6)
            steps.append("cleaned up")

    async def step(params):
        steps.append(params["n"])
        if params["n"] == 1:
            task = asyncio.create_task(save(params))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.sleep(0)
            raise PermanentError("no")

    await run(database, step)
    assert steps == [1, "cleaned up", 2]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
async def test_a_thread_that_exits_with_a_failure_fails_its_step(database):
    def step(params):
        threading.Thread(target=lambda given: sys.exit(2 - given["n"]), args=[params]).start()

    assert await run(database, step) == ["error", "done"]
