"""Finds the work that a handler left undone when it returned, so that it is finished or fails, and is never `done`."""

import asyncio
import concurrent.futures
import dis
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable
from types import AsyncGeneratorType, FrameType, GeneratorType
from typing import Any, cast
from weakref import WeakSet

from ...schemas.errors import PermanentError, Skip
from ..background import SCALARS, Tasks, ThreadWork, Work, unseen_error

GRACE_SECONDS = 5.0
"""How long the tasks and threads that a handler left running get to end."""

_CONTAINERS = frozenset({dict, list, tuple, set})
_FINISHED = SCALARS | _CONTAINERS
_LAZY = GeneratorType, AsyncGeneratorType, map, filter
_NEVER_AWAITED = "coroutine '.*' was never awaited"

_unwanted = WeakSet[asyncio.Task[Any]]()


async def finish_tasks(tasks: Tasks) -> None:
    """Waits for the tasks and threads that a handler left.

    Raises what one raised unseen, or PermanentError if one runs on.
    """
    loop = asyncio.get_running_loop()
    deadline = loop.time() + GRACE_SECONDS
    while running := [work for work in list(tasks) if _is_running(work)]:
        try:
            if (left := deadline - loop.time()) <= 0:
                raise PermanentError(_still_running(running[0]))
            endings = [asyncio.wrap_future(work.ended) if isinstance(work, ThreadWork) else work for work in running]
            await asyncio.wait(endings, timeout=left)
        except BaseException:
            cancel_tasks(running)
            if loop.time() >= deadline:
                cancel_again(running)
            raise
    for error in [unseen_error(work) for work in list(tasks)]:
        if error is not None and not isinstance(error, Skip):
            raise error


def cancel_tasks(tasks: Iterable[Work]) -> None:
    """Threads are left to the worker, which holds their key until they end."""
    for work in list(tasks):
        if not isinstance(work, ThreadWork) and _is_running(work):
            _unwanted.add(work)
            if not work.cancelling():
                work.cancel()


def cancel_again(tasks: Iterable[Work]) -> None:
    """The time for their cleanup is over.

    One may have swallowed its cancellation, or only seemed cancelled, as on Python 3.11 after its TaskGroup has failed.
    """
    for work in tasks:
        if not isinstance(work, ThreadWork) and work in _unwanted:
            work.cancel()


def _is_running(work: Work) -> bool:
    return not (work.ended.done() if isinstance(work, ThreadWork) else work.done())


def _still_running(work: Work) -> str:
    if isinstance(work, ThreadWork):
        return f"the handler returned while its thread `{work.name}` was still running: wait for the thread"
    return f"the handler returned while its task `{name_of(work)}` was still running: await the task"


def name_of(task: asyncio.Task[Any]) -> str:
    return getattr(task.get_coro(), "__qualname__", "?")


def is_unfinished(result: Any) -> bool:
    """Whether `finish` has anything to do."""
    kind = type(cast(object, result))
    return kind not in _FINISHED and (
        issubclass(kind, (BaseException, concurrent.futures.Future, *_LAZY))
        or inspect.isawaitable(result)
        or (issubclass(kind, type) and issubclass(result, BaseException))
    )


async def finish(result: Any) -> Any:
    """A handler's real result: a coroutine or future that it returned is awaited, and an exception is raised."""
    while is_unfinished(result):
        if isinstance(result, concurrent.futures.Future):
            result = await asyncio.wrap_future(cast(Any, result))
        elif inspect.isawaitable(result):
            result = await result
        else:
            raise _complaint(result)
    return result


def check_parts(result: Any) -> Any:
    """Returns the result, unless its lists or dicts hold an exception, which is raised, or work that has not run."""
    kind = type(result)  # pyright: ignore[reportUnknownVariableType]
    if kind is dict and SCALARS.issuperset(map(type, result.values())):
        return result
    waiting, seen = [result], set[int]()
    while waiting:
        part = waiting.pop()
        if type(part) in SCALARS or id(part) in seen:
            continue
        seen.add(id(part))
        if type(part) in _CONTAINERS:
            waiting += reversed(list(cast(Iterable[Any], part.values() if type(part) is dict else part)))
        elif is_unfinished(part) and not (isinstance(part, Skip) or part is Skip):
            raise _complaint(part)
    return result


def _complaint(part: Any) -> BaseException:
    if isinstance(part, BaseException | type):
        return cast(BaseException, part)
    what = type(part).__name__.replace("_", " ")
    if isinstance(part, _LAZY):
        return PermanentError(f"the handler returned a lazy `{what}`, whose code has not run: return a list")
    return PermanentError(f"the handler's result holds a `{what}` that was not awaited")


def watch_dropped_coroutines(report: Callable[[str], object]) -> None:
    """From now on, a statement that calls an async function without `await` is reported, in its own context."""
    show = warnings.showwarning

    def notice(message: Warning | str, category: type[Warning], filename: str, lineno: int, *rest: Any) -> None:
        if category is RuntimeWarning and str(message).endswith("was never awaited"):
            frame: FrameType | None = sys._getframe(1)  # pyright: ignore[reportPrivateUsage]
            while frame and (frame.f_code.co_filename, frame.f_lineno) != (filename, lineno):
                frame = frame.f_back
            if frame and _drops_a_result(frame):
                report(f"{message}: write `await` at {filename}, line {lineno}")
        show(message, category, filename, lineno, *rest)

    warnings.filterwarnings("always", _NEVER_AWAITED, RuntimeWarning)
    warnings.showwarning = notice


def _drops_a_result(frame: FrameType) -> bool:
    """Python warns wherever a coroutine is freed, which may be in code that has nothing to do with it."""
    names = [each.opname for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti]
    return len(names) > 1 and names[-1] == "POP_TOP" and names[-2].startswith("CALL")
