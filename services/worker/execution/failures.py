"""Reads what a handler raised. Nothing here raises, whatever the exception's own methods do."""

import asyncio
import traceback
from contextlib import suppress
from types import CodeType
from typing import Any, Literal

from ....schemas.backoff import seconds_to_wait
from ....schemas.errors import PermanentError, Skip, Unavailable
from ....schemas.limits import ERROR_CHARACTERS
from ....schemas.values.encoding import clip, format_error, members, text_of
from ....schemas.values.masking import hide_secrets
from .thread_pool import Stopped

_KEPT_STACKS = 500

_stacks: dict[tuple[tuple[CodeType, str, int], ...], str] = {}


def classify(error: BaseException) -> Literal["skipped", "refused", "failed"]:
    """`refused` is a failure that another attempt would not help."""
    return "skipped" if isinstance(error, Skip) else "refused" if isinstance(error, PermanentError) else "failed"


def ungroup(error: BaseException) -> BaseException:
    """The exception that a group, such as a TaskGroup's, stands for.

    One `PermanentError` makes it permanent, since that part would fail again. It is `Skip` only if nothing failed.
    """
    found = members(error)
    failed = [each for each in found if not isinstance(each, Skip)] or found[:1]
    if len(failed) == 1:
        return failed[0]
    if any(isinstance(each, PermanentError) for each in failed):
        return PermanentError(format_error(error))
    if all(isinstance(each, Unavailable) for each in failed):
        waits = [wait for each in failed if (wait := retry_after(each)) is not None]
        return Unavailable(format_error(error), retry_after=max(waits, default=None))
    return error


def retry_after(error: BaseException) -> float | None:
    """The seconds that an `Unavailable` asks for. A subclass may have put anything there."""
    with suppress(BaseException):
        return seconds_to_wait(error.retry_after) if isinstance(error, Unavailable) else None


def describe_failure(error: BaseException) -> dict[str, Any]:
    """The `error` and `metadata` of a job whose handler raised."""
    if isinstance(error, Skip):
        return {"metadata": {"skipped": hide_secrets(text)}} if (text := text_of(error)) else {}
    if isinstance(error, Stopped):  # Its text is our own, and the store compares it.
        return {"error": text_of(error) or format_error(error)}
    if isinstance(error, PermanentError | Unavailable):
        return {"error": hide_secrets(text_of(error) or format_error(error))}
    failure: dict[str, Any] = {"error": hide_secrets(format_error(error))}
    with suppress(BaseException):
        failure["metadata"] = {"traceback": clip(hide_secrets(_format_trace(error))[-ERROR_CHARACTERS:])}
    return failure


def _format_trace(error: BaseException) -> str:
    """Python parses each frame's source to format it, so the text of a stack is kept for the next failure there."""
    chained = error.__cause__ is not None or error.__context__ is not None
    if chained or issubclass(type(error), BaseExceptionGroup) or not error.__traceback__:
        return "".join(traceback.format_exception(error))
    frames, step = list[tuple[CodeType, str, int]](), error.__traceback__
    while step:
        frames.append((code := step.tb_frame.f_code, code.co_filename, step.tb_lasti))
        step = step.tb_next
    if (stack := _stacks.get(key := tuple(frames))) is None:
        if len(_stacks) >= _KEPT_STACKS:
            _stacks.clear()
        stack = _stacks[key] = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{stack}{''.join(traceback.format_exception_only(error))}"


def is_teardown(error: BaseException, task: asyncio.Task[Any] | None) -> bool:
    """Whether Python is closing the task's coroutine, as opposed to a handler raising GeneratorExit inside it."""
    return isinstance(error, GeneratorExit) and (task is None or asyncio.current_task(task.get_loop()) is not task)
