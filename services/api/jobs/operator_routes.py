"""Routes for an operator's changes to jobs, for replays and for rejected records."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Request

from ....schemas.jobs.ids import JobId
from ....schemas.jobs.models import JobInfo
from ....schemas.jobs.operator_models import (
    BulkRequest,
    BulkResult,
    JobChange,
    RejectedRecord,
    Replay,
    Resolved,
    ResolveRequest,
    Retried,
    RetryRequest,
)
from ....schemas.jobs.replays import ReplayRequest
from ....schemas.limits import Name
from ....schemas.paging import Page
from ....store.idempotency import once_outside
from ....store.kafka import rejected, replayed_records
from ...jobs import payloads, replays
from ...jobs.operator_actions import change_jobs
from ...jobs.retries import retry_job
from ..access.access_routes import Number
from ..bodies import JsonRoute, verbatim
from ..permissions import Admin, Once, Operator, Paged
from ..state import State

router = APIRouter(route_class=JsonRoute, tags=["controls"])


@router.post("/jobs/bulk")
async def change_many(state: State, caller: Operator, key: Once, request: BulkRequest) -> BulkResult:
    reply = await once_outside(state.database, key, lambda: change_jobs(state.platform, caller, request))
    return BulkResult.model_validate_json(reply)


@router.post("/jobs/{id}/retry")
async def retry(
    state: State,
    caller: Operator,
    key: Once,
    id: str,
    http: Request,
    request: Annotated[RetryRequest | None, Body()] = None,
) -> Retried:
    """Runs again whatever has failed in the job and below it. A job with no children runs again in any case."""
    job = await state.job(caller, id)
    request = request or RetryRequest()
    payload = None if request.text is None else request.text.encode()
    if "data" in request.model_fields_set:
        payload = bytes(verbatim(http).data)
    if payload is not None and job.kind == "receiver":
        payload = await payloads.encoded(state.platform, job, payload, is_json=request.text is None)
    work = partial(retry_job, state.platform, caller.name, JobId.parse(id), request, payload)
    result = BulkResult.model_validate_json(await once_outside(state.database, key, work))
    job = await state.job(caller, id)
    return Retried(**dict(job), retried=result.changed, refused=result.refused, newly_resolved=result.resolved)


@router.post("/jobs/{id}/resolve")
async def resolve(state: State, caller: Operator, id: str, request: ResolveRequest) -> Resolved:
    """Makes the failures of the job and of all below it `skipped`. Whatever is still awaited stays so."""
    await state.job(caller, id)
    result = await change_jobs(state.platform, caller, BulkRequest(action="resolve", ids=[id], comment=request.comment))
    return Resolved(resolved=result.resolved)


@router.post("/jobs/{id}/abort")
async def abort(state: State, caller: Operator, id: str) -> JobInfo:
    """Stops the job and all below it, until an operator retries. A job that has ended stays as it is."""
    await state.job(caller, id)
    await change_jobs(state.platform, caller, BulkRequest(action="abort", ids=[id]))
    return await state.job(caller, id)


@router.patch("/jobs/{id}")
async def change(state: State, caller: Operator, id: str, wanted: JobChange) -> JobInfo:
    await state.job(caller, id)
    await change_jobs(state.platform, caller, BulkRequest(action="priority", ids=[id], priority=wanted.priority))
    return await state.job(caller, id)


@router.delete("/jobs/{id}", status_code=204)
async def delete(state: State, caller: Operator, id: str) -> None:
    """Aborts what is unfinished. A deleted subjob still counts in its parents."""
    await state.job(caller, id)
    await change_jobs(state.platform, caller, BulkRequest(action="delete", ids=[id]))


@router.post("/receivers/{name}/replay", status_code=201)
async def replay(state: State, caller: Operator, key: Once, name: Name, request: ReplayRequest) -> JobInfo:
    """Sends a past job's messages, or those of a time range, to this receiver alone. The job tracks that."""
    job = None if request.job_id is None else await state.job(caller, request.job_id)
    return await replays.begin(state.platform, caller, name, request, job, key)


@router.get("/rejected")
async def list_rejected(state: State, _: Admin, paging: Paged) -> Page[RejectedRecord]:
    """The newest first. A record that cannot be understood has no department, so only admins see them."""
    records = await rejected.records_before(state.database, paging.number(2**63 - 1), paging.limit + 1)
    return paging.page(records, lambda record: record.id)


@router.post("/rejected/{id}/replay", status_code=204)
async def replay_rejected(
    state: State, caller: Admin, id: Number, mending: Annotated[Replay | None, Body()] = None
) -> None:
    async with state.database.transaction() as connection:
        await replayed_records.keep_original(connection, id, mending or Replay(), caller.name)
        await rejected.replay(connection, state.platform.settings.topic_prefix, id, mending or Replay())


@router.delete("/rejected/{id}", status_code=204)
async def discard_rejected(state: State, _: Admin, id: Number) -> None:
    async with state.database.transaction() as connection:
        await rejected.discard(connection, id)
