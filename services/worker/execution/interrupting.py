"""Cancels a plain handler in its thread, so that it begins no further write once other work may have its key."""

import asyncio
import ctypes
import logging
from collections.abc import Callable
from contextlib import suppress
from threading import Lock, get_ident
from typing import Any


class Interruptible:
    """The exception is raised at the thread's next line of Python, so a call that blocks in C first runs to its end.

    It may land anywhere, as KeyboardInterrupt does, and so it is a last resort.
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
        """Only the first call counts, so that the handler's own cleanup is left alone."""
        if self._raising is None:
            self._raising = Lock()
            with self._raising:
                if (thread := self._thread) is not None:
                    error = ctypes.py_object(asyncio.CancelledError)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)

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


def _release_logging_locks() -> None:
    """Before Python 3.13, a thread that is interrupted while it waits to log keeps the lock, and nobody logs again."""
    for logger in logging.root, *list(logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            with suppress(RuntimeError):  # This thread does not hold it.
                handler.release()
