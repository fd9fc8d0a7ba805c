"""A step that leaves a task or a thread running, with a worker's own cycles and no broker."""

import asyncio
import threading
import time

import pytest
from support.step_publisher import Publisher
from support.system import until

from anabranch.schemas.access import PLATFORM
from anabranch.sdk import App, PermanentError
from anabranch.sdk.background import watch_tasks
from anabranch.services.worker.execution import log_capture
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
