"""Work that must not go on once it has been told to stop."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from support.system import until

from anabranch.sdk import App
from anabranch.services.worker.pipelines.batch import Batch
from anabranch.services.worker.receivers.runner import ReceiverRunner
from anabranch.store.pipelines.batch_leases import Claimed
from anabranch.store.pipelines.task_claims import ClaimedTask
from anabranch.streams.background.supervisor import background


async def test_a_batch_begins_no_task_once_its_lease_has_run_out():
    pipeline = App().pipeline("p")

    @pipeline.step
    async def step(params):
        if params == 1:
            batch._expires = 0  # As if the process had stood still in this handler.

    tasks = [ClaimedTask(number, str(number), "key", 0, b"%d" % number) for number in range(4)]
    batch = Batch(Claimed(1, 1, pipeline.spec.steps[0], tasks), pipeline.steps["step"], time.monotonic_ns(), 3600)
    await asyncio.create_task(batch.run())
    assert [each.number for each in batch.ended] == [0, 1]


async def test_a_loop_that_fails_while_it_is_stopped_is_not_started_again():
    runs = []

    async def loop():
        runs.append(1)
        if len(runs) > 1:
            raise asyncio.CancelledError  # Lets the test end.
        try:
            await asyncio.Event().wait()
        finally:
            raise OSError("it could not close")

    async with background(loop=loop):
        await until(lambda: runs)
    assert runs == [1]


async def test_a_receiver_that_is_stopped_just_as_postgresql_answers_does_not_read_on():
    """`asyncio.wait_for` of Python 3.11 swallows a cancellation that comes at that moment."""

    async def answer(_):
        pass

    async def answer_and_stop(*_):
        asyncio.get_running_loop().call_soon(delivering.cancel)

    async def read(*_):
        await asyncio.sleep(0)
        pytest.fail("it went on reading")

    runner = ReceiverRunner.__new__(ReceiverRunner)
    clock = SimpleNamespace(outrank_others=answer, least_run=0)
    runner._publisher = SimpleNamespace(clock=clock, database=None, now=lambda: 0)
    runner._aborts = SimpleNamespace(refresh=answer_and_stop)
    runner._executor, runner._mended = None, SimpleNamespace(begin=read)
    delivering = asyncio.create_task(runner._deliver([], {}, 0))
    with pytest.raises(asyncio.CancelledError):
        await delivering
