"""The rollup's transaction: a batch of event records, the trees they change, and the offsets after them."""

from collections.abc import Sequence
from typing import NamedTuple

from ...schemas.jobs.fold import Forest
from ...schemas.jobs.ids import parse_root
from ...schemas.jobs.reports import Report, to_report
from ...schemas.kafka.events import Event, LogBatch, LogLine, ReadingBegan, parse_events
from ...schemas.kafka.records import Content, Rejection
from ..database import KEPT_PLANS, Connection, Database
from ..kafka import message_copies, readings
from ..kafka.rejected import reject
from ..maintenance import removed_messages
from ..monitoring import throughput
from ..registry import expected_receivers
from ..sql import Bulk, Write, write_and_read
from . import logs, trees

# A rollup that was frozen must not put an offset back. Only reading from 0 does, as with a topic that was made anew.
_ADVANCE = Bulk(
    """
    insert into anabranch.rollup_offsets as known select $topic, * from {rows}
    on conflict (topic, partition) do update set next_offset = excluded.next_offset
    where known.next_offset < excluded.next_offset or known.partition = any($afresh)
    """,
    {"partition": "integer", "next_offset": "bigint"},
)
_STORED = "select partition, next_offset from anabranch.rollup_offsets where topic = $topic"


class _PassedOverError(Exception):
    pass


class EventRecord(NamedTuple):
    partition: int
    offset: int
    follows: int
    """Kafka holds nothing to read between this offset and the record's own."""
    timestamp: int
    content: Content


_Parsed = tuple[EventRecord, list[Event], list[str]]
"""A record, the events that it holds, and what is wrong with those that could not be read."""


async def read_offsets(database: Database, topic: str) -> dict[int, int]:
    return {row[0]: row[1] for row in await database.fetch(_STORED.replace("$topic", "$1"), topic)}


def is_gap(stored: int, first_kept: int) -> bool:
    """Whether Kafka dropped events unread. A transaction's last record is followed by a marker that nobody reads."""
    return first_kept > stored + 1


async def apply_batch(database: Database, topic: str, records: Sequence[EventRecord]) -> bool:
    """Taking a record in twice changes nothing, so neither a retry nor a second rollup can do harm.

    Passing one over would, so a batch that does not follow on from the stored offsets is refused: False.
    """
    parsed = [(record, *parse_events(record.content.value)) for record in records]
    try:
        async with database.transaction(KEPT_PLANS) as connection:
            named = {event.root for _, events, _ in parsed for event in events if event.type != "reading.began"}
            forest = await trees.lock(connection, {parse_root(root).id for root in named})
            reports, lines, begun, rejections = await _admit(connection, forest, topic, parsed)
            await logs.add_lines(connection, [each for each in lines if isinstance(each, LogLine)])
            folded, writes = await trees.prepare(connection, forest, reports)
            writes += logs.block_writes([each for each in lines if isinstance(each, LogBatch)])
            writes += message_copies.due_writes(reports) + readings.writes(begun)
            await reject(connection, rejections)
            await _write_with_offsets(connection, writes + throughput.counter_writes(folded), topic, records)
    except _PassedOverError:
        return False
    return True


async def _write_with_offsets(
    connection: Connection, writes: list[Write], topic: str, records: Sequence[EventRecord]
) -> None:
    """The offsets are checked afterwards, which saves a round trip. A batch that fails the check is rolled back."""
    ends = {record.partition: record.offset + 1 for record in records}
    afresh = list({record.partition for record in records if record.follows == 0})
    writes = writes + _ADVANCE(sorted(ends.items()), topic=topic, afresh=afresh)
    reached = {row[0]: row[1] for row in await write_and_read(connection, writes, Write(_STORED, {"topic": topic}))}
    for record in records:
        if record.follows > reached.get(record.partition, 0):
            raise _PassedOverError
        reached[record.partition] = record.offset + 1


async def _admit(
    connection: Connection, forest: Forest, topic: str, parsed: Sequence[_Parsed]
) -> tuple[list[Report], list[LogLine | LogBatch], list[ReadingBegan], list[Rejection]]:
    timed = [(event, record.timestamp) for record, events, _ in parsed for event in events]
    default_receivers = await expected_receivers.by_default(connection, forest, timed)
    reports, lines, rejections = list[Report](), list[LogLine | LogBatch](), list[Rejection]()
    begun, treeless = list[ReadingBegan](), list[Event]()
    for record, events, unreadable in parsed:
        unknown: set[str] = set()
        for index, event in enumerate(events):
            if event.type == "reading.began":  # It counts for other trees too, even if its own is gone.
                begun.append(event.model_copy(update={"at": event.at or record.timestamp}))
                continue
            ref = parse_root(event.root)
            # Only the platform creates roots, and only it begins their runs.
            if not (root := forest.roots.get(ref.id)) or ref.run > root.generation:
                unknown.add(event.root)
                if not root:
                    treeless.append(event)
            elif event.type == "log":
                event.at, event.line = event.at or record.timestamp, index if event.line is None else event.line
                lines.append(event)
            elif event.type == "log.batch":
                lines.append(event)
            else:
                reports.append(to_report(event, record.timestamp, default_receivers))
        if problems := unreadable[:10] + [f"unknown root {root!r}" for root in sorted(unknown)[:10]]:
            rejections.append(Rejection(topic, record.partition, record.offset, record.content, "; ".join(problems)))
    await removed_messages.note_late(connection, treeless)
    return reports, lines, begun, rejections
