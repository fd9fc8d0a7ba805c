"""The receivers of each channel, past and present."""

from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from ..schemas.errors import ConflictError, ReceiverNotFoundError
from ..schemas.flows import ReceiverSpec
from .database import Connection, Database, Row

_COLUMNS = "name, channel, spec, start_offsets, retry_start_offsets, registered, retired"
_CURRENT = f"select {_COLUMNS} from anabranch.receivers where retired is null"
_ADD = f"""
    insert into anabranch.receivers (name, channel, spec, start_offsets, retry_start_offsets)
    values ($1, $2, $3, $4, $5)
    returning {_COLUMNS}
"""
_UPDATE = f"update anabranch.receivers set spec = $2 where name = $1 and retired is null returning {_COLUMNS}"
_NAMES = (
    "select channel, array_agg(name) from anabranch.receivers where retired is null and channel = any($1) group by 1"
)
_RETIRE = "update anabranch.receivers set retired = anabranch.clock() where name = $1 and retired is null returning 1"


class Registration(NamedTuple):
    name: str
    channel: str
    spec: ReceiverSpec
    start_offsets: list[int]
    retry_start_offsets: list[int]
    registered: int
    retired: int | None

    def covers(self, time: int) -> bool:
        return self.registered <= time and (self.retired is None or time < self.retired)


async def register(
    database: Database, name: str, spec: ReceiverSpec, prepare: Callable[[], Awaitable[tuple[list[int], list[int]]]]
) -> Registration:
    """For a new receiver, `prepare` gives the starting offsets of its channel and of its retries."""
    encoded = spec.model_dump_json().encode()
    async with database.transaction() as connection:
        # Without the lock a second registration could move the group's offsets past messages meant for it.
        await connection.execute("select pg_advisory_xact_lock(hashtext('anabranch.receiver'), hashtext($1))", name)
        rows = await connection.fetch(_UPDATE, name, encoded)
        known = _read((rows or await connection.fetch(_ADD, name, spec.channel, encoded, *await prepare()))[0])
        if known.channel != spec.channel:
            raise ConflictError(f"receiver {name!r} reads channel {known.channel!r}: retire it, or use another name")
    return known


async def retire(database: Database, name: str) -> None:
    if not await database.fetchval(_RETIRE, name):
        raise ReceiverNotFoundError(f"there is no receiver {name!r}")


async def current(database: Database) -> list[Registration]:
    return [_read(row) for row in await database.fetch(f"{_CURRENT} order by name")]


async def is_current(database: Database, registration: Registration) -> bool:
    return bool(
        await database.fetch(
            f"{_CURRENT} and name = $1 and registered = $2", registration.name, registration.registered
        )
    )


async def names_by_channel(database: Database, channels: Collection[str]) -> dict[str, list[str]]:
    return {row[0]: row[1] for row in await database.fetch(_NAMES, list(set(channels)))}


async def history(connection: Connection, channels: Collection[str]) -> list[Registration]:
    rows = await connection.fetch(f"select {_COLUMNS} from anabranch.receivers where channel = any($1)", list(channels))
    return [_read(row) for row in rows]


def _read(row: Row) -> Registration:
    return Registration(*row)._replace(spec=ReceiverSpec.model_validate_json(row["spec"]))
