"""Keeps background loops alive through lost connections."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from ...schemas.backoff import backoff
from ...schemas.errors import UnreachableError
from . import watchdog
from .metrics import FAILURES

log = logging.getLogger("anabranch")
Item = TypeVar("Item")
Result = TypeVar("Result")
Loop = Callable[[], Awaitable[object]]

_LONGEST_PAUSE_SECONDS = 3.0


async def retry_forever(what: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Tries until it works."""
    failures = 0
    while True:
        began = time.monotonic()
        try:
            return await attempt()
        except Exception as error:
            failures = 1 if time.monotonic() - began > 30 else failures + 1
            FAILURES.labels(what).inc()
            watchdog.still_retrying()
            log.warning("%s failed and will be tried again: %s", what, error, exc_info=not _is_outage(error))
            await asyncio.sleep(min(backoff(0.1, failures), _LONGEST_PAUSE_SECONDS))


def every(seconds: float, step: Loop, pause: Callable[[float], Awaitable[object]] = asyncio.sleep) -> Loop:
    """A loop that pauses after each step that found nothing to do. A listener's `wait` makes a pause that news ends."""

    async def loop() -> None:
        while True:
            watchdog.tick()
            if not await step():
                await pause(seconds)

    return loop


async def for_each(items: Iterable[Item], step: Callable[[Item], Awaitable[object]]) -> None:
    """Takes the step for each item in turn, whatever became of the others. Then it raises the first failure."""
    failure: Exception | None = None
    for item in items:
        try:
            await step(item)
        except Exception as error:
            error.add_note(f"while working on {item}")
            failure = failure or error
            watchdog.still_retrying()
    if failure:
        raise failure


@asynccontextmanager
async def background(**loops: Loop) -> AsyncGenerator[None]:
    """Runs each loop for the length of the block, starting it again whenever it ends."""

    over = False

    async def attempt(loop: Loop) -> None:
        # A loop that fails while it is being cancelled raises its own error, and the cancellation is lost.
        if not over:
            await loop()

    async def keep(name: str, loop: Loop) -> None:
        while not over:
            await retry_forever(name.replace("_", " "), partial(attempt, loop))
            watchdog.idle()
            await asyncio.sleep(0.1)

    tasks = [asyncio.create_task(keep(name, loop), name=name) for name, loop in loops.items()]
    try:
        yield
    finally:
        over = True
        await cancel_all(tasks)


async def cancel_all(tasks: Collection[asyncio.Task[None]]) -> None:
    """Returns once they have ended, and raises nothing that they raise."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _is_outage(error: Exception) -> bool:
    return isinstance(error, UnreachableError | OSError)
