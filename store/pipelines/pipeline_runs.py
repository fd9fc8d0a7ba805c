"""A pipeline's main jobs: its runs, which end when no task can go on, and the trees that its batches publish."""

from typing import Any

from ...schemas.access import PLATFORM, Caller
from ...schemas.errors import LeaseLostError
from ...schemas.jobs.counters import count
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.models import JobInfo, JobRequest, Launch
from ...schemas.jobs.reports import RootReport
from ...schemas.jobs.tree import Outcome
from ..database import Connection, Database, notify
from ..jobs import operator_actions, trees
from ..jobs.create import Start, create_jobs
from ..registry.versions import department_in
from .locked_pipeline import LockedPipeline, lock_pipeline

_BUSY = """
    select exists (select from anabranch.batch_leases where pipeline = $1)
        or exists (select from anabranch.ready_tasks where pipeline = $1 and step = any($2))
        or exists (select from anabranch.task_inbox where pipeline = $1)
"""
_FAILED_SINCE = (
    "select count(*) from anabranch.tasks where pipeline = $1 and status = 'error' and (open or changed >= $2)"
)
_OWN_TREE = """
    update anabranch.batch_leases set tree = $3
    where (pipeline, lease) = ($1, $2) and least(expires, stop_by) >= anabranch.clock() returning true
"""


async def start(
    connection: Connection,
    caller: Caller,
    name: str,
    launch: Launch = "manual",
    scheduled: int | None = None,
    department: str | None = None,
    **options: Any,
) -> JobInfo | None:
    """Inside a transaction. The options are fields of `JobRequest`. The default department is the pipeline's.

    None means that a run is in progress, or that a trigger asked and the pipeline is disabled.
    """
    async with lock_pipeline(connection, caller, name) as locked:
        if locked.row["running"] or (launch != "manual" and not locked.spec.enabled):
            return None
        request = _request(name, department or locked.spec.department, **options)
        job = await _create(connection, Start(request, caller, launch, scheduled))
        await connection.execute("update anabranch.pipelines set run = $2 where id = $1", locked.id, int(job.id, 16))
        await notify(connection, "anabranch_tasks")
        return job


async def end_if_idle(locked: LockedPipeline) -> None:
    """It is `done` only if it leaves no task failed or stuck."""
    connection = locked.connection
    if await connection.fetchval(_BUSY, locked.id, list(locked.spec.ranks)):
        return
    forest = await trees.lock(connection, [locked.row["run"]])
    for root in forest.roots.values():
        failed = await connection.fetchval(_FAILED_SINCE, locked.id, root.started)
        stuck = count(locked.tallies, "waiting")
        outcome = Outcome(0, 1, "done")
        if failed or stuck:
            outcome = Outcome(0, 1, "error", 0, {"error": f"{failed} tasks have failed, and {stuck} more cannot go on"})
        await trees.apply(connection, forest, [RootReport(root.ref, outcome, forest.now)])


async def open_batch_tree(database: Database, name: str, pipeline: int, lease: int) -> str:
    """The job that a batch publishes its results in. Raises `LeaseLostError` if the batch may be another worker's."""
    async with database.transaction() as connection:
        # As it is stored: an admin may have moved the pipeline since the worker started.
        declared = await connection.fetchval("select declared from anabranch.pipelines where id = $1", pipeline)
        job = declared and await _create(connection, Start(_request(name, department_in(declared)), PLATFORM, "queue"))
        if not job or not await connection.fetchval(_OWN_TREE, pipeline, lease, int(job.id, 16)):
            raise LeaseLostError("the batch's lease has ended")
    return job.id


async def abort_tree(connection: Connection, root: int, reason: str) -> None:
    """For a batch that is taken back. A tree that was published whole is left to its receivers."""
    if await connection.fetchval("select own_status = 'running' from anabranch.main_jobs where root = $1", root):
        await operator_actions.abort(connection, [JobId(root)], "(pipeline)", f"{reason}, and its tasks will run again")


def _request(name: str, department: str, **options: Any) -> JobRequest:
    return JobRequest(flow=name, external=True, department=department, metadata={"pipeline": name}, **options)


async def _create(connection: Connection, start: Start) -> JobInfo:
    [job] = await create_jobs(connection, [start._replace(standalone=True)])
    return job
