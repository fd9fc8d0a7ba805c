"""A thread that hangs, or that a handler leaves running, keeps its key in order. There is no broker here."""

import asyncio
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.lanes import Numbered, Rig
from support.system import until

from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.sdk import PermanentError
from anabranch.sdk.background import Handle, watch_tasks
from anabranch.sdk.handlers import unfinished
from anabranch.services.worker.execution import executor, hung_threads, log_capture, thread_pool
from anabranch.services.worker.execution.hung_threads import FreedKeys
from anabranch.services.worker.execution.thread_pool import SPARE_THREADS, Abandoned, awaitable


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
    watch_tasks(log_capture.work_of_call)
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
    watch_tasks(log_capture.work_of_call)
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
    watch_tasks(log_capture.work_of_call)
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


async def test_a_thread_that_a_shared_task_starts_later_for_another_message_holds_no_key(release, monkeypatch):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0.5)
    watch_tasks(log_capture.work_of_call)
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
    watch_tasks(log_capture.work_of_call)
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
