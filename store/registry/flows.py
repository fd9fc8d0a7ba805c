"""Flows and their versions."""

from collections.abc import Collection

from ...schemas.access import Caller
from ...schemas.errors import FlowNotFoundError
from ...schemas.jobs.parameters import check_schema
from ...schemas.registry.models import Flow, FlowSpec
from ...schemas.registry.rollouts import Reason
from ...schemas.values.stored import read_stored
from ..database import Connection, Database, Row
from ..runs import states, turn_checks
from ..triggers.parameter_migration import follow_flow
from . import versions
from .versions import Versions

_VERSIONS = """
    select flow, version, spec, coalesce(version = active, false) as active
    from anabranch.flow_versions left join anabranch.flows on name = flow
"""
ACTIVE = f"{_VERSIONS} where version = active and name = any((select $1::text[])::text[])"
_ACTIVATE = "insert into anabranch.flows values ($1, $2) on conflict (name) do update set active = excluded.active"


async def register(database: Database, caller: Caller, name: str, spec: FlowSpec, reason: Reason = "put") -> Flow:
    """Adds the spec as a version, unless the flow has had it before. Unless a worker brings it, it becomes active."""
    check_schema(spec)
    async with database.transaction() as connection:
        known = await _lock(connection, caller, name)
        spec.check_changer(caller)
        await _keep_state_private(connection, known, spec.department)
        version = await versions.register(connection, known, caller, spec, reason, install)
        return await read_version(connection, name, version)


async def activate(database: Database, caller: Caller, name: str, version: int, reason: Reason = "operator") -> Flow:
    """Raises FlowNotFoundError if there is no such version."""
    async with database.transaction() as connection:
        known = await _lock(connection, caller, name)
        flow = await read_version(connection, name, version)
        flow.check_changer(caller)
        await _keep_state_private(connection, known, flow.department)
        await versions.activate(connection, known, caller, version, reason, install)
    return flow.model_copy(update={"active": True})


async def install(connection: Connection, name: str, version: int, stored: bytes, confirmed: bool) -> None:
    """New jobs get this version, and the flow's triggers follow it."""
    await connection.execute(_ACTIVATE, name, version)
    await turn_checks.for_flow(connection, name)
    await follow_flow(connection, name, version, read_stored(FlowSpec, stored), confirmed=confirmed)


async def remove(database: Database, caller: Caller, name: str) -> None:
    """No more jobs can be started, and the upkeep ends those that wait. Its versions and its state stay."""
    async with database.transaction() as connection:
        await versions.deactivate(connection, await _lock(connection, caller, name))
        if not await connection.fetchval("delete from anabranch.flows where name = $1 returning 1", name):
            raise FlowNotFoundError(f"there is no flow {name!r}")


async def active(connection: Connection | Database, names: Collection[str]) -> dict[str, Flow]:
    rows = await connection.fetch(ACTIVE, list(names))
    return {row["flow"]: read_flow(row) for row in rows}


async def read(database: Database, caller: Caller, name: str) -> Flow:
    """The flow's active version. Another department's flow is not found."""
    flow = (await active(database, [name])).get(name)
    if flow is None or not caller.sees(flow.department):
        raise FlowNotFoundError(f"there is no flow {name!r}")
    return flow


async def all_active(database: Database) -> list[Flow]:
    return [read_flow(row) for row in await database.fetch(f"{_VERSIONS} where version = active order by name")]


async def all_versions(database: Database, caller: Caller, name: str) -> list[Flow]:
    """Those that the caller may see, the oldest first."""
    known = map(read_flow, await database.fetch(f"{_VERSIONS} where flow = $1 order by version", name))
    if visible := [flow for flow in known if caller.sees(flow.department)]:
        return visible
    raise FlowNotFoundError(f"there is no flow {name!r}")


async def read_version(connection: Connection | Database, name: str, version: int) -> Flow:
    for row in await connection.fetch(f"{_VERSIONS} where flow = $1 and version = $2", name, version):
        return read_flow(row)
    raise FlowNotFoundError(f"flow {name!r} has no version {version}")


async def _lock(connection: Connection, caller: Caller, name: str) -> Versions:
    known = await versions.lock(connection, "flow", name)
    for present in (await active(connection, [name])).values():
        present.check_changer(caller)
    return known


async def _keep_state_private(connection: Connection, known: Versions, department: str) -> None:
    """A removed flow's state waits for its return, unless the name has been in other departments too."""
    if known.active is None and (foreign := [each for each in known.specs if known.department_of(each) != department]):
        await states.forget(connection, known.name, foreign)


def read_flow(row: Row) -> Flow:
    spec = read_stored(FlowSpec, row["spec"])
    return Flow.model_construct(name=row["flow"], version=row["version"], active=row["active"], **dict(spec))
