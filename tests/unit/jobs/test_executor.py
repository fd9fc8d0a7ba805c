"""The executor and the window of uncommitted records, with no broker."""

import asyncio
import random
from collections import defaultdict
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.system import until

from anabranch.schemas.backoff import backoff
from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.services.worker.clock import Clock
from anabranch.services.worker.execution.executor import Executor, Listener
from anabranch.services.worker.execution.key_scheduler import KeyedWork
from anabranch.services.worker.execution.thread_pool import Stopped
from anabranch.services.worker.execution.throttle import Throttle
from anabranch.streams.consuming.offset_window import Window


class Numbered(KeyedWork):
    def __init__(self, number, key, urgency=0):
        super().__init__(key, urgency)
        self.number = number


class Recorder(Listener):
    def __init__(self):
        self.ended = []

    def succeeded(self, task, result, started, ended):
        self.ended.append(task.number)

    def failed(self, task, status, error, started, ended):
        if status != "retry":
            self.ended.append(task.number)


def executor_for(handler, **policy):
    recorder = Recorder()
    return Executor(
        lambda tasks: handler(*tasks), recorder, ReceiverSpec(channel="c", **policy), Clock(), Throttle()
    ), recorder.ended


async def test_keys_keep_their_order_through_retries_within_the_concurrency():
    chance, running, seen, most = random.Random(1), set(), defaultdict(list), 0

    async def handler(task):
        nonlocal most
        key = task.key or task.number
        seen[key].append((task.number, key in running))
        running.add(key)
        most = max(most, len(running))
        await asyncio.sleep(chance.choice([0, 0.001]))
        running.discard(key)
        if chance.random() < 0.3:
            raise ValueError

    executor, ended = executor_for(handler, concurrency=8, backoff=0.001)
    tasks = [Numbered(n, chance.choice([None, *(b"%d" % key for key in range(20))])) for n in range(2000)]
    for first in range(0, 2000, 100):
        executor.submit(tasks[first : first + 100])
        await asyncio.sleep(0)
    await until(lambda: len(ended) == 2000)
    await executor.stop(1)
    assert (sorted(ended), most) == (list(range(2000)), 8)
    assert all(calls == sorted(calls) and not any(overlap for _, overlap in calls) for calls in seen.values())


class Announcer(Recorder):
    def __init__(self):
        super().__init__()
        self.announced, self.aborted, self.called = [], set(), []
        self.sent = asyncio.get_running_loop().create_future()

    def announce(self, tasks, now):
        new = [task.number for task in tasks if task.number not in self.announced]
        self.announced += new
        return self.sent if new else None

    def unwanted(self, task):
        return Stopped("aborted") if task.number in self.aborted else None

    async def call(self, tasks):
        self.called += [task.number for task in tasks]


async def test_a_call_waits_in_its_slot_for_its_announcement_and_that_uses_none_of_its_timeout():
    listener, clock = Announcer(), SimpleNamespace(now=lambda: now)
    now, tasks = 0, [Numbered(number, None, 1) for number in range(5)]
    executor = Executor(listener.call, listener, ReceiverSpec(channel="c", concurrency=3), clock, Throttle())
    executor.submit(tasks)
    await until(lambda: len(listener.announced) == 3)
    now = 10**12
    executor._tick()
    assert (listener.announced, listener.called) == ([0, 1, 2], [])
    listener.sent.set_result(None)
    await until(lambda: len(listener.ended) == 5)
    await executor.stop(1)
    assert (sorted(listener.called), {task.attempt for task in tasks}) == ([0, 1, 2, 3, 4], {1})


@pytest.mark.parametrize("meanwhile", ["aborted", "stopped", "frozen", "paused"])
async def test_an_announced_call_is_not_made_if_it_may_no_longer_start(meanwhile):
    listener, throttle, task, now = Announcer(), Throttle(), Numbered(0, b"a", 1), 0
    throttle.confirm_ownership(10 if meanwhile == "frozen" else 10**9)
    executor = Executor(listener.call, listener, ReceiverSpec(channel="c"), SimpleNamespace(now=lambda: now), throttle)
    executor.submit([task])
    await until(lambda: listener.announced)
    if meanwhile != "stopped":
        listener.sent.set_result(None)
        listener.aborted = {0} if meanwhile == "aborted" else set()
        now = {"aborted": 0, "frozen": 11, "paused": 10**7}[meanwhile]
        throttle.set(paused=meanwhile == "paused", rate=None)
        await until(lambda: listener.ended or task.attempt == 0)
    await executor.stop(3600)
    assert (listener.called, task.attempt) == ([], 1 if meanwhile == "aborted" else 0)


async def test_retries_keep_their_order_behind_a_message_that_went_back_in_line():
    listener, now = Announcer(), 0
    listener.call = lambda tasks, call=listener.call: asyncio.gather(*(call([task]) for task in tasks))
    clock = SimpleNamespace(now=lambda: now)
    executor = Executor(listener.call, listener, ReceiverSpec(channel="c"), clock, throttle := Throttle(), 10)
    executor.submit([ordinary := Numbered(0, b"a")])
    await until(lambda: listener.announced)
    executor.submit([Numbered(1, b"a", 1)])
    now = 10**7
    throttle.set(paused=True, rate=None)
    listener.sent.set_result(None)
    await until(lambda: ordinary.attempt == 0)
    executor.submit([Numbered(2, b"a", 1)])
    throttle.set(paused=False, rate=None)
    await until(lambda: len(listener.ended) == 3)
    await executor.stop(1)
    assert listener.called == [0, 1, 2]


async def test_a_key_in_backoff_holds_no_lane():
    async def handler(task):
        if task.number == 0:
            raise ValueError

    executor, ended = executor_for(handler, concurrency=1, backoff=300)
    executor.submit([Numbered(0, b"a"), Numbered(1, b"a"), Numbered(2, b"b")])
    await until(lambda: ended)
    await executor.stop(1)
    assert ended == [2]


def test_backoff_doubles_up_to_its_ceiling_with_jitter():
    for failures, longest in (1, 1), (2, 2), (3, 4), (1000, 300):
        pauses = {backoff(1, failures) for _ in range(20)}
        assert (len(pauses) > 1, longest / 2 <= min(pauses), max(pauses) <= longest) == (True, True, True)


async def test_messages_without_a_key_do_not_wait_for_each_other():
    async def handler(task):
        if task.number == 0:
            await until(lambda: ended)

    executor, ended = executor_for(handler)
    executor.submit([Numbered(0, None), Numbered(1, None)])
    await until(lambda: len(ended) == 2)
    await executor.stop(1)
    assert ended == [1, 0]


async def test_retries_go_ahead_of_the_backlog_and_of_their_keys_the_higher_priority_first():
    async def handler(task):
        pass

    executor, ended = executor_for(handler, concurrency=1)
    executor.submit([Numbered(0, b"a"), Numbered(1, b"b"), Numbered(2, b"b")])
    executor.submit([Numbered(3, b"b", 1), Numbered(4, b"b", 1), Numbered(5, None, 9)])
    await until(lambda: len(ended) == 6)
    await executor.stop(1)
    assert ended == [5, 3, 4, 0, 1, 2]


@given(st.sets(st.integers(0, 200), min_size=1), st.data())
def test_each_owner_of_a_partition_gets_exactly_the_records_that_are_not_settled(offsets, data):
    checkpoint, unsettled = (0, ""), set(offsets)
    for _ in range(4):
        window = Window(("topic", 0), *checkpoint, topic_id="")
        ahead = sorted(offset for offset in offsets if offset >= checkpoint[0])
        read = ahead[: data.draw(st.integers(0, len(ahead)))]
        given_out = [offset for offset in read if window.add(offset, 10)]
        assert given_out == [offset for offset in read if offset in unsettled]
        for offset in given_out:
            if data.draw(st.booleans()):
                window.settle([offset])
                unsettled.remove(offset)
        checkpoint = window.checkpoint()
        assert all(offset >= checkpoint[0] for offset in unsettled)


async def test_no_handler_starts_while_its_partition_may_be_another_workers():
    throttle, recorder, clock, attempts = Throttle(), Recorder(), Clock(), []

    async def handler(tasks):
        attempts.append(tasks[0].attempt)
        if tasks[0].number == 1:
            throttle.confirm_ownership(clock.now() - 1)  # As if the process had stood still in this handler.

    executor = Executor(handler, recorder, ReceiverSpec(channel="c"), clock, throttle)
    executor.submit([Numbered(number, b"key") for number in range(4)])
    await until(lambda: throttle.watching or len(recorder.ended) == 4)
    assert recorder.ended == [0, 1]
    throttle.confirm_ownership(2**62)
    await until(lambda: recorder.ended == [0, 1, 2, 3])
    assert attempts == [1] * 4
    await executor.stop(0)


async def test_each_task_of_a_stopped_batch_ends_with_its_own_reason():
    reasons, ended, begun = {}, {}, asyncio.Event()

    class Reasons(Listener):
        def unwanted(self, task):
            return reasons.get(task)

        def failed(self, task, status, error, *_):
            ended[task] = status, error

    async def handle(tasks):
        begun.set()
        await asyncio.Event().wait()

    executor, tasks = (
        Executor(handle, Reasons(), ReceiverSpec(channel="c"), Clock(), Throttle(), 2),
        [KeyedWork(None), KeyedWork(None)],
    )
    executor.submit(tasks)
    await begun.wait()
    reasons |= {task: Stopped(why) for task, why in zip(tasks, ["aborted", "revoked"], strict=True)}
    executor.stop_unwanted()
    await until(lambda: len(ended) == 2)
    await executor.stop(0)
    assert ended == {task: ("aborted", reason) for task, reason in reasons.items()}
