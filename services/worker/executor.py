"""Runs tasks in key order, with bounded concurrency, a timeout and retries."""

import asyncio
import heapq
import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, TypeVar

from ...schemas.errors import PermanentError, Skip
from ...schemas.flows import ReceiverSpec
from ...schemas.retrying import backoff
from ...schemas.status import Status
from .clock import Clock
from .threads import Abandoned

SLOW_MICROS = 100_000
_TICK_SECONDS = 0.05
_SLICE_MICROS = 4000


class Task:
    __slots__ = "attempt", "displaced", "key", "urgency"

    def __init__(self, key: bytes | None, urgency: int = 0) -> None:
        self.key, self.urgency = key, urgency
        self.attempt = self.displaced = 0


Item = TypeVar("Item", bound=Task)
Heard = TypeVar("Heard", bound=Task, contravariant=True)


class Listener(Protocol[Heard]):
    def slow(self, task: Heard, started: int) -> None: ...

    def succeeded(self, task: Heard, result: Any, started: int, ended: int) -> None: ...

    def failed(self, task: Heard, status: Status, error: BaseException, started: int, ended: int) -> None:
        """`retry` means that there will be another attempt."""


class _Lane(Generic[Item]):
    """A long-lived asyncio task: one per message would cost more than all the rest of the work on it."""

    __slots__ = "announced", "item", "runner", "started", "timed_out", "wakeup"

    runner: asyncio.Task[None]
    wakeup: asyncio.Future[None]

    def __init__(self) -> None:
        self.item: Item | None = None
        self.started = 0
        self.announced = self.timed_out = False


class Executor(Generic[Item]):
    """Tasks with one key run one at a time, in order, through retries. A key in backoff holds no lane."""

    def __init__(
        self, call: Callable[[Item], Awaitable[Any]], listener: Listener[Item], policy: ReceiverSpec, clock: Clock
    ) -> None:
        self._call, self._listener, self._policy, self._now = call, listener, policy, clock.now
        self._loop = asyncio.get_running_loop()
        self._ready: deque[Item] = deque()
        self._urgent: list[tuple[int, int, Item]] = []
        self._order = itertools.count()
        self._lines: dict[bytes, deque[Item] | Item] = {}
        """For each key in hand, its task or, if others wait behind that, all of them."""
        self._backoffs: dict[Item, asyncio.TimerHandle] = {}
        self._lanes: list[_Lane[Item]] = []
        self._asleep: list[_Lane[Item]] = []
        self._looking = 0
        """Lanes that are awake and not in a handler."""
        self._staffing = self._ticking = self._stopped = False
        self._slice_end = 0

    def submit(self, tasks: list[Item]) -> None:
        lines, ready = self._lines, self._ready
        for task in tasks:
            key = task.key
            if key is not None and (line := lines.setdefault(key, task)) is not task:
                if not isinstance(line, deque):
                    line = lines[key] = deque([line])
                if task.urgency:
                    self._cut_in(line, task)
                else:
                    line.append(task)
            elif task.urgency:
                self._enqueue(task)
            else:
                ready.append(task)
        self._staff()

    async def stop(self, seconds: float) -> None:
        """Starts nothing more, lets running handlers end for so many seconds, and cancels the rest."""
        self._stopped = True
        for timer in self._backoffs.values():
            timer.cancel()
        for lane in self._asleep:
            lane.runner.cancel()
        if runners := [lane.runner for lane in self._lanes]:
            await asyncio.wait(runners, timeout=seconds)
            self._lanes = []
            for runner in runners:
                runner.cancel()

    def _cut_in(self, line: deque[Item], task: Item) -> None:
        """An urgent task goes before every ordinary one of its key that has not begun."""
        place = next((n for n, other in enumerate(line) if not other.urgency and not other.attempt), len(line))
        line.insert(place, task)
        if place == 0:
            line[1].displaced += 1
            self._enqueue(task)

    def _enqueue(self, task: Item) -> None:
        if task.urgency:
            heapq.heappush(self._urgent, (-task.urgency, next(self._order), task))
        else:
            self._ready.append(task)

    def _staff(self) -> None:
        """Adds lanes only when all those awake are inside handlers, so that quick handlers share one."""
        self._staffing = False
        if self._looking or self._stopped:
            return
        busy = len(self._lanes) - len(self._asleep)
        for _ in range(min(len(self._ready) + len(self._urgent), busy + 1, self._policy.concurrency - busy)):
            self._looking += 1
            if self._asleep:
                self._asleep.pop().wakeup.set_result(None)
            else:
                self._lanes.append(lane := _Lane[Item]())
                lane.runner = asyncio.create_task(self._work(lane))
        if self._looking and not self._ticking:
            self._ticking = True
            self._loop.call_later(_TICK_SECONDS, self._tick)

    async def _work(self, lane: _Lane[Item]) -> None:
        ready, urgent, call, now, succeeded = self._ready, self._urgent, self._call, self._now, self._listener.succeeded
        while not self._stopped:
            if not (ready or urgent):
                self._looking -= 1
                lane.wakeup = self._loop.create_future()
                self._asleep.append(lane)
                await lane.wakeup
                continue
            task = heapq.heappop(urgent)[2] if urgent else ready.popleft()
            if task.displaced:
                task.displaced -= 1
                continue
            started = now()
            if not self._staffing:
                self._staffing, self._slice_end = True, started + _SLICE_MICROS
                self._loop.call_soon(self._staff)
            task.attempt += 1
            lane.item, lane.started, lane.announced = task, started, False
            self._looking -= 1
            try:
                result = await call(task)
            except BaseException as error:
                if isinstance(error, GeneratorExit) or (self._stopped and not self._lanes):
                    raise
                lane.item, ended = None, now()
                await self._fail(lane, task, error, ended)
            else:
                lane.item, ended = None, now()
                succeeded(task, result, started, ended)
                if task.key is not None:
                    self._release(task.key)
            self._looking += 1
            if lane.timed_out:
                lane.timed_out = False
                lane.runner.uncancel()
            if self._staffing and ended > self._slice_end:  # Handlers that never wait must not starve the loop.
                await asyncio.sleep(0)

    async def _fail(self, lane: _Lane[Item], task: Item, error: BaseException, ended: int) -> None:
        lingering = error.thread if isinstance(error, Abandoned) else None
        if lane.timed_out:
            error = TimeoutError(f"the handler ran past its timeout of {self._policy.timeout:g} s")
        status: Status = "skipped" if isinstance(error, Skip) else "error"
        if not isinstance(error, Skip | PermanentError) and task.attempt < self._policy.max_attempts:
            status = "retry"
        self._listener.failed(task, status, error, lane.started, ended)
        if lingering:  # A thread cannot be stopped, and its key must not go on beside it.
            await asyncio.wait([lingering])
        if status != "retry":
            if task.key is not None:
                self._release(task.key)
        elif not self._stopped:
            delay = backoff(self._policy.backoff, task.attempt)
            self._backoffs[task] = self._loop.call_later(delay, self._resume, task)

    def _resume(self, task: Item) -> None:
        del self._backoffs[task]
        if task.urgency:
            self._enqueue(task)
        else:
            self._ready.appendleft(task)  # It holds its partition's offset back.
        self._staff()

    def _release(self, key: bytes) -> None:
        line = self._lines[key]
        if isinstance(line, deque) and len(line) > 1:
            line.popleft()
            self._enqueue(line[0])
        else:
            del self._lines[key]

    def _tick(self) -> None:
        now, timeout = self._now(), self._policy.timeout * 1e6
        for lane in self._lanes:
            if lane.item is not None and (age := now - lane.started) > min(SLOW_MICROS, timeout):
                if not lane.announced:
                    lane.announced = True
                    self._listener.slow(lane.item, lane.started)
                if age > timeout and not lane.timed_out:
                    lane.timed_out = True
                    lane.runner.cancel()
        self._ticking = len(self._lanes) > len(self._asleep)
        if self._ticking:
            self._loop.call_later(_TICK_SECONDS, self._tick)
