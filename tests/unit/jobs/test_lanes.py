"""Whatever a handler raises, returns or leaves running, the executor goes on. There is no broker here."""

import asyncio
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from datetime import timedelta

import pytest
from support.system import until

from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.schemas.values.encoding import storable_result
from anabranch.sdk import PermanentError, Skip, Unavailable
from anabranch.sdk.background import Handle, watch_tasks
from anabranch.services.worker.clock import Clock
from anabranch.services.worker.execution import executor, hung_threads, log_capture, thread_pool
from anabranch.services.worker.execution.executor import Executor, Listener
from anabranch.services.worker.execution.failures import describe_failure
from anabranch.services.worker.execution.hung_threads import FreedKeys
from anabranch.services.worker.execution.key_scheduler import KeyedWork
from anabranch.services.worker.execution.thread_pool import SPARE_THREADS, Abandoned, Stopped, awaitable
from anabranch.services.worker.execution.throttle import Throttle


class Numbered(KeyedWork):
    def __init__(self, number, key, urgency=0):
        super().__init__(key, urgency)
        self.number = number


class Rig(Listener):
    def __init__(self, handler, freed=None, **policy):
        self.ended, self.aborted, policy = {}, set(), ReceiverSpec(channel="c", **{"backoff": 0} | policy)
        call = awaitable(handler, policy.concurrency)
        self.freed = freed or FreedKeys()
        self.executor = Executor(lambda tasks: call(tasks[0].number), self, policy, Clock(), Throttle())

    def submit(self, *keys, first=0):
        self.executor.submit([Numbered(number, key) for number, key in enumerate(keys, first)])

    async def run(self, *keys):
        self.submit(*keys)
        await until(lambda: len(self.ended) == len(keys))
        await self.executor.stop(1)
        return self.ended

    def unwanted(self, task):
        return Stopped("it was aborted") if task.number in self.aborted else None

    def succeeded(self, task, result, *_):
        self.ended[task.number] = "done", storable_result(result)

    def failed(self, task, status, error, *_):
        text = describe_failure(error).get("error")
        if status != "retry":
            self.ended[task.number] = status, task.attempt, text

    def overwritten(self, task, error):
        self.ended[task.number] = "overwritten", None


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit

    __repr__ = __bool__ = __eq__ = lambda *_: 1 / 0


class UnprintableRefusal(Unprintable, PermanentError):
    pass


UNREADABLE = "(its text cannot be read: `__str__` raised SystemExit)"


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (Unprintable, ("error", 3, f"Unprintable: {UNREADABLE}")),
        (UnprintableRefusal, ("error", 1, UNREADABLE)),
        (GeneratorExit, ("error", 3, "GeneratorExit")),
        (KeyboardInterrupt, ("error", 3, "KeyboardInterrupt")),
        (asyncio.CancelledError, ("error", 3, "CancelledError")),
        (lambda: ValueError("\ud800"), ("error", 3, "ValueError: \\ud800")),
        (lambda: ExceptionGroup("", [ExceptionGroup("", [PermanentError("no")])]), ("error", 1, "no")),
        (
            lambda: ExceptionGroup("", [KeyError(1), PermanentError("no")]),
            ("error", 1, "KeyError: 1; PermanentError: no"),
        ),
        (lambda: ExceptionGroup("", [Skip(), Skip()]), ("skipped", 1, None)),
        (lambda: BaseExceptionGroup("", [Skip(), SystemExit(2)]), ("error", 3, "SystemExit: 2")),
    ],
)
async def test_whatever_is_raised_fails_its_message_and_the_key_goes_on(make, expected, plain):
    def handler(number):
        if number == 0:
            raise make()

    async def async_handler(number):
        handler(number)

    assert await Rig(handler if plain else async_handler).run(b"k", b"k") == {0: expected, 1: ("done", None)}


@pytest.mark.parametrize(
    "given",
    ["0.01", timedelta(seconds=0.01), "soon", float("nan"), -1, object()],
    ids=lambda value: type(value).__name__,
)
async def test_any_retry_after_is_an_outage_like_another(given):
    class Busy(Unavailable):
        def __init__(self):
            self.retry_after = given

    errors = [Busy()]

    async def handler(_):
        if errors:
            raise errors.pop()

    assert await Rig(handler, max_attempts=1).run(b"k") == {0: ("done", None)}


def test_retry_after_may_be_a_header():
    given = "7", "Thu, 01 Jan 1970 00:00:00 GMT", "soon"
    assert [Unavailable(retry_after=each).retry_after for each in given] == [7, 0, None]


async def test_a_result_whose_serialisation_raises_is_described():
    class Hostile(dict):
        def items(self):
            raise KeyboardInterrupt

    async def handler(_):
        return [Hostile(a=object())]

    [(status, result)] = (await Rig(handler).run(b"k")).values()
    assert (status, list(result)) == ("done", ["omitted"])


async def test_a_handler_that_cancels_its_lane_harms_no_other_message(caplog):
    slots = []

    async def handler(number):
        slots.append(asyncio.current_task())
        if number == 0:
            slots[0].cancel()
        else:
            await asyncio.sleep(0)

    rig = Rig(handler, concurrency=1, max_attempts=1)
    rig.submit(b"k", b"k")
    await until(lambda: len(rig.ended) == 2)
    slots[1].cancel()  # It is asleep by now.
    rig.submit(b"k", first=2)
    await until(lambda: len(rig.ended) == 3)
    await rig.executor.stop(1)
    assert (list(rig.ended.values()), caplog.text.count("another takes over")) == ([("done", None)] * 3, 2)


@pytest.mark.parametrize("method", ["unwanted", "succeeded", "failed"])
async def test_a_fault_in_the_listener_is_logged_and_loses_no_key(method, caplog):
    async def handler(number):
        if method == "failed" and number == 0:
            raise PermanentError

    def fault(*_):
        delattr(rig, method)
        raise ZeroDivisionError

    rig = Rig(handler, concurrency=1)
    setattr(rig, method, fault)
    rig.submit(b"k", b"k")
    await until(lambda: 1 in rig.ended)
    await rig.executor.stop(1)
    assert (rig.ended[1], "ZeroDivisionError" in caplog.text) == (("done", None), True)


async def test_a_call_keeps_its_context_variables_and_shares_them_with_no_other():
    tenant = ContextVar("tenant")
    tenant.set("the app's own")

    async def handler(number):
        before = tenant.get()
        token = tenant.set(number)
        await asyncio.sleep(0)
        after = tenant.get()
        tenant.reset(token)
        tenant.set("left behind")
        return [before, after]

    assert await Rig(handler, concurrency=2).run(*[None] * 6) == {n: ("done", ["the app's own", n]) for n in range(6)}


async def test_a_held_retry_keeps_its_key_and_takes_no_lane():
    async def handler(_):
        pass

    rig, hold = Rig(handler, concurrency=1), asyncio.get_running_loop().create_future()
    retries = [Numbered(2, b"a", 1), Numbered(3, b"a", 9)]
    for each in retries:
        each.hold = hold
    rig.submit(b"a", b"b")
    rig.executor.submit(retries)
    await until(lambda: rig.ended)
    assert list(rig.ended) == [1]
    hold.set_result(None)
    await until(lambda: len(rig.ended) == 4)
    await rig.executor.stop(1)
    assert list(rig.ended) == [1, 2, 3, 0]


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


@pytest.mark.parametrize(("max_attempts", "aborted"), [(3, 0), (1, 1)])
async def test_a_hung_thread_holds_only_its_own_key_until_an_abort(release, max_attempts, aborted):
    calls = []

    def handler(number):
        calls.append(number)
        if number == 0:
            release.wait()

    rig = Rig(handler, concurrency=1, timeout=0.5, max_attempts=max_attempts)
    rig.submit(b"hung", b"hung", b"hung", *[b"other"] * 20)
    await until(lambda: 22 in rig.ended)
    assert calls == [0, *range(3, 23)]
    rig.aborted.add(aborted)
    await until(lambda: 2 in rig.ended)
    await rig.executor.stop(0)
    assert (rig.ended[aborted][0], calls.count(0), rig.ended[2]) == ("aborted", 1, ("done", None))


@pytest.mark.parametrize("is_running", [False, True])
async def test_a_thread_that_returns_after_its_key_was_freed_undoes_what_the_key_has_done(release, is_running):
    """A call that is under way then may have written before the thread did, so it is made again."""
    calls, go_on = [], threading.Event()

    def handler(number):
        calls.append(number)
        if number in (0, 4):
            (go_on if number else release).wait()

    rig = Rig(handler, timeout=0.5)
    rig.submit(b"a", b"a", b"a", b"other")
    await until(lambda: 0 in calls)
    rig.aborted.add(0)
    rig.executor.stop_unwanted()
    await until(lambda: 2 in rig.ended)
    rig.executor.policy = ReceiverSpec(channel="c", backoff=0)
    if is_running:
        rig.submit(b"a", first=4)
        await until(lambda: 4 in calls)
    release.set()
    await until(lambda: rig.ended[2][0] == "overwritten")
    go_on.set()
    rig.submit(b"a", first=5)
    await until(lambda: 5 in rig.ended)
    await rig.executor.stop(0)
    assert [rig.ended[number][0] for number in (0, 1, 3, 5)] == ["aborted", "overwritten", "done", "done"]
    assert (calls.count(4), rig.ended.get(4)) == ((2, ("done", None)) if is_running else (0, None))


@pytest.mark.parametrize("how", ["running", "past its timeout", "aborted"])
async def test_a_thread_that_outlasts_its_executor_undoes_what_the_next_one_has_done(release, how):
    calls, freed = [], FreedKeys()

    def handler(number):
        calls.append(number)
        if number == 0:
            release.wait()

    first = Rig(handler, freed, timeout=60 if how == "running" else 0.5, max_attempts=1)
    first.submit(b"a")
    await until(lambda: calls if how == "running" else first.ended)
    if how == "aborted":
        first.aborted.add(0)
        await until(lambda: freed.latest)
    await first.executor.stop(0)
    second = Rig(handler, freed)
    second.submit(b"a", first=1)
    assert await until(lambda: second.ended.get(1)) == ("done", None)
    assert first.executor._throttle.leftovers.count == (how != "running")
    release.set()
    await until(lambda: second.ended[1][0] == "overwritten")
    await second.executor.stop(0)
    assert freed.latest == {}


@pytest.mark.parametrize("how", ["running", "past its timeout", "aborted"])
async def test_a_thread_whose_key_was_freed_begins_no_further_write(release, how):
    """Another worker may have the key by now, and nothing there knows of the thread."""
    steps = []

    def handler(_):
        try:
            steps.append("began")
            release.wait()
            steps.append("wrote")
        finally:
            steps.append("ended")

    rig = Rig(handler, timeout=60 if how == "running" else 0.5, max_attempts=1)
    rig.submit(b"a")
    await until(lambda: steps and (how == "running" or rig.ended))
    if how == "aborted":
        rig.aborted.add(0)
    else:
        await rig.executor.stop(0)
    await until(lambda: rig.freed.latest)
    release.set()
    await until(lambda: not rig.freed.latest)
    await rig.executor.stop(0)
    assert steps == ["began", "ended"]


@pytest.mark.parametrize("how", ["stopped", "aborted"])
async def test_a_thread_that_ends_when_it_is_cancelled_undoes_nothing(release, monkeypatch, how):
    for module in hung_threads, executor:
        monkeypatch.setattr(module, "CLEANUP_SECONDS", 60)
    steps = []

    def handler(number):
        steps.append(number)
        try:
            while number == 0 and not release.is_set():
                time.sleep(0.05)
        finally:
            steps.append("ended")

    rig = first = Rig(handler, timeout=0.5, max_attempts=1)
    first.submit(b"a")
    await until(lambda: first.ended)
    if how == "aborted":
        first.aborted.add(0)
    else:
        await first.executor.stop(0)
        rig = Rig(handler, first.freed)
    rig.submit(b"a", first=1)
    await until(lambda: 1 in rig.ended)
    await rig.executor.stop(0)
    assert (steps, rig.ended[1]) == ([0, "ended", 1, "ended"], ("done", None))


@pytest.mark.parametrize("freed", [False, True])
@pytest.mark.parametrize("how", ["timeout", "wait_for", "plain", "plain and late"])
async def test_a_thread_that_a_failed_call_was_waiting_for_holds_its_key_and_is_cancelled(release, how, freed):
    watch_tasks(log_capture.threads_of_call)
    written, pool, begun = [], ThreadPoolExecutor(2), threading.Event()

    def write(number):
        try:
            if number == 0:
                begun.set()
                release.wait()
            written.append(number)
        finally:
            written.append("ended")

    async def waits(number):
        await asyncio.wait_for(asyncio.to_thread(write, number), 0.5 if how == "wait_for" else None)

    def polls(number):
        while how == "plain and late" and number == 0 and not rig.executor._hangs:
            time.sleep(0.01)
        future = pool.submit(write, number)
        while not future.done():
            time.sleep(0.01)

    rig = Rig(polls if "plain" in how else waits, timeout=1, max_attempts=1)
    rig.submit(b"a", b"a")
    await until(lambda: rig.executor._hangs and begun.is_set())
    if freed:
        rig.aborted.add(0)
        await until(lambda: 1 in rig.ended)
    release.set()
    await until(lambda: written.count("ended") == 2 and 1 in rig.ended and not rig.freed.latest)
    await rig.executor.stop(0)
    expected = ([1, "ended", "ended"], "overwritten") if freed else ([0, "ended", 1, "ended"], "done")
    assert (written, rig.ended[1][0]) == expected


async def test_a_pool_call_that_a_cancelled_calls_thread_starts_later_holds_its_key(release):
    watch_tasks(log_capture.threads_of_call)
    written, prepared, pool, is_given_up = [], [], ThreadPoolExecutor(2), threading.Event()

    def write(number):
        if number == 0:
            release.wait()
        written.append(number)

    def prepare(number):
        is_given_up.wait()
        prepared.append(pool.submit(write, number))
        return prepared[-1]

    async def handler(number):
        await asyncio.wrap_future(await asyncio.to_thread(prepare, number))

    (rig := Rig(handler, timeout=0.5, max_attempts=1)).submit(b"a", b"a")
    await until(lambda: rig.executor._hangs)
    is_given_up.set()
    await until(lambda: prepared)
    await asyncio.sleep(0.2)  # Long enough for the next message to pass, if it could.
    release.set()
    await until(lambda: 1 in rig.ended)
    await rig.executor.stop(0)
    assert (written, rig.ended[1][0]) == ([0, 1], "done")


async def test_a_task_that_a_cancelled_call_happened_to_start_keeps_its_own_threads(release):
    watch_tasks(log_capture.threads_of_call)
    shared, begun = [], threading.Event()

    async def handler(_):
        shared.append(asyncio.create_task(asyncio.to_thread(lambda: (begun.set(), release.wait(), "written")[-1])))
        await asyncio.Event().wait()

    (rig := Rig(handler)).submit(b"a")
    await until(begun.is_set)
    await rig.executor.stop(0)
    assert rig.freed.latest
    release.set()
    assert await shared[0] == "written"


async def test_a_thread_that_a_shared_task_starts_later_for_another_message_holds_no_key(release):
    watch_tasks(log_capture.threads_of_call)
    shared, messages, begun, own_returns = [], asyncio.Queue(), threading.Event(), threading.Event()

    class Another(Handle):
        def _own_tasks(self):
            return set()

    async def writer():
        await asyncio.to_thread(lambda _: (begun.set(), release.wait()), await messages.get())

    async def handler(number):
        if number == 0:
            shared.append(asyncio.create_task(writer()))
            await asyncio.wait_for(asyncio.to_thread(own_returns.wait), 0.25)

    (rig := Rig(handler, max_attempts=1)).submit(b"a", b"a")
    await until(lambda: rig.executor._hangs)
    messages.put_nowait(Another())
    await until(begun.is_set)
    own_returns.set()
    await until(lambda: 1 in rig.ended)
    await rig.executor.stop(0)
    release.set()
    await shared[0]
    assert rig.ended[1] == ("done", None)


async def test_the_results_of_a_handlers_threads_are_freed_without_the_collector():
    watch_tasks(log_capture.threads_of_call)
    alive = weakref.WeakSet()

    async def handler(_):
        alive.add(await asyncio.to_thread(threading.Event))

    gc.disable()
    try:
        await Rig(handler, concurrency=1).run(*[None] * 50)
        assert len(alive) < 10
    finally:
        gc.enable()


async def test_an_aborted_thread_that_is_within_its_timeout_keeps_its_key(release):
    calls = []

    def handler(number):
        calls.append(number)
        if number == 0:
            release.wait()

    rig = Rig(handler, concurrency=1)
    rig.submit(b"a", b"a")
    await until(lambda: calls)
    rig.aborted.add(0)
    rig.executor.stop_unwanted()
    await until(lambda: rig.ended)
    rig.submit(b"b", first=2)
    await until(lambda: 2 in rig.ended)
    assert calls == [0, 2]
    release.set()
    await until(lambda: 1 in rig.ended)
    await rig.executor.stop(0)


async def test_a_receiver_whose_spare_threads_hang_starts_no_more_and_says_so(release):
    def handler(_):
        release.wait()
        raise PermanentError

    rig = Rig(handler, concurrency=SPARE_THREADS, timeout=0.2, max_attempts=1)
    rig.submit(*[None] * SPARE_THREADS)
    assert await until(lambda: thread_pool.used_up(0)) == ["32 of a receiver"]
    waiting = Numbered(99, None)
    rig.executor.submit([waiting])
    for _ in range(10):
        await asyncio.sleep(0)
    assert waiting.attempt == 0
    release.set()
    await until(lambda: 99 in rig.ended)
    await rig.executor.stop(0)
    assert thread_pool.used_up(0) == []


async def test_a_call_that_is_given_up_while_it_waits_for_a_thread_never_begins(release):
    calls = []

    def handler(number):
        calls.append(number)
        release.wait()

    async def queued():
        try:
            await call(1)
        except Abandoned as abandoned:
            return abandoned.thread

    call = awaitable(handler, 1)
    first, second = asyncio.create_task(call(0)), asyncio.create_task(queued())
    await until(lambda: calls)
    second.cancel()
    thread = await second
    release.set()
    await asyncio.gather(first, thread)
    assert calls == [0]
