"""What must reach Kafka because a transaction committed."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from ..schemas.jobs.fold import Folded, Forest
from ..schemas.jobs.status import FINAL
from ..schemas.jobs.tree import Root
from ..schemas.kafka.records import Content
from ..schemas.kafka.status_changes import pack_changes
from .database import Connection, Database
from .shards import shard_of
from .sql import Bulk, Write, write

CHANGES = "status"
"""Status changes wait under this name and the number of their tree's shard, as in `status.3`. Release 0.1.0 had no
shards, so what it left under the bare name must go first."""

_ADD = Bulk(
    "insert into anabranch.outbox ({columns}) select * from {rows}",
    {"topic": "text", "partition": "integer", "body": "bytea"},
)
# Commits that notify take turns across the whole server, so only the end of a tree does, and the relay polls.
_ADD_CHANGES = Bulk(
    """
    insert into anabranch.outbox ({columns}) select * from {rows}
    returning case when $ended::text is not null then pg_notify('anabranch_ended', $ended) end
    """,
    {"topic": "text", "body": "bytea"},
)
_NAMED_ROOTS = 300
"""As many as surely fit in a notification. If more have ended, it names none."""
_TAKE_ROWS, _TAKE_BYTES = 500, 200_000
# Ids commit out of order, so rows are taken by deleting them, never by the highest id seen. Within one
# tree they are in order, since each is added under the tree's lock.
_TAKE = f"""
    with oldest as (
        select id, sum(length(body)) over (order by id) - length(body) as bytes_before
        from anabranch.outbox where topic = $1 order by id limit {_TAKE_ROWS}
    ), taken as (
        delete from anabranch.outbox
        where topic = $1 and id = any(array(select id from oldest where bytes_before < {_TAKE_BYTES})) returning *
    )
    select id, created, partition, body from taken order by id
"""
_PUT_BACK = Bulk(
    "insert into anabranch.outbox ({columns}, topic) overriding system value select *, $topic from {rows}",
    {"id": "bigint", "created": "bigint", "partition": "integer", "body": "bytea"},
)
# A loose index scan: one step for each topic, however many entries wait for it.
_TOPICS = """
    with recursive waiting (topic) as (
        (select topic from anabranch.outbox order by topic limit 1)
        union all
        select (select topic from anabranch.outbox where topic > waiting.topic order by topic limit 1)
        from waiting where topic is not null
    )
    select topic from waiting where topic is not null
"""


class OutboxEntry(NamedTuple):
    id: int
    created: int
    partition: int
    body: bytes
    """Packed changes where the topic `holds_changes`, and one record's content for any other topic."""


class OutboxBatch(NamedTuple):
    entries: list[OutboxEntry]
    unsent: list[OutboxEntry]
    """Those that the taker adds here keep their places in the outbox."""

    @property
    def may_have_left_some(self) -> bool:
        return len(self.entries) == _TAKE_ROWS or sum(len(entry.body) for entry in self.entries) >= _TAKE_BYTES


def holds_changes(topic: str) -> bool:
    return topic.partition(".")[0] == CHANGES


def status_writes(forest: Forest, folded: Folded) -> list[Write]:
    shards = defaultdict[int, Folded](lambda: Folded([], []))
    for report in folded.fresh:
        shards[shard_of(report.root.id)].fresh.append(report)
    ended: list[str] = []
    for change in folded.touched:
        shards[shard_of((node := change.node).id.root)].touched.append(change)
        if isinstance(node, Root) and node.status in FINAL:
            ended.append(str(node.id.root))
    rows = [(f"{CHANGES}.{shard}", body) for shard, part in shards.items() if (body := pack_changes(forest, part))]
    return _ADD_CHANGES(rows, ended=" ".join(ended if len(ended) <= _NAMED_ROOTS else ()) if ended else None)


async def add_records(connection: Connection, records: Sequence[tuple[str, int, Content]]) -> None:
    rows = [(topic, partition, content.model_dump_json().encode()) for topic, partition, content in records]
    await write(connection, _ADD(rows))


async def waiting_topics(database: Database) -> list[str]:
    """Those that have entries, without the prefix."""
    return [row[0] for row in await database.fetch(_TOPICS)]


@asynccontextmanager
async def take(database: Database, topic: str) -> AsyncGenerator[OutboxBatch]:
    """A topic's oldest entries, which are gone once the block ends well. One taker at a time gets any, in order."""
    # Should PostgreSQL crash and forget the deletion, the entries are only published again.
    async with database.transaction("set local synchronous_commit = off") as connection:
        lock = "select pg_try_advisory_xact_lock(hashtext('anabranch.outbox'), hashtext($1))"
        rows = await connection.fetch(_TAKE, topic) if await connection.fetchval(lock, topic) else []
        yield (taken := OutboxBatch([OutboxEntry(*row) for row in rows], []))
        await write(connection, _PUT_BACK(taken.unsent, topic=topic))
