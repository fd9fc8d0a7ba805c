"""Reports over HTTP."""

import asyncio

from fastapi import APIRouter, Request

from ...schemas.errors import InvalidError, JobNotFoundError
from ...schemas.events import parse_events
from ...schemas.ids import JobId, parse_root
from .state import State

router = APIRouter(tags=["reports"])


@router.post("/events", status_code=202)
async def report_events(state: State, request: Request) -> dict[str, int]:
    """Takes an array of the events of the Kafka contract: all of them or, if one is bad, none."""
    events, problems = parse_events(await request.body())
    if problems:
        raise InvalidError("; ".join(problems[:10]))
    refs = list({parse_root(event.root) for event in events})
    for ref, job in zip(refs, await asyncio.gather(*(state.read(JobId(ref.id)) for ref in refs)), strict=True):
        if ref.run > job.run:
            raise JobNotFoundError(ref)
    await state.reporter.send(
        [(parse_root(event.root).id, event.model_dump_json(exclude_unset=True).encode()) for event in events]
    )
    return {"accepted": len(events)}
