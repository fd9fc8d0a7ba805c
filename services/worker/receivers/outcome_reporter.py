"""Reports what became of deliveries, and settles each once Kafka has its final outcome."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any, Literal

from pydantic_core import from_json

from ....schemas.errors import Skip
from ....schemas.jobs.replays import OVERTAKEN, REPLAY_SOURCE
from ....schemas.jobs.status import Status
from ....schemas.kafka.records import Rejection, stored_key
from ....schemas.limits import COPY_BYTES
from ....schemas.values.encoding import SECOND, encode, encode_result, text_of
from ....schemas.values.masking import hide_secrets
from ....sdk.jobs.source import Sources
from ....store.kafka.rejected import reject
from ....streams.background.supervisor import retry_forever
from ....streams.consuming.offset_window import Window
from ....streams.event_writer import EncodedEvent
from ..execution.executor import Listener
from ..execution.failures import describe_failure
from ..execution.hung_threads import Overwritten
from ..execution.thread_pool import Stopped
from ..publisher import KafkaPublisher
from .abort_cache import Aborts, Dropped, NothingToReport
from .calling import Unreadable
from .delivery import Delivery
from .packing import DETAIL_BYTES, Line, Settled, SettledOutcomes, address, pack_lines, pack_outcomes
from .retry_guard import AlreadyHandled, MaybeOvertaken, Overtaken, RetryGuard

_GATHER_SECONDS = 0.1
_LOOK_SECONDS = 0.005


class Outcomes(Listener[Delivery]):
    def __init__(
        self, publisher: KafkaPublisher, aborts: Aborts, on_settled: Callable[[], None], saturated: Callable[[], bool]
    ) -> None:
        self._publisher, self._aborts, self._on_settled, self._saturated = publisher, aborts, on_settled, saturated
        self._now = publisher.clock.now
        self._settled: SettledOutcomes = defaultdict(Settled)
        self._lines: deque[Line] = deque()
        self._lines_due = self._has_dropped = False
        self._events: list[EncodedEvent] = []
        self._rejections: list[Rejection] = []
        self._ending: list[Sources] = []
        self._final: defaultdict[Window, list[int]] = defaultdict(list)
        self._flushing: asyncio.Task[None] | None = None
        self._awaiting: list[asyncio.Future[None]] = []
        self.guard = RetryGuard(publisher, self._reported)
        self._guarded = self.guard.keys

    def unwanted(self, task: Delivery) -> Stopped | None:
        if task.route.root in self._aborts.by_root:
            return self._aborts.covering(task.id, task.origin.place, task.asked)
        return None

    def refusal(self, task: Delivery) -> Stopped | None:
        if task.urgency and task.replaced:
            return NothingToReport("another retry takes its place")
        return self.unwanted(task) or self.guard.refusal(task)

    def announce(self, tasks: list[Delivery], now: int) -> asyncio.Future[None] | None:
        """A retry with a key waits until Kafka has its start, and with that the end of the one before it.

        Whatever then becomes of this worker, the next one's guard knows which of the key's retries have run.
        """
        retries = [each for each in tasks if each.urgency and each.key is not None and not each.announced]
        for task in retries:
            task.announced = True
            self.started(task, now)
        return self._when_sent() if retries else None

    def logged(self, task: Delivery, number: int, level: str, text: str) -> None:
        self._lines.append((task.route, task.attempt, (task.seq, self._now(), number, level, text)))
        if not self._lines_due:
            self._lines_due = True
            self._publisher.loop.call_soon_threadsafe(self._flush_soon, context=Context())

    def refunded(self, task: Delivery) -> None:
        """A higher run lets the same attempt be reported anew."""
        if task.sources:
            task.sources.ended = True
            self._ending.append(task.sources)
            self._flush_soon()
        task.sources, task.run = None, task.run + 1

    def started(self, task: Delivery, started: int) -> None:
        self._add(task, {"type": "receiver.started", "at": started})

    def succeeded(self, task: Delivery, result: Any, started: int, ended: int) -> None:
        if self._guarded and task.key in self._guarded:
            self.guard.ended(task, done=True)
        json = None if result is None else encode_result(result)
        if not self._packed(task, "done", json, started, ended):
            self._finished(task, "done", started, ended, {"result": json and from_json(json)})

    def failed(self, task: Delivery, status: Status, error: BaseException, started: int, ended: int) -> None:
        if status != "retry" and task.key in self._guarded:
            self.guard.ended(task, done=False)
        if isinstance(error, NothingToReport):
            self.refunded(task)
            self._final[task.window].append(task.offset)
            return self._flush_soon()
        if isinstance(error, AlreadyHandled):
            return self._restate(task, error, started, ended)
        if isinstance(error, Overtaken) and task.id.source == REPLAY_SOURCE and not task.is_forced:
            status, error = "skipped", Skip(OVERTAKEN)
        if status == "skipped":
            reason = hide_secrets(text_of(error))
            if self._packed(task, status, encode(reason) if reason else None, started, ended):
                return None
        detail = describe_failure(error)
        if isinstance(error, Overtaken | MaybeOvertaken):
            status = "error"
        elif isinstance(error, Unreadable):
            started = ended
        elif isinstance(error, Dropped):
            detail["dropped"] = self._has_dropped = True
        if status in ("error", "aborted"):
            detail |= _copy_of(task)
        return self._finished(task, status, started, ended, detail)

    def overwritten(self, task: Delivery, error: Overwritten) -> None:
        """Its offset is settled and its sources have ended. One more attempt outranks the one that succeeded."""
        self.guard.overwritten(task)
        task.attempt += 1
        now, sources = self._now(), len(task.sources.opened) if task.sources else 0
        event = {"type": "receiver.finished", "status": "error", "error": str(error), "started": now, "at": now}
        self._add(task, event | {"asked": task.asked, "sources": sources} | _copy_of(task))

    def rejected(self, rejection: Rejection, window: Window) -> None:
        self._rejections.append(rejection)
        self._final[window].append(rejection.offset)
        self._flush_soon()

    async def flushed(self) -> None:
        if self._flushing:
            await asyncio.shield(self._flushing)

    async def _reported(self) -> None:
        """Returns once Kafka has all that is known now. Under load, `flushed` would wait for later outcomes too."""
        await asyncio.shield(self._when_sent())

    def _when_sent(self) -> asyncio.Future[None]:
        self._awaiting.append(sent := self._publisher.loop.create_future())
        self._flush_soon()
        return sent

    def _restate(self, task: Delivery, handled: AlreadyHandled, started: int, ended: int) -> None:
        leaf = handled.leaf
        run, task.attempt, status, sources, stated = leaf.outcome
        detail = dict(stated or {})
        if handled.keeps_its_run:
            task.run, detail["sources"] = run, sources
        self._finished(task, status, leaf.started or started, leaf.finished or ended, detail)
        if status == "done" and handled.is_overwritten:
            self.overwritten(task, Overwritten())
        elif status == "done":
            self.freed.restated(task)

    def _packed(
        self, task: Delivery, status: Literal["done", "skipped"], detail: bytes | None, started: int, ended: int
    ) -> bool:
        """Reports the outcome in the dense form, if it fits that."""
        if task.sources is not None or task.position is None or (detail and len(detail) > DETAIL_BYTES):
            return False
        settled = self._settled[task.route, task.run, task.attempt, status]
        if detail:
            settled.details[len(settled.rows)] = detail
        settled.rows.append((task.seq, stored_key(task.key), task.position, started, ended))
        self._final[task.window].append(task.offset)
        if self._flushing is None:
            self._flush_soon()
        return True

    def _finished(self, task: Delivery, status: Status, started: int, ended: int, detail: dict[str, Any]) -> None:
        event = {"type": "receiver.finished", "status": status, "started": started, "at": ended, **detail}
        event.setdefault("asked", task.asked)
        if sources := task.sources:
            sources.ended, event["sources"] = True, len(sources.opened)
            self._ending.append(sources)
        self._add(task, event)
        if status != "retry":
            self._final[task.window].append(task.offset)
        elif sources:  # The next attempt opens its sources afresh, and their paths hold the run.
            task.sources, task.run = None, task.run + 1

    def _add(self, task: Delivery, event: dict[str, Any]) -> None:
        event |= address(task.route, task.run, task.attempt)
        event |= {"seq": task.seq, "key": stored_key(task.key), "position": task.position}
        self._events.append((task.route.root, encode(event)))
        self._flush_soon()

    def _flush_soon(self) -> None:
        self._flushing = self._flushing or asyncio.create_task(self._flush())

    async def _gather(self) -> None:
        """Handlers that wait end a few at a time, and each report costs Kafka and the rollup far more than an outcome.

        So outcomes gather for as long as a backlog keeps the handlers busy anyway, and nobody waits for the report.
        """
        until = self._now() + _GATHER_SECONDS * SECOND
        while self._saturated() and not self._awaiting and self._now() < until:
            await asyncio.sleep(_LOOK_SECONDS)

    async def _flush(self) -> None:
        while self._final or self._events or self._lines or self._ending or self._awaiting:
            await self._gather()
            events, self._events = self._events, []
            settled, self._settled = self._settled, defaultdict(Settled)
            final, self._final = self._final, defaultdict(list)
            rejections, self._rejections = self._rejections, []
            ending, self._ending = self._ending, []
            awaiting, self._awaiting = self._awaiting, []
            has_dropped, self._has_dropped = self._has_dropped, False
            self._lines_due = False
            events[:0] = pack_lines(self._lines.popleft() for _ in range(len(self._lines)))
            events += pack_outcomes(settled)
            settled.clear()
            sent = self._publisher.report_all(events)
            for sources in ending:
                await sources.end()
            if rejections:
                await retry_forever("storing rejected records", lambda rejections=rejections: self._reject(rejections))
            if has_dropped:
                await retry_forever("noting dropped messages", partial(self._aborts.save, self._publisher.database))
            await sent
            for window, offsets in final.items():
                window.settle(offsets)
            for waiter in awaiting:
                waiter.set_result(None)
            self._on_settled()
        self._flushing = None

    async def _reject(self, rejections: list[Rejection]) -> None:
        async with self._publisher.database.transaction() as connection:
            await reject(connection, rejections)


def _copy_of(task: Delivery) -> dict[str, Any]:
    return {"message": content} if (content := task.content).size <= COPY_BYTES else {}
