"""A plain step whose thread runs on after `max_run_time`, with a worker's own cycles and no broker."""

import threading
from types import SimpleNamespace

import pytest
from support.system import until

from anabranch.schemas.access import PLATFORM
from anabranch.sdk import App
from anabranch.services.worker.pipelines import batch
from anabranch.services.worker.pipelines.runner import PipelineRunner
from anabranch.store.pipelines import pipelines, task_registration
from anabranch.streams.background.supervisor import background


@pytest.mark.parametrize("returns", [True, False])
async def test_its_key_waits_for_the_thread_and_other_keys_go_on(database, monkeypatch, returns):
    pipeline, go_on, written = App().pipeline("p"), threading.Event(), []

    @pipeline.step(threads=1, max_run_time=0.5, backoff=0)
    def write(params, task):
        if (task.id, task.attempt) == ("first", 1):
            go_on.wait()
        written.append(task.id)

    async def statuses():
        return dict(await database.fetch("select id, status::text from anabranch.tasks"))

    async def has_ended(task):
        return (await statuses())[task] in ("done", "error")

    monkeypatch.setattr(batch, "_LEAST_HOLD_SECONDS", 3600 if returns else 0)
    await pipelines.declare(database, "p", pipeline.spec)
    keys = {"first": "a", "second": "a", "other": "b"}
    tasks = [task_registration.NewTask(name, key, b"1") for name, key in keys.items()]
    await task_registration.register(database, PLATFORM, "p", tasks, replace=False, since=None, key=None)
    publisher = SimpleNamespace(
        database=database, cluster=SimpleNamespace(settings=SimpleNamespace(lease_seconds=3600))
    )
    try:
        async with background(pipeline=PipelineRunner(pipeline, "w", publisher).run):
            await until(lambda: has_ended("other"))
            assert written == ["other"]
            if returns:
                go_on.set()
                await until(lambda: has_ended("second"))
                assert written == ["other", "first", "first", "second"]
            else:
                await until(lambda: has_ended("first"))
                assert await statuses() == {"first": "error", "second": "waiting", "other": "done"}
    finally:
        go_on.set()
