"""A worker that holds several retries of one subjob."""

import asyncio
from types import SimpleNamespace

import pytest
from support.system import until

from anabranch.schemas.kafka.records import POSITION, read_origin
from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.services.worker.execution import hung_threads
from anabranch.services.worker.execution.executor import Executor
from anabranch.services.worker.execution.thread_pool import Abandoned, LeftThread
from anabranch.services.worker.execution.throttle import Throttle
from anabranch.services.worker.receivers.abort_cache import Aborts
from anabranch.services.worker.receivers.delivery import Delivery, Route
from anabranch.services.worker.receivers.filtering import keep_matching
from anabranch.services.worker.receivers.outcome_reporter import Outcomes
from anabranch.services.worker.receivers.pending_retries import PendingRetries
from anabranch.streams.consuming.offset_window import Window


class Worker:
    """Its handler waits for `returned` on the payload `hangs`, and cannot be cancelled. Its clock stands still."""

    def __init__(self):
        loop, clock = asyncio.get_running_loop(), SimpleNamespace(now=lambda: self.now)
        self.now, self.called, self.returned = 0, [], LeftThread(lambda: None)
        publisher = SimpleNamespace(clock=clock, loop=loop, report_all=lambda _: asyncio.sleep(0))
        self.route = Route(read_origin(b"0000000000000001", b"source"), "r", publisher)
        self.window, self.pending = Window(("retry.r", 0), 0, None, topic_id=""), PendingRetries()
        self.outcomes = Outcomes(publisher, Aborts(), lambda: None, lambda: False)
        spec = ReceiverSpec(channel="c", timeout=1, max_attempts=1)
        self.executor = Executor(self.handle, self.outcomes, spec, clock, Throttle())

    async def handle(self, deliveries):
        self.called.append(value := deliveries[0].value)
        try:
            await asyncio.shield(self.returned if value == b"hangs" else asyncio.sleep(0))
        except asyncio.CancelledError:
            raise Abandoned(self.returned) from None

    def delivery(self, value, asked=0, key=b"k", seq=0, position=0):
        self.window.add(offset := self.window.next, 1)
        delivery = Delivery(key, value, self.route, seq, asked, self.window, offset)
        delivery.asked, delivery.urgency = asked, bool(asked)
        delivery.position, delivery.unusual = (None, [(POSITION, b"%d" % position)]) if asked else (position, None)
        return delivery

    def get(self, *retries):
        self.pending.admit(list(retries))
        self.executor.submit(list(retries))


@pytest.fixture
async def worker():
    yield (worker := Worker())
    await worker.executor.stop(0)


async def test_only_the_latest_runs(worker):
    worker.get(worker.delivery(b"old", 1), worker.delivery(b"new", 2), worker.delivery(b"a copy", 2))
    await until(lambda: worker.window.checkpoint()[0] == 3)
    assert worker.called == [b"new"]


async def test_the_next_owner_does_not_get_an_earlier_one_without_the_latest(worker):
    worker.get(worker.delivery(b"hangs", 1, None))
    await until(lambda: worker.called)
    worker.get(worker.delivery(b"new", 2, None))
    assert worker.window.checkpoint()[0] == 1


@pytest.mark.parametrize("asked", [0, 1], ids=["the original", "an earlier retry"])
@pytest.mark.parametrize("seq", [0, 1], ids=["of its subjob", "of another subjob"])
@pytest.mark.parametrize("times_out", [False, True])
async def test_one_without_a_key_waits_for_its_messages_call(worker, asked, seq, times_out):
    first = worker.delivery(b"hangs", asked, None)
    worker.get(first) if asked else worker.executor.submit([first])
    await until(lambda: worker.called)
    if times_out:
        worker.now += 2_000_000
        await until(lambda: worker.executor._hangs)
    worker.get(worker.delivery(b"new", 2, None, seq))
    worker.executor.submit([worker.delivery(b"behind it", 0, None, 2, position=1)])
    await until(lambda: b"behind it" in worker.called)
    assert b"new" not in worker.called
    worker.returned.set_result(None)
    await until(lambda: b"new" in worker.called)


async def test_those_of_one_message_without_a_key_keep_their_order_whatever_their_priority(worker):
    replayed, mended = worker.delivery(b"old", 1, None, 1), worker.delivery(b"new", 2, None)
    mended.urgency = 6
    worker.get(replayed, mended)
    await until(lambda: len(worker.called) == 2)
    assert worker.called == [b"old", b"new"]


async def test_a_position_that_no_channel_has_counts_as_none(worker):
    assert worker.delivery(b"", 1, position=2**63).first_position == -1


async def test_match_reports_nothing_of_a_replaced_one(worker):
    worker.pending.admit(retries := [worker.delivery(b'{"n": 1}', 1), worker.delivery(b'{"n": 2}', 2)])
    assert keep_matching(retries, ReceiverSpec(channel="c", match={"n": 2}), worker.outcomes, 0) == retries


@pytest.mark.parametrize("asked", [1, 2], ids=["a copy", "a later one"])
async def test_another_retry_does_not_free_a_key_whose_thread_hangs(worker, monkeypatch, asked):
    looks, look = [], hung_threads.Hang._look
    monkeypatch.setattr(hung_threads.Hang, "_look", lambda hang: looks.append(look(hang)))
    worker.get(worker.delivery(b"hangs", 1))
    await until(lambda: worker.called)
    worker.get(worker.delivery(b"again", asked))
    worker.executor.submit([worker.delivery(b"next")])
    worker.now += 2_000_000
    await until(lambda: len(looks) > 1 or len(worker.called) > 1)
    assert worker.called == [b"hangs"]
    worker.returned.set_result(None)
    await until(lambda: b"next" in worker.called)
