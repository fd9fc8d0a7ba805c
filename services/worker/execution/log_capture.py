"""Keeps what a handler logs, prints or is warned of with the work that it is doing."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TextIO

from ....schemas.limits import ERROR_CHARACTERS, LOG_LINES
from ....schemas.values.encoding import clip, format_error
from ....schemas.values.masking import hide_secrets
from ....sdk.background import Tasks, watch_tasks
from ....sdk.handlers.unfinished import watch_dropped_coroutines

Keep = Callable[[Any, int, str, str], None]
"""Takes the subject, the line's number, its level and its text. It may be called from any thread."""


class Capture:
    """The lines of one attempt. Threads and asyncio tasks that the handler starts with its context share it."""

    __slots__ = "_keep", "_lines", "_unfinished", "mistake", "subject", "work"

    def __init__(self, keep: Keep, subject: Any) -> None:
        self._keep, self.subject, self._lines, self._unfinished = keep, subject, 0, ""
        self.mistake: str | None = None
        """It called an async function without `await`, so the attempt has not succeeded."""
        self.work: Tasks | None = None
        """The tasks and threads that it has started and that have not ended."""

    def line(self, level: str, text: str) -> None:
        number, subject = self._lines, self.subject
        self._lines += 1
        if subject is not None and number < LOG_LINES:
            self._keep(subject, number, level, clip(hide_secrets(text)))
        elif subject is not None and number == LOG_LINES:
            self._keep(subject, number, "WARNING", f"only the first {LOG_LINES:,} lines of an attempt are kept")

    def write(self, text: str) -> None:
        *lines, rest = (self._unfinished + text).split("\n")
        self._unfinished = rest[:ERROR_CHARACTERS]
        for line in lines:
            self.line("PRINT", line)

    def close(self) -> None:
        """What the handler left running belongs to no attempt."""
        if self._unfinished:
            self.write("\n")
        self.subject = None


current: ContextVar[Capture | None] = ContextVar("capture", default=None)


_FORMATTER = logging.Formatter()


class _InLogging(threading.local):
    active = False
    """What a logging handler writes to a stream is already kept, as a record."""


_in_logging = _InLogging()


def install() -> None:
    """Starts to watch handlers, from the running loop. Their output still goes where it went before."""
    # No logging handler would do: it misses loggers that do not propagate, and an app's own set-up may remove it.
    call_handlers = logging.Logger.callHandlers

    def tap(self: logging.Logger, record: logging.LogRecord) -> None:
        if (capture := current.get()) is None:
            return call_handlers(self, record)
        before, _in_logging.active = _in_logging.active, True
        try:
            call_handlers(self, record)
            _keep_record(capture, record)
        finally:
            _in_logging.active = before
        return None

    logging.Logger.callHandlers = tap
    sys.stdout, sys.stderr = _StreamTap(sys.stdout), _StreamTap(sys.stderr)
    os.register_at_fork(after_in_child=lambda: current.set(None))
    watch_tasks(work_of_call)
    watch_dropped_coroutines(_note_mistake)


def work_of_call() -> Tasks | None:
    if (capture := current.get()) is None:
        return None
    if capture.work is None:
        capture.work = set()
    return capture.work


def record_text(record: logging.LogRecord) -> str:
    """Its message, with any traceback. Most have none, and skip the slower formatter."""
    return _FORMATTER.format(record) if record.exc_info or record.exc_text or record.stack_info else record.getMessage()


def _keep_record(capture: Capture, record: logging.LogRecord) -> None:
    if record.name not in ("anabranch", "anabranch.kafka"):
        try:
            text = record_text(record)
        except Exception as error:
            text = f"a line at {record.pathname}:{record.lineno} cannot be formatted: {format_error(error)}"
        capture.line(record.levelname, text)


def _note_mistake(text: str) -> None:
    if capture := current.get():
        capture.mistake = capture.mistake or text


class _StreamTap:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        if (capture := current.get()) and not _in_logging.active:
            capture.write(text)
        return written

    def flush(self) -> None:
        self._stream.flush()

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
