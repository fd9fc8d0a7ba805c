"""Runs one batch of a step: its tasks in order, in one thread or one asyncio task."""

import asyncio
import contextvars
import inspect
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Coroutine, Iterator
from time import monotonic_ns
from typing import Any, Literal

from ....schemas.errors import PermanentError
from ....schemas.pipelines.models import check_params_size
from ....schemas.values.encoding import encode, format_validation_error, text_of
from ....schemas.values.exact import encode_exactly
from ....sdk.background import tasks_of_clients
from ....sdk.handlers.calling import StepInput, finish_step
from ....sdk.handlers.signatures import is_async
from ....sdk.handlers.unfinished import is_unfinished
from ....sdk.interrupting import Interruptible
from ....sdk.pipelines.definition import StepDefinition, Task
from ....store.pipelines.batch_leases import GRACE_SECONDS, Claimed, hold_seconds
from ....store.pipelines.task_claims import ClaimedTask
from ....store.pipelines.task_outcomes import Kept, TaskOutcome
from ..execution import log_capture
from ..execution.failures import classify, describe_failure, is_teardown, ungroup
from ..execution.hung_threads import CLEANUP_SECONDS, left_running
from ..execution.isolation import isolated
from ..execution.thread_pool import SPARE_THREADS, Leftovers, LeftThread
from .quick_retries import QuickRetries

log = logging.getLogger("anabranch")

_leftovers = Leftovers("pipeline steps", SPARE_THREADS)


class Batch:
    def __init__(self, claimed: Claimed, step: StepDefinition, asked: int, lease_seconds: float) -> None:
        """`asked` is a time on the monotonic clock from before it was claimed."""
        self.claimed, self._step = claimed, step
        self._begin_by = asked + int((claimed.step.max_run_time + GRACE_SECONDS) * 1e9)
        self._lease = int(lease_seconds * 1e9)
        self._expires = asked + self._lease
        self._watching: asyncio.TimerHandle | None = None
        self._in_thread = Interruptible()
        self._on_loop: asyncio.Task[Any] | None = None
        """The task that runs its handler's async code."""
        self._cancelled: asyncio.Task[None] | None = None
        """That of its passes, once `run` has cancelled it. `cancelling` may be left set by a handler's TaskGroup."""
        self._thread: LeftThread | None = None
        """That of a plain handler's present pass."""
        self.cut_short: tuple[ClaimedTask, asyncio.Task[bool]] | None = None
        """A task with a key whose handler was cancelled, and the wait for its threads."""
        self._left: LeftThread | None = None
        """What the handler of a task with a key has left running."""
        self.ended: deque[TaskOutcome] = deque()
        """Outcomes that are not saved yet. The handler's thread adds to it."""
        self.to_save = deque[TaskOutcome]() if claimed.step.channel else self.ended
        """What may be saved. A step that publishes has nothing here before Kafka has its results."""
        self.over = self.stopped = self.last_call = False
        """After `stopped` no outcome counts. After `last_call` no task begins."""
        self._retries = QuickRetries(claimed.step)
        self._tasks = claimed.tasks
        """Those of the present pass."""
        self._cache: dict[Any, Any] = {}
        self._failed_keys: dict[str, list[ClaimedTask]] = {}
        """For each, the task that failed in this pass and those behind it."""
        self._messages: list[tuple[str, str]] = []
        self._began = self.ran = 0
        self._first: ClaimedTask | None = None
        """Its first task, for as long as that is running."""
        self._current: ClaimedTask | None = None
        self._work: asyncio.Future[None] | None = None
        """Done once its handler runs no longer."""
        self.outlasting: ClaimedTask | None = None
        """A task with a key whose handler runs on after the batch's time."""
        self._kept: Kept | None = None
        self._hold_seconds = hold_seconds(claimed.step)
        self._deciding = threading.Lock()
        """Its handler's thread and its time limit may both give a task an outcome, and only one must."""

    @property
    def leased_until(self) -> int:
        """On the monotonic clock. After it the tasks may be another worker's, and none begins."""
        return min(self._expires, self._begin_by)

    def renewed(self, asked: int) -> None:
        """A lease that has once run out may be on its way to another worker."""
        if monotonic_ns() < self._expires:
            self._expires = asked + self._lease

    def let_go(self) -> None:
        """Its keys may go to later tasks now, so a handler that still runs is cancelled."""
        if self._watching:
            self._watching.cancel()
        with self._deciding:
            self.stopped, self._first, task = True, None, self._current
        if task and task.key is not None and not self.cut_short:
            self._left = None if self._left and self._left.done() else self._left
            self._in_thread.interrupt()
            if self._on_loop and self._on_loop is not self._cancelled:
                self._on_loop.cancel()
            self.cut_short = task, asyncio.create_task(self._outwait_threads())
        elif task is None and self._has_keys:  # Its thread may be about to begin one.
            self._in_thread.interrupt()

    async def _outwait_threads(self) -> bool:
        """Cancels what runs on in threads, and waits for it. Returns whether there was any."""
        if self._thread:
            self._left = left_running(self._captured, self._thread)
        if self._left:
            self._left.interrupt()
        while running := [each for each in (self._work, self._left) if each and not each.done()]:
            await asyncio.wait(running)
        return bool(self._left or self._thread)

    @property
    def _has_keys(self) -> bool:
        return any(task.key is not None for task in self.claimed.tasks)

    def _watch_lease(self) -> None:
        """A worker that is cut off from PostgreSQL is not told that its lease has ended."""
        if (left := self._expires - monotonic_ns()) > 0:
            self._watching = asyncio.get_running_loop().call_later(left / 1e9, self._watch_lease)
        else:
            if (task := self._current) and task.key is not None:
                log.warning("task %s is cancelled, since its lease could not be renewed: it may still write", task.id)
            self.let_go()

    def take_outcomes(self) -> list[TaskOutcome]:
        """Those to save now."""
        if self._retries.pending and not (self.over or self._kept):
            return []
        return [self.to_save.popleft() for _ in range(len(self.to_save))]

    async def run(self) -> None:
        """Cancelling it stops it, but a plain handler's thread runs on until `let_go`."""
        work = self._work = asyncio.create_task(self._run_passes())
        if self._has_keys:
            self._watch_lease()
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            self.stopped, self._cancelled = True, work
            work.cancel()
            await asyncio.wait([work], timeout=CLEANUP_SECONDS)

    def overran(self) -> None:
        """A task that had all the batch's time to itself is at fault."""
        with self._deciding:
            if self._current and self._current.key is not None:
                self.outlasting = self._current
                # At once, so that the time for publishing the other tasks' results is the whole of a hold.
                self._kept = Kept([each.number for each in self.claimed.tasks], self._hold_seconds + GRACE_SECONDS)
            elif self._first:
                self.ended.append(self._too_long(self._first, "failed"))

    async def hold_key(self, task: ClaimedTask) -> None:
        """Keeps the key of the `outlasting` task, whose late write could otherwise land on a later task's.

        If its handler does not return in as long again, the task is `error`, so that somebody gets to know.
        """
        work = self._left if self._left and not self._left.done() else self._work
        assert work
        if not work.done():
            name = self.claimed.step.name
            log.warning("task %s runs on past the `max_run_time` of step %s, and holds its key", task.id, name)
        numbers = [each.number for each in self.claimed.tasks if each.key == task.key]
        self._kept = Kept(numbers, self._hold_seconds + GRACE_SECONDS, has_published=True)
        if not (await asyncio.wait([work], timeout=self._hold_seconds))[0]:
            advice = ", and its handler has not returned: restart its worker before you retry it"
            self.to_save.append(self._too_long(task, "refused", advice))
        elif self._first:
            self.to_save.append(self._too_long(task, "failed"))

    def take_kept(self) -> Kept | None:
        """Call it after `take_outcomes`."""
        kept, self._kept = self._kept, None
        return kept

    def _too_long(self, task: ClaimedTask, status: Literal["failed", "refused"], more: str = "") -> TaskOutcome:
        error = f"it ran past the step's `max_run_time` of {self.claimed.step.max_run_time:g} s{more}"
        return self._outcome(task, status, None, {"error": error})

    async def _run_passes(self) -> None:
        """To its handler each pass is a new batch, so no retry meets the cache that its task failed with."""
        while self._tasks:
            self._cache, self._failed_keys = {}, {}
            await (self._run_async() if is_async(self._step.handler) else self._run_in_thread())
            self._tasks = [] if self.stopped or self.last_call else await self._retries.next_pass(self.ended)

    async def _run_async(self) -> None:
        runner = self._on_loop = asyncio.current_task()
        try:
            for task in self._runnable():
                try:
                    result = await isolated(self._call_async, task)
                    if self.stopped:  # It has swallowed its cancellation.
                        await self._wait_for_left_work(task)
                    self._end(task, self._saveable(result))
                except BaseException as error:
                    if is_teardown(error, runner):
                        raise
                    await self._wait_for_left_work(task)
                    self._end(task, error)
        finally:
            for closing in self._close_cache():
                await _logging_failure(closing)

    async def _wait_for_left_work(self, task: ClaimedTask) -> None:
        """The task's next attempt, and so its key's next task, must not run beside its threads and asyncio tasks."""
        if work := self._captured.work:  # A client's own tasks run until the cache is closed.
            work.difference_update(tasks_of_clients(list(self._cache.values())))
        if task.key is None or not (left := left_running(self._captured, cancelled=self.stopped)):
            return

        def count() -> None:
            log.warning("task %s waits for a thread that its handler has left running", task.id)
            _leftovers.add(left)

        self._left = left
        left.if_hung(count)
        if self.cut_short:
            left.interrupt()
        await asyncio.shield(left)

    def _call_async(self, task: ClaimedTask) -> Awaitable[Any]:
        return finish_step(*self._call(task))

    async def _run_in_thread(self) -> None:
        loop = asyncio.get_running_loop()
        ended = self._thread = LeftThread(self._in_thread.interrupt)

        def wait(coroutine: Coroutine[Any, Any, Any]) -> Any:
            return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

        async def finish_here(given: StepInput, result: Any) -> Any:
            self._on_loop = asyncio.current_task()
            given.disown(self._on_loop)
            if self.stopped:
                raise asyncio.CancelledError
            return await finish_step(given, result)

        def work() -> None:
            try:
                for task in self._runnable():
                    try:
                        context = contextvars.copy_context()
                        given, result = self._in_thread.run(context.run, self._call, task)
                        # An async function behind a plain decorator has done nothing yet.
                        if given.has_work or is_unfinished(result):
                            result = context.run(wait, finish_here(given, result))
                        self._end(task, self._saveable(result))
                    except BaseException as error:
                        if self._captured.work:
                            # In no call's context, or it would wait for itself.
                            contextvars.Context().run(wait, self._wait_for_left_work(task))
                        self._end(task, error)
                for closing in self._close_cache():
                    wait(_logging_failure(closing))
            finally:
                loop.call_soon_threadsafe(ended.set_result, None)

        threading.Thread(target=contextvars.copy_context().run, args=[work], name="step", daemon=True).start()
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError:
            _leftovers.add(ended)
            self._work = ended
            raise

    def _runnable(self) -> Iterator[ClaimedTask]:
        """A key's tasks stand together, and after a failure the rest of them wait."""
        for task in self._tasks:
            if self.stopped or self.last_call or (now := monotonic_ns()) > self.leased_until:
                return
            if task.key in self._failed_keys:
                self._failed_keys[task.key].append(task)
            else:
                self._messages, self._began, self._first = [], now, None if self.ran else task
                self._captured, self._current = log_capture.Capture(_keep, self._messages), task
                log_capture.current.set(self._captured)
                yield task
                self.ran += 1

    def _call(self, task: ClaimedTask) -> tuple[StepInput, Any]:
        step, is_last = self._step, task is self._tasks[-1]
        try:
            params = step.parse(task.params)
        except ValueError as error:
            raise PermanentError(f"invalid params: {format_validation_error(error)}") from None
        given = StepInput(params)
        try:
            if step.arguments == [0, 1, 2] and not step.keywords:
                return given, step.handler(params, self._cache, is_last)
            about = Task(task.id, task.key, task.errors + 1)
            return given, step.call(step.handler, params, self._cache, is_last, about)
        except Exception as error:
            if not given.has_work:
                raise
            return given, error  # `finish_step` raises it, and sees to that work.

    def _saveable(self, result: Any) -> bytes:
        """Raises PermanentError if the attempt has not succeeded, though its handler returned."""
        if self._captured.mistake:
            raise PermanentError(self._captured.mistake)
        try:
            return check_params_size("its result", encode_exactly(result))
        except BaseException as unfit:  # Serialising runs the user's code, which may raise anything.
            raise PermanentError(f"the result cannot be saved: {text_of(unfit)}") from None

    def _end(self, task: ClaimedTask, ending: bytes | BaseException) -> None:
        self._captured.close()
        outcome = self._outcome(task, "done", ending, {}) if isinstance(ending, bytes) else self._judge(task, ending)
        with self._deciding:
            self._current = None
            if not self.stopped:
                self.ended.append(outcome)
                self._first = None

    def _judge(self, task: ClaimedTask, error: BaseException) -> TaskOutcome:
        error = ungroup(error)
        status, failure = classify(error), describe_failure(error)
        detail = {
            "error": failure.get("error") or failure.get("metadata", {}).get("skipped"),
            "traceback": failure.get("metadata", {}).get("traceback"),
        }
        line = [task]
        if status != "skipped" and task.key is not None:
            self._failed_keys[task.key] = line
        if status == "failed":
            self._retries.add(line)
        return self._outcome(task, status, None, detail)

    def _outcome(self, task: ClaimedTask, status: Any, value: bytes | None, detail: dict[str, Any]) -> TaskOutcome:
        if self._messages:
            detail["messages"] = self._messages
        took = (monotonic_ns() - self._began) // 1000
        encoded = encode(detail) if detail else None
        return TaskOutcome(task.number, task.errors + 1, status, took, value, encoded, task.retries)

    def _close_cache(self) -> Iterator[Any]:
        """Closes what the cache holds, the newest first, and yields the closings that must be awaited."""
        for value in reversed(list(self._cache.values())):
            try:
                close: Any = getattr(value, "aclose", None) or getattr(value, "close", None)
                if callable(close) and inspect.isawaitable(closing := close()):
                    yield closing
            except (Exception, SystemExit):
                log.exception("step %s could not close what its cache held", self.claimed.step.name)


def _keep(messages: list[tuple[str, str]], _: int, level: str, text: str) -> None:
    messages.append((level, text))


async def _logging_failure(closing: Any) -> None:
    try:
        await closing
    except Exception:
        log.exception("a step could not close what its cache held")
