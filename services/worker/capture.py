"""Keeps what a handler logs or prints with the work that it is doing."""

import logging
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TextIO

from ...schemas.limits import ERROR_CHARACTERS, LOG_LINES
from ...schemas.values import clip

Keep = Callable[[Any, int, str, str], None]
"""Takes the subject, the line's number, its level and its text. It may be called from any thread."""


class Capture:
    """The lines of one attempt. Threads and asyncio tasks that the handler starts with its context share it."""

    __slots__ = "_keep", "_lines", "_subject", "_unfinished"

    def __init__(self, keep: Keep, subject: Any) -> None:
        self._keep, self._subject, self._lines, self._unfinished = keep, subject, 0, ""

    @property
    def subject(self) -> Any:
        return self._subject

    def line(self, level: str, text: str) -> None:
        number, subject = self._lines, self._subject
        self._lines += 1
        if subject is not None and number < LOG_LINES:
            self._keep(subject, number, level, clip(text))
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
        self._subject = None


current: ContextVar[Capture | None] = ContextVar("capture", default=None)


def install() -> None:
    """Everything still goes where it went before."""
    logging.getLogger().addHandler(_LogTap())
    sys.stdout, sys.stderr = _StreamTap(sys.stdout), _StreamTap(sys.stderr)


class _LogTap(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (capture := current.get()) and record.name not in ("anabranch", "anabranch.kafka"):
            try:
                capture.line(record.levelname, self.format(record))
            except Exception:
                self.handleError(record)


class _StreamTap:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        if capture := current.get():
            capture.write(text)
        return written

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
