"""Works a pipeline: each cycle saves what has ended and claims what its steps have room for."""

import asyncio
import logging
from functools import partial
from time import monotonic, monotonic_ns

from ....schemas.pipelines.models import USUAL_BATCH, next_batch_size
from ....sdk.pipelines.definition import PipelineDefinition
from ....store.database import NotifyListener
from ....store.pipelines import batch_leases, overwritten_tasks
from ....store.pipelines.batch_leases import Claimed, Load
from ....store.pipelines.pipelines import previous_steps
from ....store.pipelines.task_claims import ClaimedTask
from ....store.pipelines.task_outcomes import BatchProgress
from ....streams.background import watchdog
from ....streams.background.supervisor import retry_forever
from ..publisher import KafkaPublisher
from .batch import Batch
from .publish_results import publish

log = logging.getLogger("anabranch")

_IDLE_SECONDS = 1.0
_SAVE_SECONDS = 0.25
_LAST_SAVE_SECONDS = 3
_CHECK_SECONDS = 5


class PipelineRunner:
    def __init__(self, definition: PipelineDefinition, robot: str, publisher: KafkaPublisher) -> None:
        self._definition, self._robot, self._publisher = definition, robot, publisher
        self._database, self._lease_seconds = publisher.database, publisher.cluster.settings.lease_seconds
        names = list(definition.steps)
        self._following = dict(zip(names, [*names[1:], None], strict=True))
        self._previous = previous_steps(names)
        self._running: set[asyncio.Task[None]] = set()
        self._checks: set[asyncio.Task[None]] = set()
        self._threads = dict.fromkeys(names, 1)
        self._batches: dict[int, Batch] = {}
        self._sizes = dict.fromkeys(names, USUAL_BATCH)
        self._draining = False
        self._cycling = asyncio.Lock()
        self.listener = NotifyListener(self._database, "anabranch_tasks")

    @property
    def held(self) -> list[tuple[int, int]]:
        return [batch.claimed[:2] for batch in list(self._batches.values())]

    def renewed(self, leases: set[tuple[int, int]], asked: int) -> None:
        """Called from the heartbeat's thread."""
        for batch in list(self._batches.values()):
            if batch.claimed[:2] in leases:
                batch.renewed(asked)

    async def run(self) -> None:
        while True:
            watchdog.tick()
            async with self._cycling:
                pause = await self._cycle()
            await self.listener.wait(min(pause, _SAVE_SECONDS if self._batches else _IDLE_SECONDS))

    async def drain(self, seconds: float) -> None:
        """Running tasks get so many seconds to end and be saved, and the rest of their batches goes back."""
        self._draining, deadline = True, monotonic() + seconds
        for batch in self._batches.values():
            batch.last_call = True
        if self._running:
            for late in (await asyncio.wait(self._running, timeout=seconds))[1]:
                late.cancel()
        left = max(deadline - monotonic(), 0) if self._batches else 0
        # It is not cancelled, since it may yet save its outcomes while other work drains.
        await asyncio.wait([asyncio.create_task(self._last_cycle())], timeout=left + _LAST_SAVE_SECONDS)

    async def _last_cycle(self) -> None:
        async with self._cycling:
            for batch in self._batches.values():
                batch.let_go()
                batch.over = True
            await self._cycle()

    async def _cycle(self) -> float:
        """Returns the seconds until it is worth another."""
        name, busy = self._definition.name, dict.fromkeys(() if self._draining else self._definition.steps, 0)
        reports: list[BatchProgress] = []
        for lease, batch in self._batches.items():
            step, over = batch.claimed.step, batch.over
            ended, kept = batch.take_outcomes(), batch.take_kept()
            if ended or over or kept:
                following = self._following[step.name]
                reports.append(BatchProgress(batch.claimed.pipeline, lease, step.name, ended, over, following, kept))
            if not (over or batch.outlasting) and step.name in busy:
                busy[step.name] += 1
        if not reports:
            free = {step: self._previous[step] for step, count in busy.items() if count < self._threads[step]}
            if (pause := await batch_leases.seconds_until_work(self._database, name, free)) != 0:
                return pause or _IDLE_SECONDS
        loads = {step: Load(count, self._sizes[step], self._previous[step]) for step, count in busy.items()}
        exchange = partial(
            batch_leases.save_and_claim, self._database, name, self._robot, reports, loads, self._lease_seconds
        )
        asked = monotonic_ns()
        exchanged = await retry_forever(f"pipeline {name}", exchange)
        claimed = await retry_forever(f"pipeline {name}", partial(batch_leases.read_batches, self._database, exchanged))
        for lease in exchanged.lost:
            self._batches[lease].let_go()
        for report in reports:
            if report.over:
                del self._batches[report.lease]
        for each in claimed:
            self._start(each, asked)
        return _IDLE_SECONDS if claimed else 0.005

    def _start(self, claimed: Claimed, asked: int) -> None:
        batch = Batch(claimed, self._definition.steps[claimed.step.name], asked, self._lease_seconds)
        batch.last_call = self._draining
        self._batches[claimed.lease], self._threads[claimed.step.name] = batch, claimed.step.threads
        self._running.add(task := asyncio.create_task(self._run_batch(batch)))
        task.add_done_callback(self._running.discard)

    async def _run_batch(self, batch: Batch) -> None:
        began, step = monotonic_ns(), batch.claimed.step
        try:
            async with asyncio.timeout(step.max_run_time) as limit:
                await batch.run()
                seconds, size = (monotonic_ns() - began) / 1e9, self._sizes[step.name]
                self._sizes[step.name] = next_batch_size(size, len(batch.claimed.tasks), batch.ran, seconds)
                if batch.stopped and (limit.expired() or not self._draining):
                    batch.overran()
                if step.channel and monotonic_ns() < batch.leased_until:
                    batch.to_save += await publish(self._publisher, self._definition, batch, step.channel)
            if batch.outlasting:
                await batch.hold_key(batch.outlasting)
        except (asyncio.CancelledError, TimeoutError):
            pass  # What Kafka has not acknowledged goes back.
        except Exception:
            log.exception("a batch of step %s failed, and what it has not saved goes back", step.name)
        finally:
            batch.let_go()
            batch.over = True
            self.listener.wake()
            if batch.cut_short:
                self._checks.add(check := asyncio.create_task(self._check_late_write(batch.claimed, *batch.cut_short)))
                check.add_done_callback(self._checks.discard)

    async def _check_late_write(self, claimed: Claimed, task: ClaimedTask, had_threads: asyncio.Task[bool]) -> None:
        if await had_threads and task.key is not None:
            log.warning("the cancelled handler of task %s has returned, and may have written", task.id)
            now = self._publisher.clock.now()
            late = overwritten_tasks.LateReturn(claimed.step.name, claimed.lease, task.number, task.id, task.key, now)
            failing = partial(overwritten_tasks.fail_last, self._database, self._definition.name, late)
            while not await retry_forever("checking for a late write", failing):
                await asyncio.sleep(_CHECK_SECONDS)
