"""Robots' claims on main jobs, and the leases that they hold them by."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json

from ...schemas.backoff import backoff
from ...schemas.errors import LeaseLostError
from ...schemas.jobs.fold import Forest
from ...schemas.jobs.ids import JobId, RootRef
from ...schemas.jobs.models import JobInfo
from ...schemas.jobs.parameters import with_defaults
from ...schemas.jobs.reports import RootReport, to_report
from ...schemas.jobs.status import FINAL
from ...schemas.jobs.tree import RUN_FINAL_VERDICT, RUN_PROVISIONAL, Outcome
from ...schemas.kafka.events import SourceCheckpoint
from ...schemas.registry.models import FlowSpec
from ...schemas.registry.robots import Assignment
from ...schemas.registry.rollouts import EVERY_VERSION
from ...schemas.values.encoding import SECOND, to_time
from ..database import Connection, Database, Row
from ..registry.robots import Robot, note_seen
from ..runs import checkpoints, states, turn_checks, turns
from ..sql import Bulk, transpose, update_each, write
from . import trees

# One index scan per flow and version, so that a long line for another robot's costs nothing. It skips locked
# rows, so it never waits and need not keep to the order of the ids.
_CLAIM = f"""
    with mine as (
        select flow, version from anabranch.flow_versions where esb and $3::text[] is null
        union all
        select flow, version from unnest($3, $6::integer[]) as stated (flow, number), lateral (
            select version from anabranch.flow_versions where flow = stated.flow and not esb
                and version between number and case number when {EVERY_VERSION} then {2**31 - 1} else number end
            offset 0
        ) as had
    ), chosen as materialized (
        select ready.root from mine, lateral (
            select root, priority from anabranch.main_jobs
            where flow = mine.flow and flow_version = mine.version and not queued and status in ('new', 'retry')
                and due <= anabranch.clock()
                and esb = ($3 is null) and coalesce(status = 'retry' or expires > anabranch.clock(), true)
                and coalesce(for_robot = $1, true) and (for_group is null or for_group = any($2))
                and ($4::text[] is null or department = any($4))
            order by priority desc, root limit $5 for no key update skip locked
        ) as ready
        order by ready.priority desc, ready.root limit $5
    )
    update anabranch.main_jobs set claims = claims + 1, robot = $1, {states.READ_ONCE}
    where root = any(array(select * from chosen))
    returning {trees.LOCKED_COLUMNS}, claims, params, priority, flow_version, scheduled, record_screen, traceparent,
        first_started, state_read, after_job
"""
_GRANT = Bulk(
    """
    insert into anabranch.leases select *, $robot, anabranch.clock() + $length from {rows}
    on conflict (root) do update set generation = excluded.generation, robot = $robot, expires = excluded.expires
    """,
    {"root": "bigint", "generation": "integer"},
)
# A locked lease is being ended, so skipping it loses nothing and rules out a deadlock.
_RENEW = """
    with held as (
        select root, generation from anabranch.leases
        join unnest($1::bigint[], $2::integer[]) as mine (root, generation) using (root, generation) where robot = $4
    ), renewed as (
        update anabranch.leases set expires = anabranch.clock() + $3 where root = any(array(
            select root from anabranch.leases where root = any(array(select root from held)) for update skip locked
        ))
    )
    select * from held
"""
# It locks the trees as `trees.lock` does, and only then ends the leases. `is true` makes a lookup in a hash table,
# where a join would be a loop within a loop.
_RELEASE = f"""
    with locked as materialized (
        select {trees.LOCKED_COLUMNS}, claims, max_attempts, esb from anabranch.main_jobs
        where root = any($1) order by root for no key update
    ), released as (
        delete from anabranch.leases
        where root = any(array(select root from locked)) and coalesce(robot = $3, expires < anabranch.clock())
            and ((root, generation) in (select * from unnest($1::bigint[], $2::integer[]))) is true
        returning root, generation, robot
    )
    select *, (select jsonb_object_agg(root, jsonb_build_array(generation, robot)) from released) -> root::text as lease
    from locked
"""
# After a restart of PostgreSQL, robots get time to renew what they could not.
_EXPIRED = """
    select root, generation from anabranch.leases
    where expires < anabranch.clock() and extract(epoch from pg_postmaster_start_time()) * 1e6 < anabranch.clock() - $1
    limit 1000
"""
# The code of a revoked lease runs on until its robot hears of that, and keeps its job's turn meanwhile.
_REVOKE = f"""
    with revoked as (delete from anabranch.leases where root = any($1) returning *), stopping as (
        update anabranch.turns set stopping_run = generation, stopping_robot = robot, stopping_until = expires
        from revoked where turns.root = revoked.root and turns.root = any($1)
    )
    insert into anabranch.turn_checks (flow, key) select distinct flow, key from anabranch.turns where root = any($1)
    returning {turn_checks.WAKE}
"""
_IS_HELD = "select true from anabranch.leases where (root, generation) = ($1, $2)"
_DELAY = Bulk(update_each("main_jobs", ["root"], "due = new.due"), {"root": "bigint", "due": "bigint"})
_FIRST_BACKOFF_SECONDS = 1.0


class Claim(NamedTuple):
    root: RootRef
    """Also names the lease: each claim is a run of its own."""
    row: Row
    cursors: Mapping[str, Any] = {}

    @property
    def state(self) -> dict[str, Any]:
        return from_json(stored) if (stored := self.row["state_read"]) else {}

    @property
    def after(self) -> JobInfo | None:
        return JobInfo.model_validate_json(stored) if (stored := self.row["after_job"]) else None

    def assignment(self, spec: FlowSpec | None = None) -> Assignment:
        """With the flow's spec, the parameters' defaults are filled in."""
        row, params = self.row, from_json(self.row["params"])
        return Assignment(
            job_id=str(JobId(self.root.id)),
            root=str(self.root),
            flow=row["flow"],
            version=row["flow_version"],
            params=with_defaults(spec, params) if spec else params,
            attempt=row["claims"],
            priority=row["priority"],
            scheduled_at=row["scheduled"] and to_time(row["scheduled"]),
            max_run_time=row["max_run_time"] and row["max_run_time"] / SECOND,
            record_screen=row["record_screen"],
            first_started_at=to_time(row["first_started"]),
            state=self.state,
            cursors=dict(self.cursors),
            after=self.after,
        )


class JobEnd(NamedTuple):
    root: RootRef
    outcome: Outcome | None
    """None gives the lease up and leaves the job running: its scenario will report by itself."""
    permanent: bool = False


class _Lease(NamedTuple):
    robot: str
    job: Row


async def claim(connection: Connection, robot: Robot, count: int, lease_seconds: float) -> list[Claim]:
    """Inside a transaction, up to `count` jobs for this robot: the highest priority first, then the oldest."""
    rows = await connection.fetch(_CLAIM, *robot[:4], count, robot.flow_versions)
    if not rows:
        return []
    forest, running = trees.forest_of(rows), Outcome(RUN_PROVISIONAL, 1, "running")
    rows.sort(key=lambda row: (-row["priority"], row["root"]))
    claims = [Claim(RootRef(row["root"], row["generation"] + (row["attempt"] > 0)), row) for row in rows]
    if cursors := await checkpoints.read(connection, [each.root.id for each in claims if each.root.run]):
        claims = [each._replace(cursors=cursors.get(each.root.id, {})) for each in claims]
    reports = [RootReport(each.root, running, forest.now, forest.now, robot.name) for each in claims]
    grants = _GRANT([each.root for each in claims], robot=robot.name, length=lease_seconds * SECOND)
    await trees.apply(connection, forest, reports, grants)
    return claims


async def heartbeat(database: Database, robot: Robot, held: Sequence[RootRef], lease_seconds: float) -> list[RootRef]:
    """Renews the leases, and returns those that are lost."""
    async with database.transaction() as connection:
        await note_seen(connection, robot)
        rows = await connection.fetch(_RENEW, *transpose(held), lease_seconds * SECOND, robot.name) if held else []
        kept = {RootRef(*row) for row in rows}
        if lost := [root for root in held if root not in kept]:
            await turns.note_still_running(connection, robot.name, lost, lease_seconds)
    return lost


async def checkpoint(database: Database, event: SourceCheckpoint, at: int) -> None:
    """Counts a worker's checkpoint, which must name its receivers. Raises LeaseLostError if its run is over.

    It does not go through Kafka, so that the next attempt finds it however far behind the rollup is.
    """
    report = to_report(event, at, lambda _: [])
    async with database.transaction() as connection:
        forest = await trees.lock(connection, [report.root.id])
        if not await connection.fetchval(_IS_HELD, *report.root):
            raise LeaseLostError("the checkpoint does not count: its job was aborted, or its lease was lost")
        await trees.apply(connection, forest, [report])


async def finish(connection: Connection, robot: Robot, endings: Sequence[JobEnd]) -> list[bool]:
    """Inside a transaction, ends each job's own work. False means that its lease is lost, and the report refused."""
    forest, released = await _release(connection, [ending.root for ending in endings], robot.name)
    await _end(connection, forest, [ending for ending in endings if ending.root in released], released)
    if lost := [ending.root for ending in endings if ending.root not in released]:
        await turns.note_stopped(connection, robot.name, lost)
    return [ending.root in released for ending in endings]


async def expire(database: Database, lease_seconds: float) -> int:
    """Takes jobs back from silent robots, and returns how many leases it looked at."""
    expired = [RootRef(*row) for row in await database.fetch(_EXPIRED, lease_seconds * SECOND)]
    if expired:
        async with database.transaction() as connection:
            forest, released = await _release(connection, expired, None)
            lost = [(root, was) for root, was in released.items() if forest.roots[root.id].outcome.status not in FINAL]
            await _end(connection, forest, [JobEnd(root, _loss(was)) for root, was in lost], released)
    return len(expired)


async def revoke(connection: Connection, roots: Collection[int]) -> None:
    await connection.execute(_REVOKE, list(roots))


def _loss(lease: _Lease) -> Outcome:
    if lease.job["esb"]:  # The scenario may well be running, so its own report still counts.
        return Outcome(RUN_PROVISIONAL, 1, "error", 0, {"error": "the dispatcher was lost before the ESB replied"})
    return Outcome(RUN_FINAL_VERDICT, 1, "error", 0, {"error": f"robot {lease.robot!r} was lost while it ran"})


async def _release(
    connection: Connection, roots: Sequence[RootRef], holder: str | None
) -> tuple[Forest, dict[RootRef, _Lease]]:
    """Locks the trees, and ends those of the leases that are the holder's or, without one, that have run out."""
    rows = await connection.fetch(_RELEASE, *transpose(roots), holder)
    ended = [(row, *from_json(row["lease"])) for row in rows if row["lease"]]
    return trees.forest_of(rows), {RootRef(row["root"], run): _Lease(robot, row) for row, run, robot in ended}


async def _end(connection: Connection, forest: Forest, endings: list[JobEnd], leases: dict[RootRef, _Lease]) -> None:
    reports, delays = list[RootReport](), list[tuple[Any, ...]]()
    for root, outcome, permanent in endings:
        lease = leases[root]
        if outcome is None:
            continue
        if outcome.status == "error" and not permanent and lease.job["claims"] < lease.job["max_attempts"]:
            outcome = outcome._replace(status="retry")
            delays.append((root.id, forest.now + int(backoff(_FIRST_BACKOFF_SECONDS, lease.job["claims"]) * SECOND)))
        reports.append(RootReport(root, outcome, forest.now, by=lease.robot))
    await trees.apply(connection, forest, reports)
    await write(connection, _DELAY(delays) + turn_checks.for_jobs(forest.roots[root.id] for root in leases))
