"""What an attempt that raised has left in asyncio tasks must not write once its key has gone on."""

import asyncio
import contextlib
import threading
from types import SimpleNamespace

import pytest
from support.lanes import Rig
from support.system import until

from anabranch.sdk import Message, Skip
from anabranch.sdk.background import watch_tasks
from anabranch.sdk.handlers import unfinished
from anabranch.sdk.handlers.calling import call_batch_receiver, call_receiver
from anabranch.services.worker.execution import log_capture
from anabranch.streams.background.batcher import Batcher

calls = pytest.mark.parametrize(
    "call",
    [call_receiver, lambda handler, message: call_batch_receiver(lambda batch: handler(batch[0]), [message])],
    ids=["one", "batch"],
)


def new_message():
    watch_tasks()
    return Message({}, SimpleNamespace(sources=None))


@calls
@pytest.mark.parametrize("how", ["gather", "shield", "cancelled"])
async def test_a_failed_attempts_task_writes_nothing_later(call, how):
    writes, tasks, key_goes_on = [], [], asyncio.Event()

    async def save(message):
        tasks.append(asyncio.current_task())
        await key_goes_on.wait()
        writes.append(message)

    async def fail():
        raise asyncio.CancelledError if how == "cancelled" else ValueError

    async def handler(message):
        if how == "shield":
            await asyncio.wait_for(asyncio.shield(save(message)), 0.01)
        await asyncio.gather(save(message), fail())

    with pytest.raises({"gather": ValueError, "shield": TimeoutError, "cancelled": asyncio.CancelledError}[how]):
        await call(handler, new_message())
    key_goes_on.set()
    with contextlib.suppress(asyncio.CancelledError):
        await tasks[0]
    assert writes == []


@calls
@pytest.mark.parametrize("skip", [Skip(), ExceptionGroup("", [Skip(), Skip()])], ids=["alone", "group"])
async def test_a_skipped_messages_task_ends_before_its_key_goes_on(call, skip):
    writes, tasks = [], []

    async def save(message):
        await asyncio.sleep(0)
        writes.append(message)

    async def handler(message):
        tasks.append(asyncio.create_task(save(message)))
        raise skip

    with pytest.raises(type(skip)):
        await call(handler, message := new_message())
    assert writes == [message]


async def fail():
    await asyncio.sleep(0)
    raise ValueError


@pytest.mark.parametrize("how", ["gather", "create_task", "cleanup"])
async def test_a_task_that_has_only_a_field_holds_its_key_and_no_slot(how):
    watch_tasks(log_capture.work_of_call)
    writes, tasks, go_on = [], [], asyncio.Event()

    async def save(number):
        try:
            await go_on.wait()
        finally:
            await go_on.wait()
            writes.append(number)

    async def handler(number):
        if number:
            return writes.append(number)
        if how == "gather":
            await asyncio.gather(save(number), fail())
        tasks.append(asyncio.create_task(save(number)))
        await asyncio.sleep(0)
        if how == "cleanup":
            tasks[0].cancel()
        raise ValueError

    (rig := Rig(handler, concurrency=1, max_attempts=1)).submit(b"a", b"a", b"other")
    await until(lambda: 2 in rig.ended)
    assert rig.executor._throttle.leftovers.count == 0
    go_on.set()
    await until(lambda: 1 in rig.ended)
    await rig.executor.stop(0)
    assert writes == [2, 0, 1]


@pytest.mark.parametrize("ends_by", ["time", "stop"])
async def test_when_the_wait_ends_a_gathers_task_is_cancelled_and_a_pools_runs_on(monkeypatch, caplog, ends_by):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0.01 if ends_by == "time" else 600)
    watch_tasks(log_capture.work_of_call)
    steps, pools = [], []

    async def keep_alive():
        await asyncio.gather(asyncio.Event().wait(), asyncio.Event().wait())

    async def save():
        try:
            await asyncio.Event().wait()
        finally:
            steps.append("cancelled")

    async def handler(number):
        steps.append(number)
        if number == 0:
            pools.append(asyncio.create_task(keep_alive()))
            await asyncio.gather(save(), fail())

    (rig := Rig(handler, max_attempts=1)).submit(b"a", b"a")
    await until(lambda: (1 if ends_by == "time" else 0) in rig.ended)
    await rig.executor.stop(0)
    await until(lambda: not rig.freed.latest)
    assert (steps, pools[0].done()) == ([0, "cancelled", 1] if ends_by == "time" else [0, "cancelled"], False)
    assert "keep_alive` has not ended" in caplog.text
    pools[0].cancel()


async def test_the_thread_of_a_gathers_cancelled_task_holds_its_key(monkeypatch):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0.2)
    watch_tasks(log_capture.work_of_call)
    writes, release = [], threading.Event()

    async def save():
        await asyncio.sleep(0.01)
        await asyncio.to_thread(lambda: (release.wait(), writes.append(0)))

    async def handler(number):
        await asyncio.gather(save(), fail()) if number == 0 else writes.append(number)

    (rig := Rig(handler, max_attempts=1)).submit(b"a", b"a")
    try:
        await until(lambda: rig.executor._throttle.leftovers.count or writes)
    finally:
        release.set()
    await until(lambda: 1 in rig.ended)
    await rig.executor.stop(0)
    assert writes == [0, 1]


@pytest.mark.parametrize("batch_size", [None, 1])
async def test_a_task_that_the_worker_starts_to_report_a_failure_holds_no_key(monkeypatch, batch_size):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 600)
    watch_tasks(log_capture.work_of_call)
    tasks = []

    async def handler(_):
        tasks.append(asyncio.create_task(asyncio.sleep(0)))
        if batch_size:
            return [Skip()]
        raise Skip

    class Reporting(Rig):
        def failed(self, *arguments):
            tasks.append(asyncio.create_task(asyncio.Event().wait()))
            super().failed(*arguments)

    (rig := Reporting(handler)).executor._batch_size = batch_size
    assert [status for status, *_ in (await rig.run(b"a", b"a")).values()] == ["skipped"] * 2
    for task in tasks:
        task.cancel()


async def test_a_batcher_that_a_failed_handler_happened_to_start_holds_no_key(monkeypatch):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 600)
    watch_tasks(log_capture.work_of_call)
    sent, batches = asyncio.Event(), []

    async def send(items):
        await sent.wait()
        return items

    async def handler(number):
        batches.append(batcher(number))
        raise Skip

    batcher = Batcher(send)
    assert len(await Rig(handler).run(b"a", b"a")) == 2
    sent.set()
    assert await asyncio.gather(*batches) == [0, 1]
