"""Robots' claims on main jobs, and the leases that they hold them by."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..schemas.fold import Forest
from ..schemas.ids import RootRef
from ..schemas.reports import RootReport
from ..schemas.retrying import backoff
from ..schemas.status import FINAL
from ..schemas.tree import LOST, Outcome
from ..schemas.values import SECOND
from . import trees
from .database import Connection, Database, Row
from .nodes import transpose

_SEEN = """
    insert into anabranch.robots (name, groups, flows) values ($1, $2, $3)
    on conflict (name) do update set groups = $2, flows = $3, seen = anabranch.clock()
"""
# One index scan per flow, so that a long line for another robot's flow costs nothing. It skips locked
# rows, so it never waits and need not keep to the order of the ids.
_CLAIM = f"""
    with chosen as materialized (
        select ready.root as chosen from unnest($3::text[]) as mine (flow), lateral (
            select root, priority from anabranch.main_jobs
            where flow = mine.flow and status in ('new', 'retry') and due <= anabranch.clock()
                and (for_robot is null or for_robot = $1) and (for_group is null or for_group = any($2))
            order by priority desc, root limit $4 for no key update skip locked
        ) as ready
        order by ready.priority desc, ready.root limit $4
    )
    update anabranch.main_jobs set claims = claims + 1, robot = $1 from chosen where root = chosen
    returning {trees.LOCKED_COLUMNS}, claims, params, priority
"""
_GRANT = """
    insert into anabranch.leases select *, $3, anabranch.clock() + $4 from unnest($1::bigint[], $2::integer[])
    on conflict (root) do update set generation = excluded.generation, robot = $3, expires = excluded.expires
"""
# A locked lease is being ended, so skipping it loses nothing and rules out a deadlock.
_RENEW = """
    with held as (
        select root from anabranch.leases join unnest($1::bigint[], $2::integer[]) as mine (root, generation)
        using (root, generation)
    ), renewed as (
        update anabranch.leases set expires = anabranch.clock() + $3 where root = any(array(
            select root from anabranch.leases where root = any(array(select root from held)) for update skip locked
        ))
    )
    select root from held
"""
_RELEASE = """
    delete from anabranch.leases as lease
    using unnest($1::bigint[], $2::integer[]) as ended (root, generation) join anabranch.main_jobs as job using (root)
    where (lease.root, lease.generation) = (ended.root, ended.generation) and lease.expires < $3
    returning lease.root, lease.generation, lease.robot, job.claims, job.max_attempts
"""
# After a restart of PostgreSQL, robots get time to renew what they could not.
_EXPIRED = """
    select root, generation from anabranch.leases
    where expires < anabranch.clock() and extract(epoch from pg_postmaster_start_time()) * 1e6 < anabranch.clock() - $1
    limit 1000
"""
_DELAY = """
    update anabranch.main_jobs as job set due = new.due
    from unnest($1::bigint[], $2::bigint[]) as new (root, due) where job.root = new.root
"""
_FIRST_BACKOFF_SECONDS = 1.0


class Robot(NamedTuple):
    name: str
    groups: list[str]
    flows: list[str]


class Claim(NamedTuple):
    root: RootRef
    """Also names the lease: each claim is a run of its own."""
    flow: str
    params: bytes
    attempt: int
    priority: int


class Ending(NamedTuple):
    root: RootRef
    outcome: Outcome
    permanent: bool = False


async def claim(database: Database, robot: Robot, count: int, lease_seconds: float) -> list[Claim]:
    """Up to `count` jobs for this robot: the highest priority first, then the oldest."""
    async with database.transaction() as connection:
        rows = await connection.fetch(_CLAIM, *robot, count)
        if not rows:
            return []
        forest = trees.forest_of(rows)
        claims: list[Claim] = []
        for row in sorted(rows, key=lambda row: (-row["priority"], row["root"])):
            root = RootRef(row["root"], row["generation"] + (row["attempt"] > 0))
            claims.append(Claim(root, row["flow"], row["params"], row["claims"], row["priority"]))
        reports = [RootReport(each.root, Outcome(0, 1, "running"), forest.now, forest.now) for each in claims]
        await trees.apply(connection, forest, reports)
        await connection.execute(_GRANT, *transpose(each.root for each in claims), robot.name, lease_seconds * SECOND)
    return claims


async def heartbeat(database: Database, robot: Robot, held: Sequence[RootRef], lease_seconds: float) -> list[RootRef]:
    """Renews the leases, and returns those that are lost."""
    async with database.transaction() as connection:
        await connection.execute(_SEEN, *robot)
        rows = await connection.fetch(_RENEW, *transpose(held), lease_seconds * SECOND) if held else []
    kept = {row["root"] for row in rows}
    return [root for root in held if root.id not in kept]


async def finish(database: Database, endings: Sequence[Ending]) -> list[bool]:
    """Ends the own work of each job. False means that its lease was lost, and the report is refused."""
    async with database.transaction() as connection:
        forest = await trees.lock(connection, {ending.root.id for ending in endings})
        released = await _release(connection, [ending.root for ending in endings], LOST)
        await _end(connection, forest, [ending for ending in endings if ending.root in released], released)
    return [ending.root in released for ending in endings]


async def expire(database: Database, lease_seconds: float) -> int:
    """Takes jobs back from silent robots, and returns how many leases it looked at."""
    expired = [RootRef(*row) for row in await database.fetch(_EXPIRED, lease_seconds * SECOND)]
    if expired:
        async with database.transaction() as connection:
            forest = await trees.lock(connection, {root.id for root in expired})
            released = await _release(connection, expired, forest.now)
            endings = [
                Ending(root, Outcome(LOST, 1, "error", 0, {"error": f"robot {row['robot']!r} was lost while it ran"}))
                for root, row in released.items()
                if forest.roots[root.id].outcome.status not in FINAL
            ]
            await _end(connection, forest, endings, released)
    return len(expired)


async def revoke(connection: Connection, root: int) -> None:
    await connection.execute("delete from anabranch.leases where root = $1", root)


async def _release(connection: Connection, roots: Sequence[RootRef], expiring_before: int) -> dict[RootRef, Row]:
    rows = await connection.fetch(_RELEASE, *transpose(roots), expiring_before)
    return {RootRef(row["root"], row["generation"]): row for row in rows}


async def _end(connection: Connection, forest: Forest, endings: list[Ending], leases: dict[RootRef, Row]) -> None:
    reports, delays = list[RootReport](), list[tuple[Any, ...]]()
    for root, outcome, permanent in endings:
        lease = leases[root]
        if outcome.status == "error" and not permanent and lease["claims"] < lease["max_attempts"]:
            outcome = outcome._replace(status="retry")
            delays.append((root.id, forest.now + int(backoff(_FIRST_BACKOFF_SECONDS, lease["claims"]) * SECOND)))
        reports.append(RootReport(root, outcome, forest.now))
    await trees.apply(connection, forest, reports)
    if delays:
        await connection.execute(_DELAY, *transpose(delays))
