"""Moves waiting jobs whose version no robot has to the active version."""

from typing import Any

from pydantic_core import from_json, to_json

from ...schemas.access import PLATFORM
from ...schemas.errors import InvalidError
from ...schemas.jobs.parameters import check_params
from ...schemas.registry.models import Flow
from ...schemas.registry.rollouts import EVERY_VERSION, RobotPresence, is_abandoned
from ...schemas.triggers.parameter_migration import follow
from ...schemas.values.encoding import SECOND
from ..access import audit
from ..database import Connection, Database, Row, read_clock
from ..jobs import trees
from ..jobs.create import WAKE_ROBOTS
from ..maintenance.isolating import Faults
from ..sql import transpose
from . import flows, robots, versions
from .versions import Versions

_PORTION = 1000
# Who may run the jobs that wait for an inactive version. ESB jobs need no robot.
_LINES = """
    select flow, version, line.* from anabranch.flow_versions join anabranch.flows on name = flow, lateral (
        select distinct for_robot, for_group, department from anabranch.main_jobs as job
        where (job.flow, flow_version) = (name, flow_versions.version) and status in ('new', 'retry')
            and unfit_for is distinct from active
    ) as line
    where version <> active and not esb
"""
# A job that has run before is not moved to a version that forbids so many attempts.
_LOCK = f"""
    select {trees.LOCKED_COLUMNS}, params from anabranch.main_jobs
    where (flow, flow_version) = ($1, $2) and status in ('new', 'retry') and not external
        and (for_robot, for_group, department) is not distinct from ($3::text, $4::text, $5::text)
        and unfit_for is distinct from $6 and claims < $7
    order by priority desc, root limit {_PORTION} for no key update skip locked
"""
_MOVE = f"""
    update anabranch.main_jobs as job
    set moved_from = coalesce(moved_from, flow_version), flow_version = $3, max_attempts = $4, esb = $5,
        for_robot = case when not $5 then for_robot end, for_group = case when not $5 then for_group end,
        unfit_for = null, history = new.history
    from unnest($1::bigint[], $2::bytea[]) as new (root, history) where job.root = new.root and job.root = any($1)
    returning {WAKE_ROBOTS}
"""
_UNFIT = "update anabranch.main_jobs set unfit_for = $2 where root = any($1)"


async def move_to_active(database: Database) -> bool:
    """Moves a portion of the jobs whose version has been abandoned. Returns whether more may be waiting.

    What fails for one flow is raised in an ExceptionGroup, after all the others have had their turn.
    """
    more = False
    with Faults() as faults:
        for line in await database.fetch(_LINES):
            with faults.of(f"flow {line['flow']!r}"):
                more |= await _move_if_due(database, line) == _PORTION
    return more


async def _move_if_due(database: Database, line: Row) -> int:
    if not await _is_due(database, await versions.read(database, "flow", line["flow"]), line):
        return 0
    async with database.transaction() as connection:
        known = await versions.lock(connection, "flow", line["flow"])
        return await _move(connection, known, line) if await _is_due(connection, known, line) else 0


async def _is_due(source: Connection | Database, known: Versions, line: Row) -> bool:
    active, version = known.active, line["version"]
    if active is None or version == active.version or not known.is_related(version):
        return False
    if active.reason == "dev":
        return True
    now = await read_clock(source)
    present = [
        RobotPresence(*row[:5])
        for row in await robots.having(source, known, line["department"])
        if line["for_robot"] in (None, row["robot"]) and line["for_group"] in (None, *row["groups"])
    ]
    if known.fields(active.version).get("url"):
        present.append(RobotPresence(active.version, active.changed, active.changed, now, now + SECOND))
    served = any(each.version in (active.version, EVERY_VERSION) and each.expires > now for each in present)
    return served and is_abandoned(version, known.created[version], present, now)


async def _move(connection: Connection, known: Versions, line: Row) -> int:
    assert known.active
    old, new = [await flows.read_version(connection, known.name, n) for n in (line["version"], known.active.version)]
    rows = await connection.fetch(_LOCK, *line, new.version, new.max_attempts)
    forest, moved, unfit = trees.forest_of(rows), list[tuple[int, bytes]](), list[int]()
    for row in rows:
        if _fits(from_json(row["params"]), old, new):
            root = forest.roots[row["root"]]
            text = f"moved from version {old.version}, which no robot has, to {new.version}"
            root.note(forest.now, PLATFORM.name, text)
            moved.append((row["root"], to_json(root.history)))
        else:
            unfit.append(row["root"])
    await connection.execute(_UNFIT, unfit, new.version)
    if moved:
        await connection.execute(_MOVE, *transpose(moved), new.version, new.max_attempts, new.url is not None)
        change = {"version": new.version, "previous": old.version, "jobs": len(moved)}
        await audit.record(connection, PLATFORM.name, f"/api/v1/flows/{known.name}/waiting-jobs", change)
    return len(rows)


def _fits(params: dict[str, Any], old: Flow, new: Flow) -> bool:
    """A schema that allows other properties would accept a value that the new version no longer reads."""
    try:
        check_params(new, params)
    except InvalidError:
        return False
    return not any(each.change == "removed" for each in follow(params, old.parameters, new.parameters)[1])
