"""Routes for jobs."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from ...schemas.errors import DataExpiredError, InvalidError
from ...schemas.ids import JobId
from ...schemas.jobs import JobInfo, JobQuery, JobRequest, Retried, RetryRequest
from ...schemas.limits import WAIT_SECONDS
from ...schemas.paging import Page
from ...schemas.tree import Leaf
from ...schemas.values import encode
from ...store import retries
from ...store.listing import list_jobs
from ..retrying import read_messages, retry_job
from .state import State

router = APIRouter(tags=["jobs"])


@router.post("/jobs", status_code=201)
async def start_job(state: State, request: JobRequest) -> JobInfo:
    return await state.start(request)


@router.get("/jobs")
async def find_jobs(state: State, query: Annotated[JobQuery, Query()]) -> Page[JobInfo]:
    """Main jobs, then sources, then receiver subjobs; in each, the newest tree first."""
    return await list_jobs(state.database, query)


@router.get("/jobs/{id}")
async def read_job(state: State, id: str, wait: Annotated[float, Query(ge=0)] = 0) -> JobInfo:
    """The job, once it is final or after `wait` seconds (300 at most)."""
    job = JobId.parse(id)
    info = await state.read(job)
    if wait and not info.final:
        return await state.waiters.wait(job, min(wait, WAIT_SECONDS)) or await state.read(job)
    return info


@router.get("/jobs/{id}/request", response_class=Response)
async def read_request_data(state: State, id: str) -> Response:
    """A receiver subjob's payload as it was published, or a main job's parameters."""
    job = JobId.parse(id)
    info = await state.read(job)
    if job.kind == "main":
        return Response(encode(info.params), media_type="application/json")
    if job.kind == "source":
        raise InvalidError("a source has no request data: its subjobs have, and so has its main job")
    forest, leaf = await retries.load_job(state.database, job)
    assert isinstance(leaf, Leaf)
    for message in await read_messages(state.platform, info.channel, forest, [leaf]):
        headers = {"X-Content-Type-Options": "nosniff"}
        return Response(message.content.value, headers=headers, media_type="application/octet-stream")
    raise DataExpiredError("the request data has expired: Kafka no longer has the message")


@router.post("/jobs/{id}/retry")
async def retry(state: State, id: str, request: Annotated[RetryRequest | None, Body()] = None) -> Retried:
    """Runs the job's own code again if that failed or it has no children, and otherwise its failed leaves."""
    job = JobId.parse(id)
    retried, refused = await retry_job(state.platform, job, request or RetryRequest())
    return Retried(**dict(await state.read(job)), retried=retried, refused=refused)
