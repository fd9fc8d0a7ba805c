"""The messages that PostgreSQL keeps to send again: copies of the originals, and the payloads that were mended."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...schemas.errors import TooLargeError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.tree import Leaf
from ...schemas.kafka.records import Content, position
from ..database import Connection, Database
from ..jobs.job_reads import KEYS
from ..sql import lateral_lookup, transpose, unnest
from .topics import channel_recreated

_MESSAGE = {"root": "bigint", "source": "bigint", "seq": "integer"}
# A row past the budget comes without its bytes.
_WITHIN_BUDGET = "case when sum(octet_length({0})) over (rows unbounded preceding) <= ${1} then {0} end"
_COPIES = f"""
    select new.*, {_WITHIN_BUDGET.format("content", 4)}
    from {unnest(_MESSAGE)}, {lateral_lookup("messages", _MESSAGE, "content")}
"""
_MENDED = f"""
    select new.*, {_WITHIN_BUDGET.format("value", 5)}
    from {unnest(KEYS["receiver"])}, {lateral_lookup("mended_payloads", KEYS["receiver"], "value")}
"""
_HAVE_MENDS = f"""
    select new.* from {unnest(KEYS["receiver"])}, {lateral_lookup("mended_payloads", KEYS["receiver"], "true")}
"""
_CHANNELS = f"""
    select new.*, channel from {unnest(KEYS["source"])}, {lateral_lookup("sources", KEYS["source"], "channel")}
"""
_LOCK = "select pg_advisory_xact_lock{}(hashtext('anabranch.mends'), hashtext($1))"
_MENDED_AT = "select distinct position from anabranch.mended_payloads where receiver = $1 and position = any($2)"
_MENDS = f"""
    select position, seen, content, value, version from unnest($2::bigint[]) as first, lateral (
        select * from anabranch.mended_payloads where receiver = $1 and position between first and first | $3 offset 0
    ) as new, {lateral_lookup("messages", _MESSAGE, "content")}
    where not exists (select from anabranch.sources where (root, source) = (new.root, new.source) and channel <> $4)
    order by version
"""
_MEND = """
    with original as (insert into anabranch.messages values ($1, $2, $4, $5) on conflict do nothing)
    insert into anabranch.mended_payloads as known values ($1, $2, $3, $4, $6, $7, coalesce($8, (
        select coalesce(max(version), 0) + 1 from anabranch.mended_payloads where (receiver, position) = ($3, $7)
    )), $9)
    on conflict (root, source, receiver, seq) do update
    set value = excluded.value, position = coalesce(excluded.position, known.position),
        version = greatest(excluded.version, known.version)
"""
_HAS_PAYLOAD = """
    select true from anabranch.mended_payloads as own
    where (root, source, receiver, seq, value) = ($1, $2, $3, $4, $5) and version >= all(
        select version from anabranch.mended_payloads where (receiver, position) = ($3, own.position)
    )
"""
_LAST_OFFSET = position(1, 0) - 1


class Mend(NamedTuple):
    value: bytes
    version: int


Mends = dict[int | None, dict[tuple[bool, bytes | None, bytes | None], Mend]]
"""By the message's position, and then by its `identity`."""


class Redelivery(NamedTuple):
    leaf: Leaf
    content: Content
    """The message as it was published."""
    position: int | None
    mended: bytes | None = None
    """What an operator has put in place of its payload."""
    version: int | None = None
    """Of a `mended` that may have been made for another subjob of the message."""


def identity(original: Content, *, is_of_present_topic: bool = True) -> tuple[bool, bytes | None, bytes | None]:
    """What tells apart the messages that a channel has had at one position, since its topic may be recreated."""
    return is_of_present_topic, original.key, original.value


async def lock_mends(connection: Connection, receiver: str, *, to_change: bool) -> None:
    """Take it before any tree's lock. No old payload of a message is then queued behind its mended one."""
    await connection.execute(_LOCK.format("" if to_change else "_shared"), receiver)


async def read_copies(database: Database, leaves: Collection[JobId], most_bytes: int) -> dict[JobId, Content]:
    """Our own copies of the subjobs' messages. Raises TooLargeError if they take more than `most_bytes`."""
    messages = {(job.root, job.source, job.seq) for job in leaves}
    rows = await database.fetch(_COPIES, *transpose(messages), most_bytes)
    copies = {tuple(row[:3]): Content.model_validate_json(_whole(row[3])) for row in rows}
    return {job: copy for job in leaves if (copy := copies.get((job.root, job.source, job.seq)))}


async def read_mended(database: Database, leaves: Collection[JobId], most_bytes: int) -> dict[JobId, bytes]:
    """Raises TooLargeError if the payloads take more than `most_bytes`."""
    return {JobId(*row[:4]): _whole(row[4]) for row in await database.fetch(_MENDED, *transpose(leaves), most_bytes)}


async def read_mends_from(database: Database, channel: str, receiver: str, firsts: Collection[int]) -> Mends:
    """The latest mends of the receiver's messages from these positions on, each to the end of its partition."""
    since = await channel_recreated(database, channel) or 0
    return await _read_mends(database, channel, receiver, since, firsts, _LAST_OFFSET)


async def with_latest_mends(
    database: Database | Connection, channel: str, messages: Sequence[Redelivery]
) -> list[Redelivery]:
    """A replay gives a message a second subjob at its receiver. A mend of either is for both.

    The messages must be for one receiver. `channel` is of those whose source does not say.
    """
    if not (positions := {each.position for each in messages if each.position is not None}):
        return list(messages)
    receiver, sources = messages[0].leaf.id.receiver, {each.leaf.id[:2] for each in messages}
    stated = {(root, source): name for root, source, name in await database.fetch(_CHANNELS, *transpose(sources))}
    channels = {source: stated.get(source) or channel for source in sources}
    since = {name: await channel_recreated(database, name) or 0 for name in set(channels.values())}
    mends = {name: await _read_mends(database, name, receiver, since[name], positions, 0) for name in since}

    def latest(message: Redelivery) -> Redelivery:
        name = channels[message.leaf.id[:2]]
        which = identity(message.content, is_of_present_topic=_seen(message) >= since[name])
        mend = mends[name].get(message.position, {}).get(which)
        return message._replace(mended=mend.value, version=mend.version) if mend else message

    return list(map(latest, messages))


async def find_mended_positions(database: Database, receiver: str, positions: Collection[int]) -> set[int]:
    return {row[0] for row in await database.fetch(_MENDED_AT, receiver, list(positions))}


async def store_mend(connection: Connection, message: Redelivery) -> None:
    """Without a `version`, it becomes the latest. The original is kept with it."""
    original = message.content.model_dump_json().encode()
    mend = message.mended, message.position, message.version, _seen(message)
    await connection.execute(_MEND, *message.leaf.id, original, *mend)


async def has_mend(connection: Connection, message: Redelivery) -> bool:
    """Whether its subjob has this very payload stored, as the latest of its message."""
    return bool(await connection.fetchval(_HAS_PAYLOAD, *message.leaf.id, message.mended))


async def find_mended(database: Database, leaves: Collection[JobId]) -> set[JobId]:
    """Those of the subjobs that have a mended payload."""
    return {JobId(*row) for row in await database.fetch(_HAVE_MENDS, *transpose(leaves))} if leaves else set()


def _seen(message: Redelivery) -> int:
    """When the topic had it at its position. A rerun's tree is older than that, and so is a replayed one's job log."""
    return max([message.leaf.id.born, *(entry[0] for entry in message.leaf.history[:1])])


async def _read_mends(
    database: Database | Connection, channel: str, receiver: str, since: int, firsts: Collection[int], last: int
) -> Mends:
    """Positions from before `since` are of another topic. `last` is the last offset to read, or 0 for only `firsts`."""
    mends: Mends = {}
    for place, seen, stored, value, version in await database.fetch(_MENDS, receiver, list(firsts), last, channel):
        message = identity(Content.model_validate_json(stored), is_of_present_topic=(seen or 0) >= since)
        mends.setdefault(place, {})[message] = Mend(value, version)
    return mends


def _whole(stored: bytes | None) -> bytes:
    if stored is None:
        raise TooLargeError("the messages are too large to be read at once")
    return stored
