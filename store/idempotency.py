"""Does a thing once per key. Where the thing is in PostgreSQL, it commits together with the key and the reply."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple
from uuid import uuid4

from ..schemas.errors import AnabranchError, KeyReusedError, UnreachableError
from ..schemas.values.encoding import SECOND, encode
from .database import Connection, Database
from .sql import Bulk, Write, transpose

Reply = bytes | AnabranchError

# A key that another transaction has just inserted makes this wait for that transaction's end.
_CLAIM = """
    insert into anabranch.idempotency_keys (key, fingerprint) select * from unnest($1::bytea[], $2::bytea[]) order by 1
    on conflict do nothing
"""
_SETTLE = """
    insert into anabranch.idempotency_keys (key, fingerprint, reply) values ($1, $2, $3)
    on conflict do nothing returning key
"""
_ADD = Bulk(
    "insert into anabranch.idempotency_keys ({columns}) select * from {rows} order by 1",
    {"key": "bytea", "fingerprint": "bytea", "reply": "bytea"},
)
_REPLACE = """
    insert into anabranch.idempotency_keys (key, fingerprint, reply) values ($1, $2, $3)
    on conflict (key) do update set reply = excluded.reply
"""
_READ = "select key, fingerprint, reply from anabranch.idempotency_keys where key = any($1)"
_SAVE = """
    with ended as (select * from unnest($1::bytea[], $2::bytea[]) as ended (key, reply)), refused as (
        delete from anabranch.idempotency_keys where key = any(array(select key from ended where reply is null))
    )
    update anabranch.idempotency_keys as known set reply = ended.reply
    from ended where known.key = ended.key and ended.reply is not null
"""
# A committed key with no reply is reserved for its `owner`, and `created` is when that was last renewed.
_RESERVE = """
    insert into anabranch.idempotency_keys as known (key, fingerprint, owner) values ($1, $2, $4)
    on conflict (key) do update set created = excluded.created, owner = $4
    where known.reply is null and known.fingerprint = $2 and known.created < excluded.created - $3
    returning true
"""
_OWNED = "key = $1 and owner = $2 and reply is null"
_RENEW = f"update anabranch.idempotency_keys set created = anabranch.clock() where {_OWNED}"
_RELEASE = f"delete from anabranch.idempotency_keys where {_OWNED}"
# A request that thaws after its repeat has answered gives the same answer.
_ANSWER = """
    insert into anabranch.idempotency_keys as known (key, fingerprint, reply) values ($1, $2, $3)
    on conflict (key) do update set reply = coalesce(known.reply, $3) where known.fingerprint = $2 returning reply
"""
_RESERVED_SECONDS, _RENEW_SECONDS = 30, 5
_REUSED = "this Idempotency-Key was used for another request"


class Key(NamedTuple):
    digest: bytes
    fingerprint: bytes

    @classmethod
    def of(cls, *scope: object, request: bytes = b"") -> "Key":
        """The same scope with another request is refused."""
        return cls(sha256(encode(scope)).digest()[:16], sha256(request).digest()[:16])


async def once(connection: Connection, key: Key | None, create: Callable[[], Awaitable[bytes]]) -> bytes:
    """Inside a transaction: the stored reply for the key, or else `create`'s."""

    async def create_all(_: list[int]) -> list[bytes]:
        return [await create()]

    [reply] = await once_each(connection, [key], create_all)
    if isinstance(reply, AnabranchError):
        raise reply
    return reply


async def once_outside(database: Database, key: Key | None, work: Callable[[], Awaitable[object]]) -> bytes:
    """`once` for work that is not one transaction. It returns the result as JSON, and holds no connection meanwhile.

    A repeat waits for a request that is under way, however long that takes. If that one fails, or its process has given
    no sign of life for 30 s, the repeat does the work, so the work must bear repeating. It raises KeyReusedError if
    the key belongs to another request.
    """
    if key is None:
        return encode(await work())
    owner = uuid4()
    while not await database.fetchval(_RESERVE, *key, _RESERVED_SECONDS * SECOND, owner):
        for known in await database.fetch(_READ, [key.digest]):
            if known["fingerprint"] != key.fingerprint:
                raise KeyReusedError(_REUSED)
            if known["reply"] is not None:
                return known["reply"]
        await asyncio.sleep(0.25)

    async def keep_reserved() -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            with suppress(UnreachableError):
                await database.fetch(_RENEW, key.digest, owner)

    renewing = asyncio.create_task(keep_reserved())
    try:
        reply = encode(await work())
    except BaseException:
        with suppress(UnreachableError):
            await database.fetch(_RELEASE, key.digest, owner)
        raise
    finally:
        renewing.cancel()
    return await database.fetchval(_ANSWER, *key, reply) or reply


async def settle(connection: Connection, replies: Sequence[tuple[Key | None, bytes]]) -> bool:
    """Stores replies that are known before the work, in one round trip. False unless every key was new."""
    rows = sorted((*key, reply) for key, reply in replies if key)
    return not rows or len(await connection.fetchmany(_SETTLE, rows)) == len(rows)


def new_key_writes(replies: Iterable[tuple[Key | None, bytes]]) -> list[Write]:
    """For the statement that does the work. Unless every key is new, it fails with UniqueViolationError."""
    return _ADD([(*key, reply) for key, reply in replies if key])


async def remember(connection: Connection, key: Key, reply: bytes) -> None:
    """Stores a reply after the work, in place of any earlier one. The caller's own locks must keep repeats apart."""
    await connection.execute(_REPLACE, *key, reply)


async def recall(source: Connection | Database, key: Key) -> bytes | None:
    return next((row["reply"] for row in await source.fetch(_READ, [key.digest])), None)


async def once_each(
    connection: Connection, keys: Sequence[Key | None], create: Callable[[list[int]], Awaitable[Sequence[Reply]]]
) -> list[Reply]:
    """`once` for a batch. `create` is given the indexes that are new. A refusal is not remembered."""
    first = {key.digest: index for index, key in reversed(list(enumerate(keys))) if key}
    if not first:
        return list(await create(list(range(len(keys)))))
    await connection.execute(_CLAIM, *transpose(key for index in first.values() if (key := keys[index])))
    known = {row["key"]: row for row in await connection.fetch(_READ, list(first))}
    new = [
        n for n, key in enumerate(keys) if not key or (first[key.digest] == n and known[key.digest]["reply"] is None)
    ]
    made = dict(zip(new, await create(new) if new else (), strict=True))
    if ended := [(key.digest, made[n] if isinstance(made[n], bytes) else None) for n in new if (key := keys[n])]:
        await connection.execute(_SAVE, *transpose(ended))

    def reply(index: int, key: Key | None) -> Reply:
        if key is None:
            return made[index]
        if key.fingerprint != known[key.digest]["fingerprint"]:
            return KeyReusedError(_REUSED)
        return known[key.digest]["reply"] or made[first[key.digest]]

    return [reply(index, key) for index, key in enumerate(keys)]
