"""What PostgreSQL knows of why work has not begun."""

from collections.abc import Collection

from ...schemas.registry.rollouts import EVERY_VERSION
from ..database import Database, Row

_SERVED = "select distinct name from anabranch.robot_versions where kind = 'receiver' and expires > anabranch.clock()"
# A job that waits for its turn is not waiting for a slot, however long it lingers.
_WAITING = """
    select root, flow, flow_version, for_robot, for_group, esb, due > anabranch.clock() as deferred,
        exists (select from anabranch.robots where name = for_robot) as robot_exists,
        exists (select from anabranch.robots where for_group = any(groups)) as group_exists,
        anabranch.live_versions(flow, for_robot, for_group, department) as versions,
        created < anabranch.clock() - 2000000 and not queued as lingers
    from anabranch.main_jobs where root = any($1) and status in ('new', 'retry') and not standalone
"""


async def receivers_with_workers(database: Database) -> set[str]:
    return {row[0] for row in await database.fetch(_SERVED)}


async def main_job_causes(database: Database, roots: Collection[int]) -> dict[int, str]:
    """For those of the main jobs that wait for a robot, why none has taken them, if that is known."""
    return {row["root"]: cause for row in await database.fetch(_WAITING, list(roots)) if (cause := _cause(row))}


def _cause(row: Row) -> str | None:
    robot, group, flow, versions = row["for_robot"], row["for_group"], row["flow"], row["versions"]
    if row["deferred"]:
        return "its next attempt is not due yet"
    if row["esb"]:
        return "no dispatcher has had a free slot to call its ESB, or none is running" if row["lingers"] else None
    if robot and not row["robot_exists"]:
        return f"there is no robot {robot!r}"
    if group and not row["group_exists"]:
        return f"no robot is in the group {group!r}"
    if not versions and robot:
        return f"the robot {robot!r} is not alive, or does not have the flow {flow!r}"
    if not versions:
        return f"no live robot{f' of the group {group!r}' if group else ''} has the flow {flow!r}"
    if not {row["flow_version"], EVERY_VERSION} & set(versions):
        return f"no live robot has version {row['flow_version']} of the flow {flow!r}"
    return "the robots that may run it have had no free slot for it" if row["lingers"] else None
