"""A pipeline's runs. Each is a main job, which ends when no task can go on."""

from typing import Any

from ..schemas.access import Caller
from ..schemas.errors import AnabranchError
from ..schemas.jobs import JobInfo, JobRequest, Launch
from ..schemas.reports import RootReport
from ..schemas.tally import count
from ..schemas.tree import Outcome
from . import trees
from .database import Connection, hint
from .starts import Start, create_jobs
from .task_lines import Lines, locked

_BUSY = """
    select exists (select from anabranch.batch_leases where pipeline = $1)
        or exists (select from anabranch.ready_tasks where pipeline = $1 and step = any($2))
        or exists (select from anabranch.task_inbox where pipeline = $1)
"""
_FAILED_SINCE = (
    "select count(*) from anabranch.tasks where pipeline = $1 and status = 'error' and (open or changed >= $2)"
)


async def start(
    connection: Connection,
    caller: Caller,
    name: str,
    launch: Launch = "manual",
    scheduled: int | None = None,
    **options: Any,
) -> JobInfo | None:
    """Inside a transaction. The options are fields of `JobRequest`.

    None means that a run is in progress, or that a trigger asked and the pipeline is disabled.
    """
    async with locked(connection, caller, name) as lines:
        if lines.row["running"] or (launch != "manual" and not lines.spec.enabled):
            return None
        request = JobRequest(
            flow=name, external=True, department=lines.spec.department, metadata={"pipeline": name}, **options
        )
        [job] = await create_jobs(connection, [Start(request, caller, launch, scheduled, standalone=True)])
        if isinstance(job, AnabranchError):
            raise job
        await connection.execute("update anabranch.pipelines set run = $2 where id = $1", lines.id, int(job.id, 16))
        await hint(connection, "anabranch_tasks")
        return job


async def end_if_idle(lines: Lines) -> None:
    """It is `done` only if it leaves no task failed or stuck."""
    connection = lines.connection
    if await connection.fetchval(_BUSY, lines.id, list(lines.spec.ranks)):
        return
    forest = await trees.lock(connection, [lines.row["run"]])
    for root in forest.roots.values():
        failed, stuck = (
            await connection.fetchval(_FAILED_SINCE, lines.id, root.started),
            count(lines.tallies, "waiting"),
        )
        outcome = Outcome(0, 1, "done")
        if failed or stuck:
            outcome = Outcome(0, 1, "error", 0, {"error": f"{failed} tasks have failed, and {stuck} more cannot go on"})
        await trees.apply(connection, forest, [RootReport(root.ref, outcome, forest.now)])
