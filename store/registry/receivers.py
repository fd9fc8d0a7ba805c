"""The receivers of each channel, past and present."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple

from ...schemas.access import Caller
from ...schemas.errors import ConflictError, ReceiverNotFoundError
from ...schemas.registry.models import Format, ReceiverChange, ReceiverSpec
from ...schemas.registry.rollouts import BY_PERSON, Reason
from ...schemas.values.encoding import SECOND
from ...schemas.values.stored import read_stored, write_stored
from ..database import Connection, Database, Row
from . import channels, versions

_BREAKER_SECONDS = 5

_SELECT = """
    select name, channel, spec, start_offsets, retry_start_offsets, registered, retired, paused, rate_limit,
        case when breaker_until > anabranch.clock() then breaker end as breaker,
        topic, coalesce(format, 'json') as format, coalesce(key_format, 'text') as key_format
    from anabranch.receivers
    left join (select name as channel, topic, format, key_format from anabranch.channels) as channels using (channel)
"""
_THIS = "where name = $1 and retired is null"
_ADD = """
    insert into anabranch.receivers (name, channel, spec, start_offsets, retry_start_offsets, progress)
    values ($1, $2, $3, $4, $5, $6)
"""
_CHANGE = f"""
    update anabranch.receivers
    set paused = coalesce($2, paused), rate_limit = case when $3 then $4 else rate_limit end, granted_until = 0 {_THIS}
"""
_GRANT = f"""
    update anabranch.receivers set granted_until = greatest(granted_until, anabranch.clock()) + $2 {_THIS}
    returning granted_until - $2 - anabranch.clock()
"""
_DESTINATIONS = """
    select name, topic, format, key_format, array(
        select name from anabranch.receivers where retired is null and channel = channels.name
    ) from anabranch.channels where name = any($1)
"""


class Destination(NamedTuple):
    """What a publisher needs to know of a channel."""

    topic: str | None = None
    format: Format = "json"
    key_format: Format = "text"
    receivers: Sequence[str] = ()


class Starts(NamedTuple):
    """Where a new receiver begins."""

    offsets: list[int]
    retry_offsets: list[int]
    topic: str | None = None
    """The existing topic that the offsets are of."""
    progress: bytes | None = None
    """What was seen of an observed group."""


class Registration(NamedTuple):
    name: str
    channel: str
    spec: ReceiverSpec
    """With the operator's rate limit, if one is set."""
    start_offsets: list[int]
    retry_start_offsets: list[int]
    registered: int
    retired: int | None
    paused: bool
    breaker: str | None
    topic: str | None = None
    """Its channel's existing topic."""
    format: Format = "json"
    key_format: Format = "text"

    @property
    def is_tracked(self) -> bool:
        """Whether the dispatcher must read its channel for it."""
        return self.topic is not None or self.spec.group is not None

    def covers(self, time: int) -> bool:
        return self.registered <= time and (self.retired is None or time < self.retired)

    def start_offset(self, partition: int) -> int:
        return self.start_offsets[partition] if partition < len(self.start_offsets) else 0


async def register(
    database: Database,
    caller: Caller,
    name: str,
    spec: ReceiverSpec,
    prepare: Callable[[], Awaitable[Starts]],
    reason: Reason = "put",
) -> Registration:
    """For a new receiver, `prepare` gives the starting offsets of its channel and of its retries."""
    spec.check_changer(caller)
    async with database.transaction() as connection:
        # Without the lock a second registration could move the group's offsets past messages meant for it.
        had = await versions.lock(connection, "receiver", name)
        if known := await find(connection, name):
            known.spec.check_changer(caller)
            had.check_department(caller, spec.department, reason)
        caller.require_department((await channels.ensure(connection, spec.channel, spec.department)).department)
        await check_channel(connection, name, spec, reason)
        if not known:
            channel = await channels.lock(connection, spec.channel)
            offsets, retry_offsets, topic, progress = Starts(*await prepare())
            if channel is None or channel.topic != topic:
                raise ConflictError(f"channel {spec.channel!r} has just been changed: try again")
            await connection.execute(_ADD, name, spec.channel, write_stored(spec), offsets, retry_offsets, progress)
        await versions.register(connection, had, caller, spec, reason, install)
        return await read(connection, caller, name)


async def check_channel(source: Connection | Database, name: str, spec: ReceiverSpec, reason: Reason) -> None:
    """Raises ConflictError if the receiver reads another channel, or a worker would add it to another department's."""
    if known := await find(source, name):
        if known.channel != spec.channel:
            raise ConflictError(f"receiver {name!r} reads channel {known.channel!r}: retire it, or use another name")
        _check_group(known, spec)
    elif reason not in BY_PERSON and (owner := (await channels.closed_to(source, [spec.department])).get(spec.channel)):
        raise ConflictError(channels.why_closed(spec.channel, owner, [spec.department]))


async def install(connection: Connection, name: str, _version: int, stored: bytes, _confirmed: bool) -> None:
    """Every worker of the receiver takes up these options, whichever version it brought."""
    if known := await find(connection, name):
        _check_group(known, read_stored(ReceiverSpec, stored))
    await connection.execute(f"update anabranch.receivers set spec = $2 {_THIS}", name, stored)


async def change(database: Database, caller: Caller, name: str, wanted: ReceiverChange) -> Registration:
    await read(database, caller, name)
    await database.fetch(_CHANGE, name, wanted.paused, "rate_limit" in wanted.model_fields_set, wanted.rate_limit)
    return await read(database, caller, name)


async def retire(database: Database, caller: Caller, name: str) -> None:
    async with database.transaction() as connection:
        had = await versions.lock(connection, "receiver", name)
        (await read(connection, caller, name)).spec.check_changer(caller)
        await versions.deactivate(connection, had)
        await connection.execute(f"update anabranch.receivers set retired = anabranch.clock() {_THIS}", name)


async def grant(database: Database, name: str, seconds: float) -> float:
    """Books the next stretch of a receiver's time for one worker, and returns the seconds until it begins."""
    return (await database.fetchval(_GRANT, name, int(seconds * SECOND)) or 0) / SECOND


async def show_breaker(database: Database, name: str, cause: str) -> None:
    """Shows the breaker as open for a few seconds. A worker repeats this for as long as it is."""
    query = f"update anabranch.receivers set breaker = $2, breaker_until = anabranch.clock() + $3 {_THIS}"
    await database.fetch(query, name, cause.encode(), _BREAKER_SECONDS * SECOND)


async def find(connection: Connection | Database, name: str) -> Registration | None:
    return next(map(_read, await connection.fetch(f"{_SELECT} {_THIS}", name)), None)


async def read(connection: Connection | Database, caller: Caller, name: str) -> Registration:
    known = await find(connection, name)
    if known is None or not caller.sees(known.spec.department):
        raise ReceiverNotFoundError(f"there is no receiver {name!r}")
    return known


async def current(database: Database) -> list[Registration]:
    return [_read(row) for row in await database.fetch(f"{_SELECT} where retired is null order by name")]


async def destinations(database: Database, wanted: Collection[str]) -> dict[str, Destination]:
    return {row[0]: Destination(*row[1:]) for row in await database.fetch(_DESTINATIONS, list(set(wanted)))}


async def history(connection: Connection, wanted: Collection[str]) -> list[Registration]:
    return [_read(row) for row in await connection.fetch(f"{_SELECT} where channel = any($1)", list(wanted))]


def _check_group(known: Registration, spec: ReceiverSpec) -> None:
    if known.spec.group != spec.group:
        does = f"observes the group {known.spec.group!r}" if known.spec.group else "has a consumer group of its own"
        raise ConflictError(f"receiver {known.name!r} {does}: retire it, or use another name")


def _read(row: Row) -> Registration:
    fields = dict(row)
    fields["spec"] = spec = read_stored(ReceiverSpec, row["spec"])
    spec.rate_limit = fields.pop("rate_limit") or spec.rate_limit
    fields["breaker"] = row["breaker"] and row["breaker"].decode()
    return Registration(**fields)
