"""Keeps a plain handler's thread that runs on after a timeout or an abort from writing unseen over later work."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any, Generic

from .key_scheduler import Item

_LOOK_SECONDS = 0.25


class Overwritten(Exception):
    def __init__(self) -> None:
        super().__init__(
            "an earlier call for the same key or message hung until after this one had begun, and may have written "
            "over it"
        )


class FreedKeys(Generic[Item]):
    """Remembers what has succeeded beside each thread whose key an abort has freed.

    When the thread returns, `on_returned` gets a test for the tasks that it may have written over, and the last of
    its key to succeed meanwhile.
    """

    def __init__(self, on_returned: Callable[[Callable[[Item], bool], Item | None], None]) -> None:
        self._on_returned = on_returned
        self.latest: dict[Hashable, dict[asyncio.Future[Any], Item | None]] = {}
        """By line, and then by thread."""

    def add(self, thread: asyncio.Future[Any], task: Item) -> None:
        line, payload = task.key or task.line, task.payload

        def is_at_risk(other: Item) -> bool:
            return (other.key or other.line) == line and other.payload != payload

        def returned(_: object) -> None:
            last = self.latest[line].pop(thread)
            if not self.latest[line]:
                del self.latest[line]
            self._on_returned(is_at_risk, last)

        self.latest.setdefault(line, {})[thread] = None
        thread.add_done_callback(returned)

    def succeeded(self, task: Item) -> None:
        if threads := self.latest.get(task.key or task.line):
            threads.update(dict.fromkeys(threads, task))


class Hang(Generic[Item]):
    """A key must not go on beside its thread, so each task's next step waits until the thread returns.

    Once the call is past its timeout, which it is in `seconds`, a task that is `aborted` waits no longer.
    Without `aborted`, all of them are.
    """

    def __init__(
        self,
        thread: asyncio.Future[Any],
        next_steps: dict[Item, Callable[[], None]],
        seconds: float,
        aborted: Callable[[Item], bool] | None,
        on_released: Callable[[], None],
        freed: FreedKeys[Item],
    ) -> None:
        self._thread, self._freed = thread, freed
        self._next_steps, self._aborted, self._on_released = next_steps, aborted, on_released
        self._loop = thread.get_loop()
        self.over: asyncio.Future[None] = self._loop.create_future()
        self._timer = self._loop.call_later(max(seconds, 0), self._look)
        thread.add_done_callback(lambda _: self._release(list(next_steps)))

    def _look(self) -> None:
        self._timer = self._loop.call_later(_LOOK_SECONDS, self._look)
        if aborted := [task for task in self._next_steps if self._aborted is None or self._aborted(task)]:
            for task in aborted:
                self._freed.add(self._thread, task)
            self._release(aborted)

    def _release(self, tasks: list[Item]) -> None:
        for task in tasks:
            self._next_steps.pop(task)()
        if not self._next_steps and not self.over.done():
            self._timer.cancel()
            self.over.set_result(None)
        self._on_released()
