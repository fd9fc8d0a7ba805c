"""Makes any handler awaitable."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any

from ....sdk.handlers.signatures import Handler, is_async
from ....sdk.handlers.unfinished import finish
from ....sdk.interrupting import Interruptible

SPARE_THREADS = 32
"""So many hung threads are replaced, or as many as a receiver's `concurrency` if that is more."""
_USED_UP_SECONDS = 5


class Stopped(Exception):
    """The work was stopped from outside. The text says why."""


class LeftThread(asyncio.Future[None]):
    """What runs on after a call has ended or was given up. It is done when that has returned."""

    def __init__(self, interrupt: Callable[[], None], grace: float = 0) -> None:
        super().__init__()
        self.interrupt, self._grace = interrupt, grace

    def if_hung(self, then: Callable[[], None]) -> None:
        """For the seconds of its `grace` it may be waiting for asyncio tasks alone, which use up no thread."""
        if self._grace:
            self.get_loop().call_later(self._grace, lambda: self.done() or then())
        else:
            then()


class Abandoned(asyncio.CancelledError):
    """A plain handler was cancelled. Its thread runs on until it returns or is interrupted."""

    def __init__(self, thread: LeftThread) -> None:
        self.thread = thread


class Leftovers:
    """The threads that run on after their calls were given up. At `limit` of them, their owner starts no more."""

    def __init__(self, owner: str, limit: int, on_ended: Callable[[], None] = lambda: None) -> None:
        self.owner, self.limit, self.count, self._on_ended = owner, limit, 0, on_ended

    @property
    def full(self) -> bool:
        return self.count >= self.limit

    def add(self, thread: asyncio.Future[Any]) -> None:
        """`thread` is done when the thread's call has returned."""
        self.count += 1
        thread.add_done_callback(self._ended)
        if self.full:
            _full_since.setdefault(self, monotonic())

    def _ended(self, _: object) -> None:
        self.count -= 1
        if not self.full:
            _full_since.pop(self, None)
        self._on_ended()


_full_since: dict[Leftovers, float] = {}


def used_up(seconds: float = _USED_UP_SECONDS) -> list[str]:
    """What has had no thread to work with for so long, which only a restart may mend. Any thread may ask."""
    limit = monotonic() - seconds
    return [f"{each.count} of {each.owner}" for each, since in _full_since.copy().items() if since <= limit]


def awaitable(handler: Handler, threads: int) -> Callable[..., Awaitable[Any]]:
    """A plain handler runs in one of so many threads, not counting those that hang. Cancelling it raises Abandoned."""
    if is_async(handler):
        return handler
    pool = _Pool(threads)

    async def run(*arguments: Any, **options: Any) -> Any:
        call = pool.start(partial(contextvars.copy_context().run, handler, *arguments, **options))
        try:
            await call.ended
        except asyncio.CancelledError:
            raise Abandoned(pool.abandon(call)) from None
        if call.error is not None:
            raise call.error
        # An async function behind a plain decorator has done nothing yet.
        return None if call.result is None else await finish(call.result)

    return run


@dataclass(slots=True)
class _Call:
    work: Callable[[], Any]
    ended: asyncio.Future[None]
    running: Interruptible
    over: bool = False
    abandoned: bool = False
    result: Any = None
    error: BaseException | None = None
    """Kept apart from the future, which cannot carry them all: StopIteration would hang it."""


class _Pool:
    """Calls that end together wake the loop once. With `concurrent.futures`, quick handlers run half as fast."""

    def __init__(self, most: int) -> None:
        self._most, self._threads, self._unfinished = most, 0, 0
        self._waiting, self._ended = SimpleQueue[_Call](), deque[_Call]()
        self._collecting = False

    def start(self, work: Callable[[], Any]) -> _Call:
        if self._threads < min(self._unfinished + 1, self._most):
            Thread(target=self._serve, name=f"handler_{self._threads}", daemon=True).start()
            self._threads += 1
        self._unfinished += 1
        self._waiting.put(call := _Call(work, asyncio.get_running_loop().create_future(), Interruptible()))
        return call

    def abandon(self, call: _Call) -> LeftThread:
        """If the call has not begun it never will. If it has, another thread may take its place."""
        call.ended = thread = LeftThread(call.running.interrupt)
        if call.over:
            thread.set_result(None)
        else:
            call.abandoned = True
            self._most += 1
        return thread

    def _serve(self) -> None:
        while True:
            self._run(self._waiting.get())

    def _run(self, call: _Call) -> None:
        try:
            call.result = None if call.abandoned else call.running.run(call.work)
        except BaseException as error:
            call.error = error
        self._ended.append(call)
        if not self._collecting:
            self._collecting = True
            with suppress(RuntimeError):  # The loop has closed.
                call.ended.get_loop().call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        self._collecting = False
        while self._ended:
            call = self._ended.popleft()
            self._unfinished, call.over = self._unfinished - 1, True
            self._most -= call.abandoned
            if not call.ended.done():
                call.ended.set_result(None)
