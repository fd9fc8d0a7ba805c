"""What must reach Kafka because a transaction committed."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from ..schemas.changes import pack_changes
from ..schemas.fold import Folded, Forest
from ..schemas.records import Content
from ..schemas.status import FINAL
from .database import Connection, Database
from .statements import Bulk, Write, write

CHANGES = "status"

_ADD = Bulk(
    "insert into anabranch.outbox ({columns}) select * from {rows} returning pg_notify('anabranch_changed', '')",
    {"topic": "text", "partition": "integer", "body": "bytea"},
)
_ADD_CHANGES = f"""
    insert into anabranch.outbox (topic, body) values ('{CHANGES}', $1)
    returning pg_notify('anabranch_changed', ''), case when $2 then pg_notify('anabranch_ended', '') end
"""
_TAKE_ROWS, _TAKE_BYTES = 500, 200_000
# Ids commit out of order, so rows are taken by deleting them, never by the highest id seen. Within one
# tree they are in order, since each is added under the tree's lock.
_TAKE = f"""
    with oldest as (
        select id, sum(length(body)) over (order by id) - length(body) as bytes_before
        from anabranch.outbox order by id limit {_TAKE_ROWS}
    ), taken as (
        delete from anabranch.outbox where id = any(array(select id from oldest where bytes_before < {_TAKE_BYTES}))
        returning *
    )
    select topic, partition, body from taken order by id
"""


class Entry(NamedTuple):
    topic: str
    """Without the prefix. The body is packed changes for CHANGES, and one record's content for any other."""
    partition: int
    body: bytes


def announcing(forest: Forest, folded: Folded) -> list[Write]:
    if not (packed := pack_changes(forest, folded)):
        return []
    ended = bool(folded.fresh) or any(change.node.status in FINAL for change in folded.touched)
    return [Write(_ADD_CHANGES, (packed, ended))]


async def add_records(connection: Connection, records: Sequence[tuple[str, int, Content]]) -> None:
    rows = [(topic, partition, content.model_dump_json().encode()) for topic, partition, content in records]
    await write(connection, _ADD(rows))


@asynccontextmanager
async def take(database: Database) -> AsyncGenerator[list[Entry]]:
    """The oldest entries, which are gone once the block ends well. One taker at a time gets any, to keep the order."""
    # Should PostgreSQL crash and forget the deletion, the entries are only published again.
    async with database.transaction("set local synchronous_commit = off") as connection:
        mine = await connection.fetchval("select pg_try_advisory_xact_lock(hashtext('anabranch.outbox'))")
        yield [Entry(*row) for row in await connection.fetch(_TAKE)] if mine else []


def may_have_left_some(taken: Sequence[Entry]) -> bool:
    return len(taken) == _TAKE_ROWS or sum(len(entry.body) for entry in taken) >= _TAKE_BYTES
