"""When the next attempt may start: the operator's pause, the breaker, the rate limit and hung threads."""

import asyncio
from collections.abc import Awaitable, Callable

from .breaker import Breaker
from .thread_pool import SPARE_THREADS, Leftovers

_STRETCH_SECONDS = 0.1


class Throttle:
    """`book` reserves so many seconds of the time that all workers share, and returns the seconds until they begin."""

    def __init__(self, book: Callable[[float], Awaitable[float]] | None = None) -> None:
        self.breaker = Breaker()
        self.on_open: Callable[[], None] = lambda: None
        self.leftovers = Leftovers("a receiver", SPARE_THREADS, lambda: self.on_open())
        self.watching = False
        """False means that `admit` would say yes, and need not be asked."""
        self.owned_until = 2**62
        """After this time the tasks may be another worker's, and none starts before `confirm_ownership`."""
        self._suspended = False
        self._book, self._loop = book, asyncio.get_running_loop()
        self._paused, self._permits = False, 0
        self._rate: float | None = None
        self._booking: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._required: list[Callable[[], Awaitable[None]]] = []
        self._preparing: asyncio.Task[None] | None = None

    def set(self, *, paused: bool, rate: float | None) -> None:
        if (paused, rate) != (self._paused, self._rate):
            if self._booking:
                self._booking.cancel()
            self._paused, self._rate, self._permits, self._booking, self.watching = paused, rate, 0, None, True
            self.on_open()

    def confirm_ownership(self, until: int) -> None:
        self.owned_until = until
        if self._suspended:
            self._suspended = False
            self.on_open()

    def suspend(self) -> None:
        self._suspended = self.watching = True

    def require(self, preparation: Callable[[], Awaitable[None]]) -> None:
        """It is called once an attempt is about to start, and no further attempt starts before it has returned."""
        self._required.append(preparation)
        self.watching = True

    def drop_requirements(self) -> None:
        if self._preparing:
            self._preparing.cancel()
        self._required, self._preparing = [], None

    def admit(self, *, tried: bool) -> bool:
        """After a no, `on_open` is called when it is worth asking again."""
        if self._paused or self._suspended or self.leftovers.full:
            return False
        if self._required:
            if self._preparing is None or self._preparing.done():
                self._preparing = asyncio.create_task(self._prepare())
            return False
        now = self._loop.time()
        if (wait := self.breaker.wait(now, tried=tried)) > 0:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(wait, lambda: self.on_open())
            return False
        if self._rate:
            if not self._permits:
                self._booking = self._booking or asyncio.create_task(self._get_permits(self._rate))
                return False
            self._permits -= 1
        self.breaker.let_through(now, tried=tried)
        self.watching = bool(self._rate or self.breaker.cause)
        return True

    async def _prepare(self) -> None:
        while required := self._required:
            count = len(await asyncio.gather(*(preparation() for preparation in required)))
            del required[:count]
        self.on_open()

    async def _get_permits(self, rate: float) -> None:
        count = max(int(rate * _STRETCH_SECONDS), 1)
        await asyncio.sleep(await self._book(count / rate) if self._book else count / rate)
        self._permits, self._booking = count, None
        self.on_open()
