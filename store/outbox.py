"""What must reach Kafka because a transaction committed."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from ..schemas.records import Content
from .database import Connection, Database
from .nodes import transpose

CHANGES = "status"

_ADD = """
    with added as (
        insert into anabranch.outbox (topic, partition, body)
        select * from unnest($1::text[], $2::integer[], $3::bytea[])
    )
    select pg_notify('anabranch_changed', '')
"""
# Ids commit out of order, so rows are taken by deleting them, never by the highest id seen. Within one
# tree they are in order, since each is added under the tree's lock.
_TAKE = """
    with oldest as (
        select id, sum(length(body)) over (order by id) - length(body) as bytes_before
        from anabranch.outbox order by id limit 500
    ), taken as (
        delete from anabranch.outbox where id = any(array(select id from oldest where bytes_before < $1)) returning *
    )
    select topic, partition, body from taken order by id
"""
_TAKE_BYTES = 200_000


class Entry(NamedTuple):
    topic: str
    """Without the prefix. The body is packed changes for CHANGES, and one record's content for any other."""
    partition: int
    body: bytes


async def add_changes(connection: Connection, packed: bytes) -> None:
    await connection.execute(_ADD, [CHANGES], [-1], [packed])


async def add_records(connection: Connection, records: Sequence[tuple[str, int, Content]]) -> None:
    if records:
        rows = [(topic, partition, content.model_dump_json().encode()) for topic, partition, content in records]
        await connection.execute(_ADD, *transpose(rows))


@asynccontextmanager
async def take(database: Database) -> AsyncGenerator[list[Entry]]:
    """The oldest entries, which are gone once the block ends well. One taker at a time gets any, to keep the order."""
    async with database.transaction() as connection:
        mine = await connection.fetchval("select pg_try_advisory_xact_lock(hashtext('anabranch.outbox'))")
        yield [Entry(*row) for row in await connection.fetch(_TAKE, _TAKE_BYTES)] if mine else []
