"""Which messages a thread may have written over, once its key was freed."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from support.system import until

from anabranch.schemas.jobs.tree import Leaf, Outcome
from anabranch.schemas.kafka.records import read_origin
from anabranch.services.worker.execution.hung_threads import Overwritten
from anabranch.services.worker.execution.thread_pool import Abandoned, LeftThread
from anabranch.services.worker.receivers.abort_cache import Aborts
from anabranch.services.worker.receivers.delivery import Delivery, Route
from anabranch.services.worker.receivers.outcome_reporter import Outcomes
from anabranch.services.worker.receivers.poison import Watch
from anabranch.services.worker.receivers.retry_guard import AlreadyHandled, _GuardedKey
from anabranch.store.kafka import poison_messages
from anabranch.streams.consuming.offset_window import Window

ROUTE = Route(read_origin(b"0000000000000001", b"source"), "r", None)


def message(offset, value=b"same", run=1, topic_id="first"):
    delivery = Delivery(b"k", value, ROUTE, offset, run, Window(("data.c", 0), 0, None, topic_id=topic_id), offset)
    delivery.position = offset
    return delivery


class Thread:
    """It hangs in the message at offset 3."""

    def __init__(self):
        loop, clock = asyncio.get_running_loop(), SimpleNamespace(now=lambda: 0)
        publisher = SimpleNamespace(clock=clock, loop=loop, report_all=lambda _: loop.create_future())
        self.outcomes, self._over = (
            Outcomes(publisher, Aborts(), lambda: None, lambda: False),
            LeftThread(lambda: None),
        )
        self.outcomes.freed.add(self._over, message(3))

    async def undoes(self):
        found = []
        self.outcomes.freed.on_returned = lambda is_at_risk, tasks: found.extend(filter(is_at_risk, tasks))
        self._over.set_result(None)
        await until(lambda: not self.outcomes.freed.latest)
        return found


async def test_repeats_of_its_own_message_and_of_earlier_ones_are_safe():
    thread, at_risk = Thread(), [message(3, b"mended"), message(4), message(2, topic_id="made again")]
    for each in message(2), message(3), *at_risk:
        thread.outcomes.freed.succeeded(each)
    assert await thread.undoes() == at_risk


async def test_only_the_last_hundred_are_remembered():
    thread = Thread()
    for offset in range(4, 1000):
        thread.outcomes.freed.succeeded(message(offset))
    assert [each.offset for each in await thread.undoes()] == list(range(900, 1000))


async def test_a_success_that_is_stated_again_under_a_later_run_is_undone_under_that_run():
    thread = Thread()
    thread.outcomes.freed.succeeded(message(4))
    handled = AlreadyHandled(Leaf(message(4).id, outcome=Outcome(1, 1, "done")))
    for offset in 4, 5:
        thread.outcomes.failed(message(offset, run=2), "aborted", handled, 0, 0)
    assert [(each.offset, each.run) for each in await thread.undoes()] == [(4, 1), (4, 2)]


async def test_a_success_that_was_read_just_before_it_was_undone_is_not_stated_again():
    outcomes, handled = Thread().outcomes, AlreadyHandled(Leaf(message(4).id, outcome=Outcome(1, 1, "done")))
    retry = message(4, run=2)
    outcomes.guard.keys[b"k"], outcomes.guard._verdicts[retry] = _GuardedKey(1), handled
    outcomes.overwritten(message(4), Overwritten())
    outcomes.failed(retry, "aborted", outcomes.guard.refusal(retry), 0, 0)
    assert outcomes.guard.keys == {}
    events = [json.loads(event) for _, event in outcomes._events]
    assert max((each["run"], each["attempt"], each["status"]) for each in events) == (2, 2, "error")


async def test_a_watched_calls_thread_is_told_of_while_postgresql_is_away(monkeypatch):
    async def record(database, receiver, deaths):
        if not deaths[0][1]:
            await asyncio.Event().wait()

    async def hangs(deliveries):
        raise Abandoned(LeftThread(lambda: None))

    monkeypatch.setattr(poison_messages, "record", record)
    watch = Watch(None, "r")
    watch.watched["data.c", 0, 3] = 0
    with pytest.raises(Abandoned):
        async with asyncio.timeout(60):
            await watch.call(hangs, [message(3)])
