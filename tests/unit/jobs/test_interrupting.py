"""Cancelling a plain handler in its thread."""

import asyncio
import logging
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.system import until

from anabranch.sdk.blocking import Blocking
from anabranch.sdk.handlers.hooks import Hook, wrap
from anabranch.sdk.interrupting import Interruptible


class Call:
    def __init__(self, work):
        self.running, self.ended = Interruptible(), None
        self.thread = threading.Thread(target=self._run, args=[work], daemon=True)
        self.thread.start()

    def _run(self, work):
        try:
            self.running.run(work)
            self.ended = "returned"
        except asyncio.CancelledError:
            self.ended = "cancelled"

    def is_in(self, function):
        frame = sys._current_frames().get(self.thread.ident)
        return frame and frame.f_code.co_name in function.split()


async def test_a_thread_begins_nothing_after_the_call_that_it_is_blocked_in_and_cleans_up():
    go_on, cleaned, steps = threading.Event(), threading.Event(), []

    def work():
        try:
            go_on.wait()
            steps.append("wrote")
        finally:
            steps.append("cleaning")
            cleaned.wait()
            steps.append("cleaned")

    call = Call(work)
    await until(lambda: call.is_in("wait"))
    call.running.interrupt()
    go_on.set()
    await until(lambda: steps)
    call.running.interrupt()
    cleaned.set()
    assert (await until(lambda: call.ended), steps) == ("cancelled", ["cleaning", "cleaned"])


def test_a_call_that_is_interrupted_before_it_begins_never_does():
    (running := Interruptible()).interrupt()
    with pytest.raises(asyncio.CancelledError):
        running.run(pytest.fail)


def test_an_interrupt_that_meets_the_end_of_a_call_never_reaches_the_threads_next_work():
    def call_and_go_on(running, length):
        try:
            running.run(lambda: [time.sleep(0) for _ in range(length)])
        except asyncio.CancelledError:
            return "cancelled"
        for _ in range(3):
            time.sleep(0)
        return "returned"

    with ThreadPoolExecutor(1) as thread:
        for number in range(2000):
            ended = thread.submit(call_and_go_on, running := Interruptible(), number % 3)
            for _ in range(number % 5):
                time.sleep(0)
            running.interrupt()
            assert ended.exception() is None


async def test_a_thread_that_is_interrupted_while_it_waits_to_log_lets_others_log_during_its_cleanup():
    def work():
        try:
            while True:
                logger.error("a line")
                time.sleep(0.01)
        finally:
            cleaning.set()
            cleaned.wait()

    cleaning, cleaned = threading.Event(), threading.Event()
    logger, handler = logging.getLogger("interrupted"), logging.Handler()
    handler.emit = lambda _: None
    logger.addHandler(handler)
    try:
        with handler.lock:
            call = Call(work)
            await until(lambda: call.is_in("acquire handle"))
            call.running.interrupt()
        await until(cleaning.is_set)
        assert handler.lock.acquire(blocking=False)
        handler.lock.release()
    finally:
        cleaned.set()
        logger.removeHandler(handler)


@pytest.mark.parametrize("what", ["hook", "block"])
async def test_what_the_loop_opens_for_a_thread_is_closed_though_the_thread_is_interrupted_meanwhile(what):
    loop, opening, go_on, closed = asyncio.get_running_loop(), [], asyncio.Event(), []

    async def around(_):
        opening.append(True)
        await go_on.wait()
        try:
            yield
        finally:
            closed.append(True)

    def block(_):
        with Blocking(hook.manager(None), loop):
            pass

    hook = Hook.of("around", around, 1)
    handler = wrap(lambda _: None, [hook], "receiver", "r") if what == "hook" else block
    call = Call(lambda: handler(None))
    await until(lambda: opening and call.is_in("wait"))
    call.running.interrupt()
    go_on.set()
    assert (await until(lambda: call.ended), closed) == ("cancelled", [True])
