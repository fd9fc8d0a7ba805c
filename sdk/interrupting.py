"""Cancels a handler's code in its thread, so that it does not write on once other work may have its key."""

import asyncio
import ctypes
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import Lock, get_ident
from typing import Any

_LOCKING = {"acquire", "release", "_acquireLock", "_releaseLock", "__enter__", "__exit__", "_acquire_restore"}
_AGAIN_SECONDS = 0.001


class Interruptible:
    """The exception comes as KeyboardInterrupt would, almost anywhere, and so it is a last resort.

    Python raises it when a call begins or returns, so one that blocks in C first runs to its end.
    """

    __slots__ = "_raising", "_thread"

    def __init__(self) -> None:
        self._thread: int | None = None
        self._raising: Lock | None = None

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Raises CancelledError if it is interrupted, or was before. That never lands outside this call."""
        try:
            return self._run(work, arguments)
        finally:
            if self._raising:
                _release_logging_locks()

    def interrupt(self) -> None:
        """Only the first call counts, so that the handler's own cleanup is left alone. Call it on an event loop."""
        if self._raising is None:
            self._raising = Lock()
            self._raise(self._raising)

    def _raise(self, raising: Lock) -> None:
        with raising:
            if (thread := self._thread) is None:
                return
            arguments = ctypes.c_ulong(thread), ctypes.py_object(asyncio.CancelledError)
            if _is_at_a_lock(thread):
                asyncio.get_running_loop().call_later(_AGAIN_SECONDS, self._raise, raising)
            else:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(*arguments)

    def _run(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        try:
            self._thread = get_ident()
            if self._raising:
                raise asyncio.CancelledError
            return work(*arguments)
        finally:
            self._thread = None
            if self._raising:
                self._raising.acquire()  # An exception that is on its way lands here at the latest.
                self._raising.release()


def _is_at_a_lock(thread: int) -> bool:
    """An exception there would leave a logger's, a queue's or a condition's lock taken for ever."""
    frame = sys._current_frames().get(thread)  # pyright: ignore[reportPrivateUsage]
    return bool(
        frame and frame.f_code.co_name in _LOCKING and frame.f_globals.get("__name__") in ("logging", "threading")
    )


def _release_logging_locks() -> None:
    """The thread may reach a lock just after `_is_at_a_lock` has looked, and the worker itself needs these."""
    for logger in logging.root, *list(logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            with suppress(RuntimeError):  # This thread does not hold it.
                handler.release()
