"""Routes for starting and reading jobs."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from ....schemas.access import Caller
from ....schemas.errors import DataExpiredError, InvalidError
from ....schemas.jobs.ids import JobId
from ....schemas.jobs.models import JobFilter, JobInfo, JobQuery, JobRequest, Started
from ....schemas.jobs.operator_models import JobCount, LogEntry, Timings
from ....schemas.limits import BULK_JOBS, PAGE_ITEMS, WAIT_SECONDS
from ....schemas.paging import Page
from ....schemas.values.encoding import encode
from ....store.jobs import logs
from ....store.jobs.create import Start, start_together
from ....store.jobs.listing import list_ids, list_jobs
from ...jobs import payloads
from ...jobs.messages import read_message
from ...observability.tracing import trace_headers
from ..bodies import ExactRoute
from ..permissions import Once, Paged, Reader, Starter
from ..state import ApiState, State
from .causes import with_causes

router = APIRouter(route_class=ExactRoute, tags=["jobs"])


@router.post("/jobs", status_code=201, response_model=JobInfo)
async def start_job(state: State, caller: Starter, key: Once, request: JobRequest) -> Response:
    busy, traceparent = state.admission.refusal(request.flow), trace_headers().get("traceparent")
    start = Start(request, caller, key=key, busy=busy, traceparent=traceparent)
    return Response(await state.start(start), 201, media_type="application/json")


@router.post("/jobs/batch", status_code=201, response_model=Started)
async def start_many(
    state: State, caller: Starter, key: Once, requests: Annotated[list[JobRequest], Body(max_length=PAGE_ITEMS)]
) -> Response:
    """All of them or, if one is refused, none."""
    refusal, traceparent = state.admission.refusal, trace_headers().get("traceparent")
    starts = [Start(request, caller, busy=refusal(request.flow), traceparent=traceparent) for request in requests]
    return Response(await start_together(state.database, starts, key), 201, media_type="application/json")


@router.get("/jobs")
async def find_jobs(state: State, caller: Reader, query: Annotated[JobQuery, Query()]) -> Page[JobInfo]:
    """Main jobs, then sources, then receiver subjobs; in each, the newest tree first."""
    page = await list_jobs(state.database, caller, query)
    page.items = await with_causes(state, page.items)
    return page


@router.get("/jobs/count")
async def count_jobs(state: State, caller: Reader, wanted: Annotated[JobFilter, Query()]) -> JobCount:
    """The count that a bulk request by filter must state."""
    count = len(await list_ids(state.database, caller, wanted, BULK_JOBS + 1))
    return JobCount(count=min(count, BULK_JOBS), more=count > BULK_JOBS)


@router.get("/jobs/{id}")
async def read_job(state: State, caller: Reader, id: str, wait: Annotated[float, Query(ge=0)] = 0) -> JobInfo:
    """The job, once it is final or after `wait` seconds (300 at most)."""
    info = await (_when_final(state, caller, id, wait) if wait else state.job(caller, id))
    return (await with_causes(state, [info]))[0] if info.waiting_for else info


async def _when_final(state: ApiState, caller: Caller, id: str, wait: float) -> JobInfo:
    with state.waiters.watching(JobId.parse(id)) as ending:
        info = await state.job(caller, id)
        if not info.final:
            await asyncio.wait([ending], timeout=min(wait, WAIT_SECONDS))
            return (ending.done() and ending.result()) or await state.job(caller, id)
    return info


@router.get("/jobs/{id}/request", response_class=Response)
async def read_request_data(
    state: State, caller: Reader, id: str, mended: bool = False, decoded: bool = False
) -> Response:
    """A receiver subjob's payload as it was published, or a main job's parameters.

    With `mended`, the payload that a retry would send: an operator's, if one has mended it. With `decoded`, a
    payload of the format `registry` comes as JSON.
    """
    info = await state.job(caller, id)
    if info.kind == "main":
        return Response(encode(info.params), media_type="application/json")
    if info.kind == "source":
        raise InvalidError("a source has no request data: its subjobs have, and so has its main job")
    if not (message := await read_message(state.platform, info.channel, JobId.parse(id))):
        raise DataExpiredError("the request data has expired: Kafka no longer has the message")
    value = message.mended if mended and message.mended is not None else message.content.value
    value = await payloads.decoded(state.platform, info, value) if decoded else value
    return Response(value, headers={"X-Content-Type-Options": "nosniff"}, media_type="application/octet-stream")


@router.get("/jobs/{id}/log")
async def read_job_log(state: State, caller: Reader, id: str) -> Page[LogEntry]:
    """The platform's record of attempts and changes, with who made them."""
    await state.job(caller, id)
    return Page(items=await logs.job_log(state.database, JobId.parse(id)), next=None)


@router.get("/jobs/{id}/execution-log")
async def read_execution_log(state: State, caller: Reader, id: str, paging: Paged) -> Page[LogEntry]:
    """What the handler logged or printed, or the ESB sent."""
    await state.job(caller, id)
    return await logs.execution_log(state.database, JobId.parse(id), paging)


@router.get("/jobs/{id}/timings")
async def read_timings(state: State, caller: Reader, id: str) -> Timings:
    return await logs.timings(state.database, await state.job(caller, id))
