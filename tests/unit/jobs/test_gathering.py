"""A receiver's outcomes gather while it works off a backlog, and only then."""

import asyncio
from types import SimpleNamespace

import pytest
from support.system import until

from anabranch.schemas.kafka.records import read_origin
from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.services.worker.execution.executor import Executor
from anabranch.services.worker.execution.throttle import Throttle
from anabranch.services.worker.receivers.abort_cache import Aborts
from anabranch.services.worker.receivers.delivery import Delivery, Route
from anabranch.services.worker.receivers.outcome_reporter import Outcomes

MESSAGES = 10


@pytest.fixture
async def receiver():
    """It has a concurrency of 2, its clock stands still, and `end` lets handlers end one by one."""

    async def end(count):
        for _ in range(count):
            left = len(state.handled)
            gate.release()
            await until(lambda left=left: len(state.handled) > left)

    async def handle(deliveries):
        await gate.acquire()
        state.handled += deliveries

    gate, state = asyncio.Semaphore(0), SimpleNamespace(now=0, handled=[], settled=[], end=end)
    clock, loop = SimpleNamespace(now=lambda: state.now), asyncio.get_running_loop()
    publisher = SimpleNamespace(clock=clock, loop=loop, report_all=lambda _: asyncio.sleep(0))
    state.outcomes = Outcomes(publisher, Aborts(), lambda: None, lambda: executor.saturated)
    executor = Executor(handle, state.outcomes, ReceiverSpec(channel="c", concurrency=2), clock, Throttle())
    window = type("Window", (), {"settle": staticmethod(state.settled.append)})()
    route = Route(read_origin(b"0000000000000001", b"source"), "r", publisher)
    executor.submit([Delivery(None, b"1", route, n, 1, window, n) for n in range(MESSAGES)])
    await until(lambda: executor.saturated)
    yield state
    await executor.stop(0)


async def test_outcomes_gather_until_the_backlog_ends_and_then_go_at_once(receiver):
    await receiver.end(6)
    assert receiver.settled == []
    for reports in range(1, 5):
        await receiver.end(1)
        await until(lambda reports=reports: len(receiver.settled) == reports)
    assert list(map(len, receiver.settled)) == [7, 1, 1, 1]


async def test_outcomes_gather_only_for_a_moment(receiver):
    await receiver.end(2)
    receiver.now = 100_000
    await until(lambda: receiver.settled)
    assert receiver.settled == [[0, 1]]


async def test_outcomes_do_not_gather_while_a_retry_waits_for_them(receiver):
    await receiver.end(1)
    await receiver.outcomes._reported()
    assert receiver.settled == [[0]]
