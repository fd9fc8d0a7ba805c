"""Flows and their versions."""

from collections.abc import Collection

from pydantic_core import from_json

from ..schemas.flows import Flow, FlowSpec
from .database import Connection, Database, Row

_ACTIVE = """
    select flow, version, spec from anabranch.flows join anabranch.flow_versions on (flow, version) = (name, active)
"""
_ADD_VERSION = """
    insert into anabranch.flow_versions (flow, version, spec)
    select $1, coalesce(max(version), 0) + 1, $2 from anabranch.flow_versions where flow = $1
    returning version
"""
_ACTIVATE = "insert into anabranch.flows values ($1, $2) on conflict (name) do update set active = excluded.active"


async def register(database: Database, name: str, spec: FlowSpec) -> Flow:
    """Makes this the flow's active version. A spec that the flow has had before keeps its old number."""
    encoded = spec.model_dump_json().encode()
    async with database.transaction() as connection:
        await connection.execute("select pg_advisory_xact_lock(hashtext('anabranch.flow'), hashtext($1))", name)
        version = await connection.fetchval(
            "select version from anabranch.flow_versions where flow = $1 and spec = $2", name, encoded
        ) or await connection.fetchval(_ADD_VERSION, name, encoded)
        await connection.execute(_ACTIVATE, name, version)
    return Flow(name=name, version=version, **spec.model_dump())


async def active(connection: Connection, names: Collection[str]) -> dict[str, Flow]:
    return {row["flow"]: _read(row) for row in await connection.fetch(f"{_ACTIVE} where name = any($1)", list(names))}


async def all_active(database: Database) -> list[Flow]:
    return [_read(row) for row in await database.fetch(f"{_ACTIVE} order by name")]


def _read(row: Row) -> Flow:
    return Flow(name=row["flow"], version=row["version"], **from_json(row["spec"]))
