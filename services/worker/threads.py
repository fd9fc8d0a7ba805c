"""Makes any handler awaitable."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...sdk.signatures import Handler, is_async


class Stopped(Exception):
    """The work was stopped from outside. The text says why."""


class Abandoned(asyncio.CancelledError):
    """A plain handler was cancelled. Its thread runs on until it returns."""

    def __init__(self, thread: asyncio.Future[Any]) -> None:
        self.thread = thread


def awaitable(handler: Handler, threads: int) -> Callable[..., Awaitable[Any]]:
    if is_async(handler):
        return handler
    pool = ThreadPoolExecutor(threads, "handler")

    def run(arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, BaseException | None]:
        try:
            return handler(*arguments, **options), None
        except BaseException as error:  # A future cannot carry them all: StopIteration would hang it.
            return None, error

    async def call(*arguments: Any, **options: Any) -> Any:
        context = contextvars.copy_context()
        thread = asyncio.get_running_loop().run_in_executor(pool, lambda: context.run(run, arguments, options))
        try:
            result, error = await asyncio.shield(thread)
        except asyncio.CancelledError:
            raise Abandoned(thread) from None
        if error is not None:
            raise error
        # An async function behind a plain decorator has done nothing yet.
        return await result if inspect.isawaitable(result) else result

    return call
