"""Job triggers. The transaction that ends a tree notes the triggers that follow it, and they fire from here."""

from collections.abc import Collection, Sequence

from ...schemas.access import Caller
from ...schemas.errors import FlowNotFoundError, InvalidError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.models import JobInfo
from ...schemas.triggers.firing_policy import Decision
from ...schemas.triggers.models import JobTrigger
from ..database import Connection, Database, Row
from ..jobs import trees
from ..jobs.job_reads import COLUMNS, describe_rows
from ..registry import flows
from ..sql import transpose
from .due_triggers import claiming, process_due
from .firings import FiringInput, PendingFiring, fire
from .trigger_rows import Stored, read_trigger

_DUE = claiming("""
    type = 'job' and due <= anabranch.clock()
    and exists (select from anabranch.follow_ups where trigger = known.id and pending offset 0)
    order by fired limit 20
""")
_PENDING = """
    select root, trigger, status from unnest($1::bigint[]) as wanted (id),
        lateral (select * from anabranch.follow_ups where trigger = id and pending order by root limit 100) as found
"""
_THESE = "root = any($1) and (root, trigger) in (select * from unnest($1::bigint[], $2::bigint[]))"
_LINK = "update anabranch.main_jobs set follow_ups = follow_ups || $2::bigint[] where root = $1"
_FIRED = "update anabranch.triggers set fired = $2, fault = null where id = $1"
_LEADS_TO = """
    with recursive reached (flow) as (
        select $1::text
        union select next.flow from reached join anabranch.triggers as next on after_flow = reached.flow and id <> $3
    )
    select exists (select from reached where flow = $2)
"""
_FOLLOW = "update anabranch.triggers set after_flow = $2, after_statuses = $3, after_department = $4 where id = $1"


async def lock_graph(connection: Connection) -> None:
    """Take it before any row, to save a job trigger: two that were saved at once could make a cycle between them."""
    await connection.execute("select pg_advisory_xact_lock(hashtext('anabranch.job_triggers'), 0)")


async def point(connection: Connection, caller: Caller, trigger: Stored, spec: JobTrigger) -> None:
    """Sets what a trigger follows. Raises FlowNotFoundError for an unknown flow, and InvalidError for a cycle."""
    flow, row = (await flows.active(connection, [spec.after])).get(spec.after), trigger.row
    kept = flow and (row["after_flow"], row["after_department"]) == (flow.name, flow.department)
    if flow is None or not (kept or caller.sees(flow.department)):
        raise FlowNotFoundError(f"there is no flow {spec.after!r} to follow: start a worker that has it")
    if spec.flow and await connection.fetchval(_LEADS_TO, spec.flow, spec.after, trigger.id):
        how = "it follows the flow that it starts"
        if spec.flow != spec.after:
            how = f"other job triggers lead from {spec.flow!r} to {spec.after!r}"
        raise InvalidError(f"it would make a cycle, and start jobs without end: {how}")
    await connection.execute(_FOLLOW, trigger.id, spec.after, spec.statuses, flow.department)


async def fire_due(database: Database) -> int:
    return await process_due(database, _handle, _DUE)


async def read_ended(connection: Connection, roots: Collection[int]) -> dict[int, JobInfo]:
    """Locks the main jobs, so that they can be linked to their follow-ups, and describes them."""
    locked = list((await trees.lock(connection, roots)).roots)
    query = f"select {COLUMNS['main']} from anabranch.main_jobs as main where root = any($1)"
    rows = await connection.fetch(query, locked)
    return {JobId.parse(job.id).root: job for job in describe_rows("main", rows)}


async def fire_and_link(connection: Connection, shots: Sequence[PendingFiring], now: int) -> list[list[int]]:
    """`fire`, after which each job that a firing follows names the jobs that it started."""
    started = await fire(connection, shots, now)
    links = [
        (JobId.parse(shot.input.after.id).root, roots)
        for shot, roots in zip(shots, started, strict=True)
        if roots and shot.input and shot.input.after
    ]
    await connection.executemany(_LINK, links)
    return started


async def _handle(connection: Connection, rows: Sequence[Row]) -> None:
    now, triggers = rows[0]["now"], {row["id"]: read_trigger(row) for row in rows}
    pending = await connection.fetch(_PENDING, list(triggers))
    jobs, last = await read_ended(connection, {row["root"] for row in pending}), {r["id"]: r["fired"] for r in rows}
    shots, taken, undone = list[PendingFiring](), list[tuple[int, int]](), list[tuple[int, int]]()
    for root, number, status in pending:
        job, trigger = jobs.get(root), triggers[number]
        if job and status in ("done", "skipped") and job.status not in trigger.row["after_statuses"]:
            undone.append((root, number))  # It has opened again, or failed. It fires when it is truly done.
            continue
        taken.append((root, number))
        about, last[number] = f"after job {JobId(root)}, which ended {status}", max(now, last[number] + 1)
        decision = Decision("started", about) if job else Decision("skipped", f"{about} and was then deleted")
        shots.append(PendingFiring(trigger, last[number], decision, input=FiringInput(about=about, after=job)))
    await fire_and_link(connection, shots, now)
    if taken:
        await connection.execute(f"update anabranch.follow_ups set pending = false where {_THESE}", *transpose(taken))
    if undone:
        await connection.execute(f"delete from anabranch.follow_ups where {_THESE}", *transpose(undone))
    await connection.executemany(_FIRED, list(last.items()))
