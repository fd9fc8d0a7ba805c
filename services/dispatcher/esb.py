"""Runs a claimed job by calling its ESB scenario."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from ...schemas.backoff import backoff
from ...schemas.errors import Unavailable, UnreachableError
from ...schemas.jobs.mistakes import REACHED, unreached, unstated
from ...schemas.jobs.reports import scenario_outcome
from ...schemas.jobs.tree import RUN_PROVISIONAL, Outcome
from ...schemas.kafka.events import FinalStatus, ScenarioEnd
from ...schemas.limits import BODY_BYTES
from ...schemas.registry.models import Flow
from ...schemas.values.encoding import format_validation_error
from ...schemas.values.exact import quote_long_fractions
from ...store.database import Database
from ...store.jobs.leases import Claim, JobEnd
from ...store.kafka import mistakes
from ...store.registry import flows
from ...store.runs import checkpoints
from ...streams.background.supervisor import retry_forever
from ...streams.consuming.progress import ReadProgress
from ..worker.execution.thread_pool import Stopped
from ..worker.jobs.run import Run
from .http_calls import CallError, Calls, Reply

_BUSY = 408, 429, 503
_STATED: dict[str, FinalStatus] = {"done": "done", "error": "error", "failed": "error", "aborted": "aborted"}
"""What the `status` of a reply without `sources` stands for. The body is the scenario's own, and may have any other."""
_LONGEST_PAUSE_SECONDS = 15.0
_ROLLUP_SECONDS = 10


class Scenarios:
    def __init__(self, database: Database, calls: Calls, progress: ReadProgress) -> None:
        self._database, self._calls, self._progress = database, calls, progress
        self._versions: dict[tuple[str, int], Flow] = {}

    async def execute(self, run: Run) -> JobEnd:
        claim, version = run.claim, (run.claim.row["flow"], run.claim.row["flow_version"])
        if version not in self._versions:
            read = partial(flows.read_version, self._database, *version)
            self._versions[version] = await retry_forever("reading a flow", read)
        flow = self._versions[version]
        try:
            reply = await run.stoppable(lambda: self._call(flow, claim))
        except (Unavailable, CallError, Stopped) as error:
            return _presume_failed(claim, error)
        if reply.status >= 300:
            return _presume_failed(claim, reply, permanent=reply.status < 500)
        if not reply.whole:
            return _presume_failed(claim, f"its reply is past the limit of {BODY_BYTES:,} bytes", permanent=True)
        try:
            outcome = _read_outcome(flow, reply)
        except ValidationError as error:
            cause = format_validation_error(error)
            return _presume_failed(claim, f"its reply cannot be understood: {cause}", permanent=True)
        if outcome is None and reply.status != HTTPStatus.ACCEPTED:
            with suppress(UnreachableError):
                await mistakes.warn(self._database, claim.root, unstated(reply.status))
        return JobEnd(claim.root, outcome)

    async def _call(self, flow: Flow, claim: Claim) -> Reply:
        """Calls again, under the same key, for as long as the ESB has plainly not begun the work."""
        claim = await self._with_latest_cursors(claim) if claim.root.run and flow.subjobs else claim
        body, give_up = claim.assignment(flow).model_dump_json().encode(), time.monotonic() + flow.patience
        headers = {"Content-Type": "application/json", "Idempotency-Key": str(claim.root)}
        failures = 0
        while True:
            try:
                reply = await self._calls.post(flow, body, headers, flow.timeout)
                if reply.status in _BUSY:
                    raise Unavailable(str(reply), retry_after=reply.retry_after)
                if failures and reply.status < 300:
                    await self._note(claim, REACHED)
                return reply
            except Unavailable as error:
                pause = max(error.retry_after or 0, min(backoff(0.5, failures := failures + 1), _LONGEST_PAUSE_SECONDS))
                if time.monotonic() + pause > give_up:
                    raise
                if failures == 1:
                    await self._note(claim, unreached(error, flow.patience))
                await asyncio.sleep(pause)

    async def _note(self, claim: Claim, text: str) -> None:
        with suppress(UnreachableError):
            await mistakes.warn(self._database, claim.root, text, lasting=False)

    async def _with_latest_cursors(self, claim: Claim) -> Claim:
        """An ESB's checkpoints come through Kafka. If the rollup is far behind, an older cursor only repeats work."""
        with suppress(TimeoutError, UnreachableError):
            async with asyncio.timeout(_ROLLUP_SECONDS):
                await self._progress.wait_for_rollup()
        cursors = await retry_forever("reading checkpoints", partial(checkpoints.read, self._database, [claim.root.id]))
        return claim._replace(cursors=cursors.get(claim.root.id, {}))


def _presume_failed(claim: Claim, cause: object, *, permanent: bool = False) -> JobEnd:
    """The scenario may be running after all, and then its own `job.finished` outranks this."""
    outcome = Outcome(RUN_PROVISIONAL, 1, "error", 0, {"error": f"calling the ESB: {cause}"})
    return JobEnd(claim.root, outcome, permanent)


def _read_outcome(flow: Flow, reply: Reply) -> Outcome | None:
    body: Any = reply.body.decode("utf-8-sig", errors="replace") or None
    with suppress(ValueError):
        body = from_json(quote_long_fractions((body or "").encode()))
    said: dict[str, Any] = body if hasattr(body, "keys") else {}
    said, body = said | {name: reply.redact(said[name]) for name in said.keys() - {"status"}}, reply.redact(body)
    if reply.status == HTTPStatus.MULTI_STATUS and said.get("status") != "done":  # A part of the work may have failed.
        said["error"] = said.get("error") or str(reply)
    implied = "error" if said.get("error") else "done"
    if said.get("sources") is not None:
        return scenario_outcome(ScenarioEnd.model_validate({"status": implied} | said))
    if flow.subjobs:
        return None
    if (status := _STATED.get(str(said.get("status")).lower(), implied)) != "done":
        return scenario_outcome(ScenarioEnd(status=status, error=str(said.get("error") or reply), result=body))
    return scenario_outcome(ScenarioEnd(status="done", sources=0, result=body))
