"""Claims main jobs and holds them while they run, for a worker or the dispatcher."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from ....schemas.jobs.ids import RootRef
from ....store.database import KEPT_PLANS, NotifyListener
from ....store.jobs import leases
from ....store.jobs.leases import Claim, JobEnd
from ....store.registry.robots import Robot
from ....streams.background import watchdog
from ....streams.background.batcher import Batcher
from ....streams.background.supervisor import retry_forever
from ...observability import logs
from ...observability.tracing import traced_runs
from ...platform import Platform
from ..execution.thread_pool import Leftovers
from .run import Run

log = logging.getLogger("anabranch")

_POLL_SECONDS = 1.0
_ENDING_PER_SLOT = 4


class JobRunner:
    def __init__(
        self, platform: Platform, robot: Robot, slots: int, execute: Callable[[Run], Awaitable[JobEnd]]
    ) -> None:
        self.robot, self._slots, self._execute = robot, slots, traced_runs(execute)
        self._database, self._lease_seconds = platform.database, platform.settings.lease_seconds
        self._finish = Batcher[JobEnd, bool](
            lambda endings: retry_forever("finishing jobs", partial(self._end, endings))
        )
        self._running: dict[RootRef, Run] = {}
        self._ending = self._outlasting = 0
        self._leftovers = Leftovers("the flows", slots, self._make_room)
        self._more_waiting = self._draining = False
        self._claiming = asyncio.Lock()
        self.listener = NotifyListener(self._database, "anabranch_calls" if robot.flows is None else "anabranch_ready")

    @property
    def held(self) -> list[RootRef]:
        return list(self._running)

    @property
    def _free(self) -> int:
        """A job whose end is being saved gives up its slot, unless too many do, or there is only one slot.

        A plain flow that was stopped keeps its slot until its thread returns.
        """
        taken = len(self._running) + self._leftovers.count - self._outlasting
        return max(self._slots - taken + min(self._ending, _ENDING_PER_SLOT * (self._slots - 1)), 0)

    async def claim(self) -> None:
        while not self._draining:
            watchdog.tick()
            async with self._claiming:
                claims: list[Claim] = []
                if free := self._free:
                    async with self._database.transaction(KEPT_PLANS) as connection:
                        claims = await leases.claim(connection, self.robot, free, self._lease_seconds)
                for claim in claims:
                    run = self._running[claim.root] = Run(claim, self._leftovers)
                    run.task = asyncio.create_task(self._run(run))
                self._more_waiting = len(claims) == free
            if not self._more_waiting or not self._free:
                await self.listener.wait(_POLL_SECONDS)

    def stop(self, roots: Iterable[RootRef], reason: str) -> None:
        for root in roots:
            if run := self._running.get(root):
                run.stop(reason)

    async def drain(self, seconds: float) -> None:
        """Claims no more. A job that does not end in time is stopped, and fails as if its robot had died."""
        self._draining = True
        async with self._claiming:
            for patience in seconds, 3:
                if self._running:
                    await asyncio.wait([run.task for run in self._running.values()], timeout=patience)
                    self.stop(self.held, f"robot {self.robot.name!r} was stopped while it ran")

    async def _run(self, run: Run) -> None:
        logs.main_job.set(run.claim.root.id)
        try:
            ending = await self._execute(run)
            if run.thread and run.claim.row["takes_turns"]:
                await self._outlast(run.thread)
            if not await self._save(ending):
                log.info(
                    "job %s ended after it was aborted or had lost its lease, which does not count", run.claim.root
                )
        except Exception:
            log.exception("job %s is left to lose its lease", run.claim.root)
        finally:
            del self._running[run.claim.root]
            self._make_room()

    async def _outlast(self, thread: asyncio.Future[None]) -> None:
        """The heartbeat goes on naming the job, so that its turn is not given away while its code runs."""
        self._outlasting += 1
        try:
            await asyncio.wait([thread])
        finally:
            self._outlasting -= 1

    async def _save(self, ending: JobEnd) -> bool:
        self._ending += 1
        self._make_room()
        try:
            return await self._finish(ending)
        finally:
            self._ending -= 1

    def _make_room(self) -> None:
        if self._more_waiting:
            self.listener.wake()

    async def _end(self, endings: list[JobEnd]) -> list[bool]:
        async with self._database.transaction(KEPT_PLANS) as connection:
            return await leases.finish(connection, self.robot, endings)
