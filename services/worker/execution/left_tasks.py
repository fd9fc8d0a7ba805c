"""Keeps the asyncio tasks that a failed call has left from writing after later work of its key."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from ....sdk.background import was_left_by_gather
from ....sdk.handlers import unfinished

log = logging.getLogger("anabranch")

_CLEANUP_SECONDS = 0.5
"""Less than a key waits for a cancelled call, so that a task which never ends does not count as a hung thread."""


class LeftTasks:
    """The wait for them is bounded, and they are not cancelled, since one may be a connection pool's and never end.

    Those of a `gather` that has failed are known to be the call's own, and are cancelled when the wait ends.
    """

    def __init__(self, find: Callable[[], list[asyncio.Task[Any]]], on_cancelled: Callable[[], None]) -> None:
        """`find` gives those that are running now. `on_cancelled` is called when any may have been cancelled."""
        loop = asyncio.get_running_loop()
        self._find, self._on_cancelled, self._is_given_up = find, on_cancelled, False
        self._awaited: set[asyncio.Task[Any]] = set()
        self.ended: asyncio.Future[None] = loop.create_future()
        self.seconds = unfinished.GRACE_SECONDS + 2 * _CLEANUP_SECONDS
        """It has ended by then."""
        self._timer = loop.call_later(unfinished.GRACE_SECONDS, self.give_up)
        self._look()

    def give_up(self) -> None:
        """From now on it waits only for the cleanup of those that are cancelled."""
        if self._is_given_up or self.ended.done():
            return
        self._is_given_up = True
        self._timer.cancel()
        self._timer = self.ended.get_loop().call_later(_CLEANUP_SECONDS, self._end)
        unfinished.cancel_tasks(filter(was_left_by_gather, self._find()))
        self._on_cancelled()
        if not any(task.cancelling() for task in self._find()):
            self._end()

    def _look(self) -> None:
        """Those that have ended may have started others."""
        self._awaited = set(self._find())
        for task in self._awaited:
            task.add_done_callback(self._forget)
        if not self._awaited:
            self._end()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._awaited.discard(task)
        if not self._awaited and not self.ended.done():
            self._look()

    def _end(self) -> None:
        self._timer.cancel()
        unfinished.cancel_again(self._find())
        self._on_cancelled()
        self.ended.set_result(None)
        for task in self._find():
            task.remove_done_callback(self._forget)
            log.warning(
                "a failed handler's task `%s` has not ended, and no longer holds its key", unfinished.name_of(task)
            )
