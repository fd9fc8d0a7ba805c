"""Holds the keys of plain handlers whose threads run on after a timeout or an abort."""

import asyncio
from collections.abc import Callable
from typing import Any, Generic

from .key_scheduler import Item

_LOOK_SECONDS = 0.25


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
    ) -> None:
        self._next_steps, self._aborted, self._on_released = next_steps, aborted, on_released
        self._loop = thread.get_loop()
        self.over: asyncio.Future[None] = self._loop.create_future()
        self._timer = self._loop.call_later(max(seconds, 0), self._look)
        thread.add_done_callback(lambda _: self._release(list(next_steps)))

    def _look(self) -> None:
        self._timer = self._loop.call_later(_LOOK_SECONDS, self._look)
        if aborted := [task for task in self._next_steps if self._aborted is None or self._aborted(task)]:
            self._release(aborted)

    def _release(self, tasks: list[Item]) -> None:
        for task in tasks:
            self._next_steps.pop(task)()
        if not self._next_steps and not self.over.done():
            self._timer.cancel()
            self.over.set_result(None)
        self._on_released()
