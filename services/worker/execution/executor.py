"""Runs tasks in key order, singly or in batches, with bounded concurrency, a timeout and retries."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Generic, Protocol, TypeVar

from ....schemas.backoff import backoff
from ....schemas.errors import PermanentError, Unavailable
from ....schemas.jobs.status import Status
from ....schemas.values.encoding import format_error
from ..clock import Clock
from . import log_capture
from .breaker import FailureHistory
from .failures import classify, is_teardown, ungroup
from .hung_threads import CLEANUP_SECONDS, FreedKeys, Hang, Overwritten, left_running
from .isolation import isolated
from .key_scheduler import Item, KeyedWork, KeyScheduler
from .thread_pool import SPARE_THREADS, Abandoned, LeftThread, Stopped
from .throttle import Throttle

log = logging.getLogger("anabranch")

SLOW_MICROS = 100_000
_TICK_SECONDS = 0.05
_SLICE_MICROS = 4000
_DROPS_AT_ONCE = 200
_ADMITTED_MICROS = 1_000_000
"""For so long after the throttle has let a call through, it may still start."""

Heard = TypeVar("Heard", bound=KeyedWork, contravariant=True)


class Policy(Protocol):
    concurrency: int
    max_attempts: int
    backoff: float
    timeout: float


class Listener(Generic[Heard]):
    """What an executor tells of its tasks. This one ignores it all."""

    @cached_property
    def freed(self) -> FreedKeys[Any]:
        """It outlasts each of this listener's executors, as their threads may."""
        return FreedKeys()

    def unwanted(self, task: Heard) -> Stopped | None:
        """A task that is not wanted ends `aborted`: it gets no further attempt, and one under way is cancelled."""
        return None

    def refusal(self, task: Heard) -> Stopped | None:
        """For an urgent task, asked before each attempt in place of `unwanted`. It cancels nothing and frees no key."""
        return self.unwanted(task)

    def announce(self, tasks: list[Heard], now: int) -> asyncio.Future[None] | None:
        """Told before a call that may have urgent tasks. It waits for what this returns, and that is not timed."""
        return None

    def started(self, task: Heard, started: int) -> None:
        """The executor tells only of calls that are slow."""

    def logged(self, task: Heard, number: int, level: str, text: str) -> None:
        """May be called from a handler's thread."""

    def succeeded(self, task: Heard, result: Any, started: int, ended: int) -> None: ...

    def failed(self, task: Heard, status: Status, error: BaseException, started: int, ended: int) -> None:
        """`retry` means that there will be another attempt."""

    def refunded(self, task: Heard) -> None:
        """The attempt does not count, and the next will have the same number."""

    def overwritten(self, task: Heard, error: Overwritten) -> None:
        """It had succeeded, and its work can no longer be relied on."""


class _Slot(Generic[Item]):
    """A long-lived asyncio task: one per message would cost more than all the rest of the work on it."""

    __slots__ = "interruption", "is_slow", "runner", "started", "tasks", "wakeup"

    runner: asyncio.Task[None]
    wakeup: asyncio.Future[None]

    def __init__(self) -> None:
        self.tasks: list[Item] | None = None
        self.started, self.is_slow = 0, False
        self.interruption: BaseException | None = None


class Executor(Generic[Item]):
    """Tasks with one key run one at a time, in order, through retries. A key in backoff holds no slot,
    nor does one whose thread hangs.

    `call` takes up to `batch_size` tasks, and gives a result for each. With a `batch_size` of None it takes
    a list of one, and gives its result alone. In a batch's results, an exception fails its own task.
    """

    def __init__(
        self,
        call: Callable[[list[Item]], Awaitable[Any]],
        listener: Listener[Item],
        policy: Policy,
        clock: Clock,
        throttle: Throttle,
        batch_size: int | None = None,
    ) -> None:
        self.policy, self.call, self._listener, self._now = policy, call, listener, clock.now
        self._throttle, self._batch_size, throttle.on_open = throttle, batch_size, self._wake_slots
        self._loop, self._scheduler = asyncio.get_running_loop(), KeyScheduler[Item]()
        self._backoffs: dict[Item, asyncio.TimerHandle] = {}
        self._held: dict[asyncio.Future[None], list[Item]] = {}
        self._hangs: dict[asyncio.Future[None], Hang[Item]] = {}
        self._freed: FreedKeys[Item] = listener.freed
        self._freed.on_returned = self._fail_overwritten
        self._slots: list[_Slot[Item]] = []
        self._asleep: list[_Slot[Item]] = []
        self._awake_idle = 0
        """Slots that are awake and not in a handler."""
        self._waking = self._ticking = self._stopped = False
        self._slice_end = 0

    @property
    def saturated(self) -> bool:
        """Its concurrency is used up, and as many tasks again are ready."""
        return min(len(self._scheduler), len(self._slots) - len(self._asleep)) >= self.policy.concurrency

    def submit(self, tasks: list[Item]) -> None:
        self._scheduler.add(tasks)
        self._wake_slots()

    def stop_unwanted(self) -> None:
        """Cancels the handlers whose tasks are no longer wanted."""
        for slot in self._slots:
            if slot.tasks and all(reasons := [self._listener.unwanted(task) for task in slot.tasks]):
                self._interrupt(slot, reasons[0])
        self._wake_slots()

    async def stop(self, seconds: float) -> None:
        """Starts nothing more, lets running handlers end for so many seconds, and cancels the rest."""
        self._stopped = True
        for timer in self._backoffs.values():
            timer.cancel()
        for slot in self._slots:
            if slot.tasks is None:
                slot.runner.cancel()
        runners = [slot.runner for slot in self._slots]
        await _wait(seconds, lambda: (*runners, *self._hangs))
        self._slots, earlier = [], self._freed.threads
        for hang in list(self._hangs.values()):
            hang.give_up()
        for runner in runners:
            runner.cancel()
        await _wait(CLEANUP_SECONDS, lambda: (*runners, *self._freed.threads - earlier))

    def _wake_slots(self) -> None:
        """Adds slots only when all those awake are inside handlers, so that quick handlers share one."""
        self._waking = False
        if self._awake_idle or self._stopped:
            return
        busy = len(self._slots) - len(self._asleep)
        for _ in range(min(len(self._scheduler), busy + 1, self.policy.concurrency - busy)):
            self._awake_idle += 1
            if self._asleep:
                if not (wakeup := self._asleep.pop().wakeup).done():
                    wakeup.set_result(None)
            else:
                self._slots.append(slot := _Slot[Item]())
                slot.runner = asyncio.create_task(self._work(slot))
                slot.runner.add_done_callback(partial(self._replace, slot))
        if self._awake_idle and not self._ticking:
            self._ticking = True
            self._loop.call_later(_TICK_SECONDS, self._tick)

    def _replace(self, slot: _Slot[Item], runner: asyncio.Task[None]) -> None:
        """However a slot has ended, its tasks go on in another."""
        if self._stopped:
            return
        self._slots.remove(slot)
        if slot in self._asleep:
            self._asleep.remove(slot)
        elif slot.tasks is None:
            self._awake_idle -= 1
        else:
            self._undo(slot.tasks)
        if runner.cancelled():
            log.warning("a handler cancelled the asyncio task that calls it, and another takes over")
        elif (error := runner.exception()) is not None:
            log.error("the asyncio task that calls a handler failed, and another takes over", exc_info=error)
            self._loop.call_later(_TICK_SECONDS, self._wake_slots)
            return
        self._wake_slots()

    def _take(self) -> list[Item]:
        """The tasks of the next call, with their attempts counted."""
        scheduler, throttle, breaker, drops = self._scheduler, self._throttle, self._throttle.breaker, 0
        tasks: list[Item] = []
        while task := scheduler.pop_probe(newest=breaker.wants_newest) if breaker.cause else scheduler.pop():
            if task.urgency and task.hold is not None and not task.hold.done():
                self._wait_for(task.hold, task)
                continue
            try:
                reason = self._listener.refusal(task) if task.urgency else self._listener.unwanted(task)
            except BaseException:
                scheduler.put_last(task)
                self._undo(tasks)
                raise
            if reason is not None:
                task.attempt += 1
                self._fail(task, reason, now := self._now(), now)()
                if (drops := drops + 1) < _DROPS_AT_ONCE:
                    continue
                self._loop.call_soon(self._wake_slots)
            elif (task.alone and tasks) or (throttle.watching and not throttle.admit(tried=task.tried)):
                if breaker.cause:
                    scheduler.put_back(task, newest=breaker.wants_newest)
                else:
                    scheduler.put_first(task)
            else:
                task.attempt += 1
                tasks.append(task)
                if self._batch_size and len(tasks) < self._batch_size and not task.alone:
                    continue
            break
        return tasks

    def _undo(self, tasks: list[Item]) -> None:
        for task in reversed(tasks):
            task.attempt -= 1
            self._scheduler.put_first(task)

    def _wait_for(self, hold: asyncio.Future[None], task: Item) -> None:
        if hold not in self._held:
            hold.add_done_callback(self._end_hold)
        self._held.setdefault(hold, []).append(task)

    def _end_hold(self, hold: asyncio.Future[None]) -> None:
        for task in reversed(self._held.pop(hold)):
            self._scheduler.put_first(task)
        self._wake_slots()

    async def _work(self, slot: _Slot[Item]) -> None:
        throttle, now, logged, set_capture = self._throttle, self._now, self._listener.logged, log_capture.current.set
        while not self._stopped:
            if not (tasks := self._take()):
                self._awake_idle -= 1
                slot.wakeup = self._loop.create_future()
                self._asleep.append(slot)
                await slot.wakeup
                continue
            if (started := now()) > throttle.owned_until:
                throttle.suspend()
                self._undo(tasks)
                continue
            if (self._batch_size or tasks[0].urgency) and (announcement := self._listener.announce(tasks, started)):
                if not await self._may_start_after(announcement, tasks):
                    continue
                started = now()
            if not self._waking:
                self._waking, self._slice_end = True, started + _SLICE_MICROS
                self._loop.call_soon(self._wake_slots)
            slot.tasks, slot.started, slot.is_slow = tasks, started, False
            self._awake_idle -= 1
            set_capture(capture := log_capture.Capture(logged, tasks[0]))
            try:
                result = await isolated(self.call, tasks)
                if (slot.interruption or not self._slots) and slot.runner.cancelling():
                    raise asyncio.CancelledError  # The handler swallowed it, and its work is not known to be whole.
                if capture.mistake:
                    raise PermanentError(capture.mistake)
            except BaseException as error:
                own = error.thread if isinstance(error, Abandoned) else None
                thread = left_running(capture, own, cancelled=slot.runner.cancelling() > 0)
                if is_teardown(error, slot.runner) or (self._stopped and not self._slots):
                    if thread:
                        self._let_go(slot, tasks, thread)
                    raise
                slot.tasks, ended = None, now()
                self._awake_idle += 1
                capture.close()
                set_capture(None)  # The tasks that the worker starts next are not the handler's.
                self._fail_all(slot, tasks, error, ended, thread)
            else:
                slot.tasks, ended = None, now()
                self._awake_idle += 1
                capture.close()
                if self._batch_size is None:
                    self._succeed(tasks[0], result, started, ended)
                else:
                    set_capture(None)
                    self._end_batch(slot, tasks, result, ended, capture)
            if slot.interruption is not None or slot.runner.cancelling():
                return  # A cancellation that is still on its way must not reach the next call.
            if self._waking and ended > self._slice_end:  # Handlers that never wait must not starve the loop.
                await asyncio.sleep(0)

    async def _may_start_after(self, announcement: asyncio.Future[None], tasks: list[Item]) -> bool:
        """The tasks keep their slot meanwhile. After a long wait they go back in line, to pass the throttle again."""
        may_start, until = False, min(self._now() + _ADMITTED_MICROS, self._throttle.owned_until)
        self._awake_idle -= 1
        self._loop.call_soon(self._wake_slots)
        try:
            await asyncio.shield(announcement)
            may_start = self._now() <= until and not any(map(self._listener.refusal, tasks))
        finally:
            self._awake_idle += 1
            if not may_start:
                self._undo(tasks)
        return may_start

    def _succeed(self, task: Item, result: Any, started: int, ended: int) -> None:
        self._throttle.breaker.succeeded()
        try:
            self._listener.succeeded(task, result, started, ended)
        except BaseException as error:
            log.exception("a handler's result could not be reported")
            failure = PermanentError(f"its result could not be reported: {format_error(error)}")
            self._fail(task, failure, started, ended)()
            return
        if self._freed.latest:
            self._freed.succeeded(task)
        self._scheduler.release(task)

    def _end_batch(
        self, slot: _Slot[Item], tasks: list[Item], results: list[Any], ended: int, capture: log_capture.Capture
    ) -> None:
        next_steps: dict[Item, Callable[[], None]] = {}
        for task, result in zip(tasks, results, strict=True):
            if isinstance(result, BaseException):
                next_steps[task] = self._fail(task, ungroup(result), slot.started, ended)
            else:
                self._succeed(task, result, slot.started, ended)
        if next_steps:
            self._go_on(slot, next_steps, left_running(capture), "some of its messages failed", self._aborted)

    def _fail_all(
        self, slot: _Slot[Item], tasks: list[Item], error: BaseException, ended: int, thread: LeftThread | None
    ) -> None:
        error = slot.interruption or ungroup(error)
        if len(tasks) > 1 and not isinstance(error, Stopped | Unavailable):
            next_steps = {task: self._single_out(task) for task in reversed(tasks)}
        else:
            next_steps = {task: self._fail(task, self._own(task, error), slot.started, ended) for task in tasks}
        why = format_error(error) if thread else ""
        self._go_on(slot, next_steps, thread, why, None if isinstance(error, Stopped) else self._aborted)

    def _go_on(
        self,
        slot: _Slot[Item],
        next_steps: dict[Item, Callable[[], None]],
        thread: LeftThread | None,
        why: str,
        aborted: Callable[[Item], bool] | None,
    ) -> None:
        """Takes the failed tasks' next steps, once nothing of their call runs on."""
        if thread is None:
            for step in next_steps.values():
                step()
            return
        thread.if_hung(partial(self._count_leftover, thread, why))
        hang = Hang(thread, next_steps, self._seconds_left(slot), aborted, self._wake_slots, self._freed)
        self._hangs[hang.over] = hang
        hang.over.add_done_callback(self._hangs.pop)

    def _let_go(self, slot: _Slot[Item], tasks: list[Item], thread: LeftThread) -> None:
        """Within its timeout the thread does not count as hung, however many there are."""
        log.info("a handler is cancelled in its thread, since its partition is let go")
        self._loop.call_later(self._seconds_left(slot), self._count_leftover, thread, "its partition was let go")
        for task in tasks:
            self._freed.add(thread, task)

    def _seconds_left(self, slot: _Slot[Item]) -> float:
        return self.policy.timeout - (self._now() - slot.started) / 1e6

    def _count_leftover(self, thread: LeftThread, why: str) -> None:
        if thread.done():
            return
        log.warning("a handler's thread runs on after its call was given up: %s", why)
        self._throttle.leftovers.limit, self._throttle.watching = max(self.policy.concurrency, SPARE_THREADS), True
        self._throttle.leftovers.add(thread)

    def _fail_overwritten(self, is_at_risk: Callable[[Item], bool], succeeded: Iterable[Item]) -> None:
        for slot in self._slots:
            if slot.tasks and any(map(is_at_risk, slot.tasks)):
                self._interrupt(slot, Overwritten())
        for task in filter(is_at_risk, succeeded):
            self._listener.overwritten(task, Overwritten())

    def _own(self, task: Item, error: BaseException) -> BaseException:
        """Each task of a batch that was stopped has its own reason."""
        return self._listener.unwanted(task) or Stopped(*error.args) if isinstance(error, Stopped) else error

    def _aborted(self, task: Item) -> bool:
        """A task that has used its attempts is final, so an abort of any that wait for its key counts too."""
        return any(map(self._listener.unwanted, self._scheduler.behind(task)))

    def _single_out(self, task: Item) -> Callable[[], None]:
        """Nobody knows which of a batch's tasks made it fail, so each is tried by itself."""

        def go_on() -> None:
            self._refund(task)
            self._scheduler.put_first(task)

        task.alone, task.failures = True, task.failures or FailureHistory(self._throttle.breaker.successes)
        return go_on

    def _fail(self, task: Item, error: BaseException, started: int, ended: int) -> Callable[[], None]:
        """Reports the failure. What it returns lets the task, or else its key, go on."""
        breaker, free, kind = self._throttle.breaker, False, classify(error)
        status: Status = "skipped" if kind == "skipped" else "aborted" if isinstance(error, Stopped) else "error"
        if kind != "failed":
            breaker.learned_nothing()
        elif not isinstance(error, Stopped):
            task.failures = task.failures or FailureHistory(breaker.successes)
            last = task.attempt >= self.policy.max_attempts
            free = breaker.failed(task.failures, error, self._loop.time(), first=task.attempt == 1, last=last)
            self._throttle.watching |= free
            status = "retry" if free or not last else status
        try:
            self._listener.failed(task, status, error, started, ended)
        except BaseException:
            log.exception("a handler's failure could not be reported, and its message stays uncommitted")

        def go_on() -> None:
            if status != "retry":
                self._scheduler.release(task)
            elif free:
                self._refund(task)
                self._scheduler.put_last(task)
            elif not self._stopped:
                delay = backoff(self.policy.backoff, task.attempt)
                self._backoffs[task] = self._loop.call_later(delay, self._resume, task)

        return go_on

    def _refund(self, task: Item) -> None:
        task.attempt -= 1
        self._listener.refunded(task)

    def _resume(self, task: Item) -> None:
        del self._backoffs[task]
        # First if it can be, since it holds its partition's offset back.
        (self._scheduler.put_last if self._throttle.breaker.suspicious else self._scheduler.put_first)(task)
        self._wake_slots()

    def _interrupt(self, slot: _Slot[Item], cause: BaseException | None) -> None:
        if slot.interruption is None:
            slot.interruption = cause
            slot.runner.cancel()

    def _tick(self) -> None:
        now, timeout = self._now(), self.policy.timeout
        for slot in self._slots:
            if slot.tasks and (age := now - slot.started) > min(SLOW_MICROS, timeout * 1e6):
                if not slot.is_slow:
                    slot.is_slow = True
                    for task in slot.tasks:
                        self._listener.started(task, slot.started)
                if age > timeout * 1e6:
                    self._interrupt(slot, TimeoutError(f"the handler ran past its timeout of {timeout:g} s"))
        self._ticking = len(self._slots) > len(self._asleep)
        if self._ticking:
            self._loop.call_later(_TICK_SECONDS, self._tick)


async def _wait(seconds: float, futures: Callable[[], Iterable[asyncio.Future[None]]]) -> None:
    """Waits at most so long for the futures, to which more may come meanwhile."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while running := [each for each in futures() if not each.done()]:
                await asyncio.wait(running)
