"""Claims main jobs and runs their flows."""

import asyncio
import logging
from collections.abc import Iterable
from functools import partial
from typing import Any

from pydantic import ValidationError

from ...schemas.errors import PermanentError, Skip
from ...schemas.ids import JobId, RootRef
from ...schemas.status import Status
from ...schemas.tree import Outcome
from ...schemas.values import explain, storable_result
from ...sdk.app import FlowDefinition
from ...sdk.handles import Job
from ...sdk.source import Sources
from ...store import leases
from ...store.database import Hints
from ...store.leases import Claim, Ending, Robot
from ...streams.batching import Batcher
from ...streams.supervision import persist
from .outcomes import describe_failure
from .publisher import KafkaPublisher
from .threads import awaitable

log = logging.getLogger("anabranch")

_POLL_SECONDS = 1.0


class FlowRunner:
    def __init__(self, flows: dict[str, FlowDefinition], robot: Robot, slots: int, publisher: KafkaPublisher) -> None:
        self._flows, self._robot, self._slots, self._publisher = flows, robot, slots, publisher
        self._database, self._lease_seconds = publisher.database, publisher.cluster.settings.lease_seconds
        self._handlers = {name: awaitable(flow.handler, slots) for name, flow in flows.items()}
        self._finish = Batcher[Ending, bool](self._finish_all)
        self._running: dict[RootRef, asyncio.Task[None]] = {}
        self._in_code: dict[RootRef, str | None] = {}
        """The jobs whose handlers are running, and why each was told to stop."""
        self._more_waiting = self._draining = False
        self._claiming = asyncio.Lock()
        self.hints = Hints(self._database, "anabranch_ready")

    @property
    def held(self) -> list[RootRef]:
        return list(self._running)

    async def claim(self) -> None:
        while not self._draining:
            async with self._claiming:
                free = self._slots - len(self._running)
                claims = await leases.claim(self._database, self._robot, free, self._lease_seconds) if free else []
                for claim in claims:
                    self._running[claim.root] = asyncio.create_task(self._run(claim))
                self._more_waiting = len(claims) == free
            if not self._more_waiting or len(self._running) == self._slots:
                await self.hints.wait(_POLL_SECONDS)

    def stop(self, roots: Iterable[RootRef], reason: str) -> None:
        for root in roots:
            if root in self._in_code and not self._in_code[root]:
                self._in_code[root] = reason
                self._running[root].cancel()

    async def drain(self, seconds: float) -> None:
        """Claims no more. A job that does not end in time is stopped, and fails as if its robot had died."""
        self._draining = True
        async with self._claiming:
            for patience in seconds, 3:
                if self._running:
                    await asyncio.wait(self._running.values(), timeout=patience)
                    self.stop(self.held, f"robot {self._robot.name!r} was stopped while it ran")

    async def _run(self, claim: Claim) -> None:
        sources = Sources(self._publisher, str(claim.root))
        job = Job(str(JobId(claim.root.id)), claim.flow, claim.attempt, claim.priority, sources)
        status: Status = "done"
        detail: dict[str, Any]
        permanent, self._in_code[claim.root] = False, None
        try:
            try:
                detail = {"result": storable_result(await self._call(claim, job))}
            except BaseException as error:
                if isinstance(error, GeneratorExit):
                    raise
                reason = self._in_code[claim.root]
                status, permanent = "skipped" if isinstance(error, Skip) else "error", isinstance(error, PermanentError)
                detail = {"error": reason} if reason else describe_failure(error)
            finally:
                del self._in_code[claim.root]
            detail["metadata"] = storable_result(job.metadata | detail.get("metadata", {}) or None)
            stored = {name: value for name, value in detail.items() if value is not None}
            outcome = Outcome(0, 1, status, await sources.end(), stored or None)
            if not await self._finish(Ending(claim.root, outcome, permanent)):
                log.warning("job %s ended as %s after it had lost its lease, which does not count", job.id, status)
        finally:
            del self._running[claim.root]
            if self._more_waiting:
                self.hints.wake()

    async def _call(self, claim: Claim, job: Job) -> Any:
        try:
            params = self._flows[claim.flow].parameters.parse(claim.params)
        except ValidationError as error:
            raise PermanentError(f"invalid parameters: {explain(error)}") from None
        return await self._handlers[claim.flow](job, **params)

    async def _finish_all(self, endings: list[Ending]) -> list[bool]:
        return await persist("finishing jobs", partial(leases.finish, self._database, endings))
