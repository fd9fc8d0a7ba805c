"""An operator's changes to jobs, one or many."""

from ...schemas.access import Caller
from ...schemas.errors import CountChangedError, TooLargeError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.operator_actions import find_failures
from ...schemas.jobs.operator_models import BulkRequest, BulkResult
from ...schemas.limits import BULK_JOBS
from ...store.jobs import operator_actions
from ...store.jobs.job_reads import read_roots
from ...store.jobs.listing import list_ids
from ...store.jobs.resolutions import resolve_below
from ..platform import Platform
from .retries import chunks, retry_jobs


async def change_jobs(platform: Platform, caller: Caller, request: BulkRequest) -> BulkResult:
    """Works a portion at a time, so that the rollup is never kept waiting for long."""
    jobs = await _select(platform, caller, request)
    if request.action == "retry":
        return await retry_jobs(platform, caller.name, jobs, request)
    changed = 0
    for chunk in chunks(jobs):
        if request.comment is not None:
            changed += await resolve_below(platform.database, chunk, find_failures, caller.name, request.comment)
            continue
        async with platform.database.transaction() as connection:
            if request.priority is not None:
                changed += await operator_actions.set_priority(connection, chunk, request.priority, caller.name)
            else:
                act = operator_actions.abort if request.action == "abort" else operator_actions.delete
                changed += await act(connection, chunk, caller.name)
    return BulkResult(matched=len(jobs), changed=changed, resolved=changed if request.comment else 0)


async def _select(platform: Platform, caller: Caller, request: BulkRequest) -> list[JobId]:
    if request.filter is None:
        named = {JobId.parse(job) for job in request.ids or ()}
        roots = await read_roots(platform.database, {job.root for job in named})
        return sorted(job for job in named if job.root in roots and caller.sees(roots[job.root].department))
    jobs = await list_ids(platform.database, caller, request.filter, BULK_JOBS + 1)
    if len(jobs) > BULK_JOBS:
        raise TooLargeError(f"more jobs match than the limit of {BULK_JOBS:,}: narrow the filter")
    if len(jobs) > (request.count or 0):
        raise CountChangedError(f"{len(jobs)} jobs match now, and not {request.count}: nothing was changed")
    return sorted(jobs)
