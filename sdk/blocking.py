"""The blocking form of any async object, for plain code. Type checkers read `blocking.pyi`, which is generated."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any, Self

from ..schemas.errors import InvalidError
from .client import Client


class Blocking:
    """Stands for an object that lives on an event loop in another thread. Each call waits for its result."""

    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._target, self._loop = target, loop

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        if not callable(attribute):
            return attribute

        def call(*arguments: Any, **options: Any) -> Any:
            result = attribute(*arguments, **options)
            if inspect.isawaitable(result):
                return self._wait(result)
            if hasattr(result, "__aenter__"):
                return Blocking(result, self._loop)
            return self._iterate(result) if inspect.isasyncgen(result) else result

        return call

    def __enter__(self) -> Any:
        entering: list[asyncio.Task[Any]] = []

        async def enter() -> Any:
            entering.append(asyncio.create_task(self._target.__aenter__()))
            return await entering[0]

        async def undo() -> None:
            for task in entering:
                task.cancel()
                await asyncio.wait([task])
                if not task.cancelled() and not task.exception():
                    await self._target.__aexit__(asyncio.CancelledError, asyncio.CancelledError(), None)

        try:
            return Blocking(self._wait(enter()), self._loop)
        except (KeyboardInterrupt, SystemExit, asyncio.CancelledError):
            # No `__exit__` follows, and the loop would go on entering.
            self._wait(undo())
            raise

    def __exit__(self, *exception: object) -> Any:
        return self._wait(self._target.__aexit__(*exception))

    def __iter__(self) -> Iterator[Any]:
        return self._iterate(aiter(self._target))

    def _iterate(self, items: AsyncIterator[Any]) -> Iterator[Any]:
        end = object()
        try:
            while (item := self._wait(anext(items, end))) is not end:
                yield item
        finally:
            if inspect.isasyncgen(items) and self._loop.is_running():
                self._wait(items.aclose())

    def _wait(self, awaitable: Awaitable[Any]) -> Any:
        async def wait() -> Any:
            return await awaitable

        if asyncio._get_running_loop() is self._loop:  # pyright: ignore[reportPrivateUsage]
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            raise InvalidError("this is async code: write `async with` and `await`")
        return asyncio.run_coroutine_threadsafe(wait(), self._loop).result()


class BlockingClient(Blocking):
    """`Client` for plain code. Use it in `with`, or `close` it.

    It has the same methods, without `await`. Write `for` in place of `async for`, and `with` in place of `async with`.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        super().__init__(Client(url, token), asyncio.new_event_loop())
        self._thread = threading.Thread(target=self._loop.run_forever, name="anabranch-client", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the client's connections and ends its thread. It cannot be used afterwards."""
        if not self._loop.is_closed():
            self._wait(self._target.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
