"""A task that holds a message must not outlive an attempt that raised, since the message's key then goes on."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from anabranch.sdk import Message, Skip
from anabranch.sdk.background import watch_tasks
from anabranch.sdk.handlers.calling import call_batch_receiver, call_receiver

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
async def test_a_skipped_messages_task_ends_before_its_key_goes_on(call):
    writes, tasks = [], []

    async def save(message):
        await asyncio.sleep(0)
        writes.append(message)

    async def handler(message):
        tasks.append(asyncio.create_task(save(message)))
        raise Skip

    with pytest.raises(Skip):
        await call(handler, message := new_message())
    assert writes == [message]
