"""The robots that have been heard from."""

from typing import NamedTuple

from ..schemas.access import Caller
from ..schemas.errors import ForbiddenError, NotFoundError
from ..schemas.robots import RobotInfo, RobotSpec
from ..schemas.values import SECOND, to_time
from .database import Connection, Database

# Only its owner, or a Python worker, may take over a robot's name.
_SEEN = """
    insert into anabranch.robots as known (name, groups, flows, departments, owner) values ($1, $2, $3, $4, $5)
    on conflict (name) do update set groups = $2, flows = $3, departments = $4, owner = $5, seen = anabranch.clock()
    where $4::text[] is null or known.owner = $5 returning true
"""
_LIST = """
    select name, groups, flows, owner, seen, seen > anabranch.clock() - $2 as alive, coalesce(held.jobs, 0) as jobs
    from anabranch.robots
    left join (select robot as name, count(*) as jobs from anabranch.leases group by 1) as held using (name)
    where $1::text[] is null or departments is null or departments && $1
"""


class Robot(NamedTuple):
    name: str
    groups: list[str]
    flows: list[str] | None
    """None is the dispatcher, which takes the jobs of ESB flows and no others."""
    departments: list[str] | None = None
    owner: str | None = None


async def note_seen(connection: Connection | Database, robot: Robot) -> None:
    if robot.flows is not None and not await connection.fetchval(_SEEN, *robot):
        raise ForbiddenError(f"the robot {robot.name!r} is someone else's: choose another name")


async def register(database: Database, caller: Caller, name: str, spec: RobotSpec) -> None:
    if name.startswith("("):
        raise ForbiddenError("names that begin with a bracket are the platform's own")
    await note_seen(database, Robot(name, spec.groups, spec.flows, caller.scope, caller.name))


async def read(database: Database, caller: Caller, name: str) -> Robot:
    """A robot that this caller may speak for, with the departments that the caller has now."""
    for row in await database.fetch("select * from anabranch.robots where name = $1 and owner is not null", name):
        if row["owner"] == caller.name or caller.can("administer"):
            return Robot(name, row["groups"], row["flows"], caller.scope or row["departments"], row["owner"])
    raise NotFoundError(f"you have no robot {name!r}: register it first")


async def all_robots(database: Database, caller: Caller, lease_seconds: float) -> list[RobotInfo]:
    rows = await database.fetch(_LIST, caller.scope, int(lease_seconds * SECOND))
    return [RobotInfo.model_construct(**row, seen_at=to_time(row["seen"])) for row in rows]
