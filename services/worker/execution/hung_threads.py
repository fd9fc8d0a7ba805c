"""Keeps a handler's thread that runs on after a failure or an abort from writing unseen over later work."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic

from ....sdk.background import ThreadWork
from .key_scheduler import Item
from .left_tasks import LeftTasks
from .log_capture import Capture
from .thread_pool import LeftThread

CLEANUP_SECONDS = 1
"""A cancelled handler has so long to end before its key goes on without it."""
_LOOK_SECONDS = 0.25
REMEMBERED = 100
"""For each thread and key, since a thread may never return."""


class Overwritten(Exception):
    def __init__(self) -> None:
        super().__init__(
            "an earlier call for the same key or message hung until after this one had begun, and may have written "
            "over it"
        )


class FreedKeys(Generic[Item]):
    """Remembers what has succeeded beside each thread whose key an abort or its executor's end has freed.

    The thread is interrupted, but the call that it is blocked in may still take effect.
    """

    on_returned: Callable[[Callable[[Item], bool], Iterable[Item]], None]
    """It gets a test for the tasks that a thread may have written over, and those of its key that have succeeded."""

    def __init__(self) -> None:
        self.latest: dict[Hashable, dict[LeftThread, deque[Item]]] = {}
        """By line, and then by thread."""
        self.on_late: Callable[[Item, float], None] = lambda _task, _seconds: None
        """It gets a task whose thread was so many seconds in returning. Another worker may have had its key."""

    def add(self, thread: LeftThread, task: Item, waits: float = CLEANUP_SECONDS) -> None:
        """The key goes on after `waits` seconds."""
        thread.interrupt()
        line, work, freed = task.line, task.work, thread.get_loop().time()

        def is_at_risk(other: Item) -> bool:
            return other.line == line and other.work != work and not other.precedes(task)

        def returned(_: object) -> None:
            succeeded = self.latest[line].pop(thread)
            if not self.latest[line]:
                del self.latest[line]
            self.on_returned(is_at_risk, succeeded)
            if (seconds := thread.get_loop().time() - freed) >= waits:
                self.on_late(task, seconds)

        self.latest.setdefault(line, {})[thread] = deque(maxlen=REMEMBERED)
        thread.add_done_callback(returned)

    @property
    def threads(self) -> set[LeftThread]:
        return {thread for threads in self.latest.values() for thread in threads}

    def succeeded(self, task: Item) -> None:
        for beside in self.latest.get(task.line, {}).values():
            beside.append(task)

    def restated(self, task: Item) -> None:
        """It did not run, but its report has taken the place of the one of the task that it repeats."""
        for beside in self.latest.get(task.line, {}).values():
            if any(each.work == task.work for each in beside):
                beside.append(task)


class Hang(Generic[Item]):
    """A key must not go on beside its thread, so each task's next step waits until the thread returns.

    Once the call is past its timeout, which it is in `seconds`, a task that is `aborted` interrupts the thread, and
    waits only for its cleanup. Without `aborted`, all of them are.
    """

    def __init__(
        self,
        thread: LeftThread,
        next_steps: dict[Item, Callable[[], None]],
        seconds: float,
        aborted: Callable[[Item], bool] | None,
        on_released: Callable[[], None],
        freed: FreedKeys[Item],
    ) -> None:
        self._thread, self._freed = thread, freed
        self._next_steps, self._aborted, self._on_released = next_steps, aborted, on_released
        self._loop, self._is_interrupted = thread.get_loop(), False
        self.over: asyncio.Future[None] = self._loop.create_future()
        self._timer = self._loop.call_later(max(seconds, 0), self._look)
        thread.add_done_callback(lambda _: self._release(list(next_steps)))

    def give_up(self) -> None:
        """Its executor has stopped, so the next one may run these keys."""
        self._free(list(self._next_steps), CLEANUP_SECONDS)

    def _look(self) -> None:
        aborted = [task for task in self._next_steps if self._aborted is None or self._aborted(task)]
        if aborted and not self._is_interrupted:
            self._thread.interrupt()
            self._is_interrupted, self._timer = True, self._loop.call_later(CLEANUP_SECONDS, self._look)
            return
        self._timer = self._loop.call_later(_LOOK_SECONDS, self._look)
        if aborted:
            self._free(aborted, 0)

    def _free(self, tasks: list[Item], waits: float) -> None:
        for task in tasks:
            self._freed.add(self._thread, task, waits)
        self._release(tasks)

    def _release(self, tasks: list[Item]) -> None:
        for task in tasks:
            self._next_steps.pop(task)()
        if not self._next_steps and not self.over.done():
            self._timer.cancel()
            self.over.set_result(None)
        self._on_released()


def left_running(capture: Capture, own: LeftThread | None = None, *, cancelled: bool = False) -> LeftThread | None:
    """What of a call runs on, if anything. `own` is the thread of a plain handler that was given up."""
    if own is None and not capture.work:
        return None

    def threads() -> list[ThreadWork]:
        return [each for each in list(capture.work or ()) if isinstance(each, ThreadWork)]

    def running_tasks() -> list[asyncio.Task[Any]]:
        return [each for each in list(capture.work or ()) if not isinstance(each, ThreadWork) and not each.done()]

    def adopt_abandoned() -> None:
        at_its_end.update(each for each in threads() if each.awaitable and each.awaitable.cancelled())

    at_its_end, loop_thread = set(threads()), threading.get_ident()
    tasks = LeftTasks(running_tasks, adopt_abandoned) if running_tasks() else None

    def holds_key(work: ThreadWork) -> bool:
        """A cancelled call may have been about to wait for any of its threads, or for what those start.

        What the loop starts later comes from a task that has outlived the call, and may serve all calls.
        """
        is_of_call = work in at_its_end or work.started_by != loop_thread
        return own is not None or (is_of_call and (cancelled or work.was_to_be_waited_for))

    def started() -> list[ThreadWork]:
        return [each for each in threads() if holds_key(each) and not each.ended.done()]

    def interrupt() -> None:
        if own:
            own.interrupt()
        if tasks:
            tasks.give_up()
        for each in started():
            if own or each.was_to_be_waited_for:  # Another may be that of a task which serves all calls.
                each.running.interrupt()

    def look(_: object = None) -> None:
        if own and not own.done():
            own.add_done_callback(look)
        elif tasks and not tasks.ended.done():
            tasks.ended.add_done_callback(look)
        elif running := started():
            asyncio.wrap_future(running[0].ended).add_done_callback(look)
        else:
            left.set_result(None)

    left = LeftThread(interrupt, tasks.seconds if tasks and not (own or started()) else 0)
    look()
    return None if left.done() else left
