"""Where workers began to read, and so which messages were due to run again.

A worker can die between a repeat and its report. If Kafka then loses the remaining repeats, no job log shows that a key
was left on an earlier message, so every message that may have been undone in that way is taken to be.
"""

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from ...schemas.jobs.ids import JobId, parse_root
from ...schemas.jobs.replays import REPLAY_SOURCE
from ...schemas.jobs.tree import Leaf, turned_away
from ...schemas.kafka import bitmaps
from ...schemas.kafka.events import ReadingBegan
from ...schemas.kafka.records import position
from ...schemas.values.encoding import SECOND
from ..database import FRESH_PLANS, Database
from ..jobs.blocks import subjobs
from ..jobs.job_rows import read_leaf
from ..sql import Bulk, Write, write

_PAGE = 5000
_KEPT = 86_400 * SECOND
"""For so long after a loss, the readings before it are kept for runs that are reported late."""
_BEGIN = Bulk(
    """
    insert into anabranch.readings (receiver, topic, partition, run, first, until, settled, began, since)
    select receiver, topic, partition, run, first, until, settled, began, greatest(
        born, (select recreated from anabranch.topics where name = topic and recreated / 1000 <= run)
    ) from {rows} on conflict do nothing
    """,
    {"receiver": "text", "topic": "text", "partition": "integer", "run": "bigint", "first": "bigint"}
    | {"until": "bigint", "settled": "bytea", "began": "bigint", "born": "bigint"},
)
_NEEDED_FOR_A_GAP = f"""exists (
    select from anabranch.gaps where reader = reading.receiver
        and (repeats_checked <> noticed or noticed > greatest(began, anabranch.clock() - {_KEPT}))
)"""
_CHECKED = "exists (select from anabranch.gaps where reader = reading.receiver and repeats_checked > began)"
_PASSED = """exists (
    select from anabranch.group_offsets as copy join anabranch.topics on topics.id = topic_id
    where (copy.receiver, copy.topic, copy.partition) = (reading.receiver, reading.topic, reading.partition)
        and (copy.receiver, registered) in (table registration) and committer = 'worker' and next_offset >= until
)"""
_FORGET = f"""
    with registration as (select name, registered from anabranch.receivers where retired is null)
    delete from anabranch.readings as reading
    where receiver not in (select name from registration) or (not {_NEEDED_FOR_A_GAP} and ({_CHECKED} or {_PASSED}))
"""
# What has happened since the clock was put back can have any time, but no run below this.
_FLOOR = "(select least_run from anabranch.run_floor)"
_IN_READING = subjobs(
    "(root, source, receiver) = (source.root, source.source, $2)",
    "job.position >= $4 and job.position < $5 and (job.started >= $7 or job.run > $7 / 1000)",
)
# A root's id begins with its time, as a run does. Only those up to the last that was `done` and did not run again.
_DUE = f"""
    with due as materialized (
        select job.* from anabranch.sources as source, lateral (select * from {_IN_READING} as job offset 0) as job
        where coalesce(source.channel = $1, true) and coalesce(source.finished >= $7 or {_FLOOR} >= $7 / 1000, true)
            and source.root >> 20 <= $3 and source.source <> {REPLAY_SOURCE}
            and case when job.position - $4 between 0 and 8 * length($6::bytea) - 1
                then get_bit($6, job.position - $4) = 0 else true end
    )
    select * from due where position <= (select max(position) from due where own_status = 'done' and run < $3)
    order by position
"""


class _Reading(NamedTuple):
    partition: int
    run: int
    """That of its first deliveries."""
    first: int
    until: int
    """The partition's end at the time."""
    settled: bytes
    """A bit for each offset from `first` on, set if that record is not delivered again. It is stored packed."""
    since: int
    """When the first message's tree was created. No message behind it was handled before that."""

    def due_positions(self) -> Iterator[int]:
        for index in count():
            if not bitmaps.is_set(self.settled, index):
                yield position(self.partition, self.first + index)


def writes(events: Sequence[ReadingBegan]) -> list[Write]:
    rows = [
        (e.receiver, e.topic, e.partition, e.run, e.first, e.until, e.settled.encode(), e.at, _born(e.root))
        for e in events
    ]
    return _BEGIN(sorted(rows))


async def store(database: Database, event: ReadingBegan) -> None:
    await database.without_transaction(lambda connection: write(connection, writes([event])))


async def in_doubt(database: Database, channel: str, receiver: str, before: int) -> AsyncGenerator[list[Leaf]]:
    """In pages, the `done` subjobs whose repeat never came, though an earlier one of their key may have.

    The receiver must have passed all that Kafka held at the time `before`, and the rollup all its reports.
    """
    query = f"""
        select {", ".join(_Reading._fields)} from anabranch.readings
        where receiver = $1 and (began < $2 or {_FLOOR} > $2 / 1000)
    """
    for row in await database.fetch(query, receiver, before):
        reading = _Reading(*row)._replace(settled=bitmaps.unpack(row["settled"].decode(errors="replace")))
        span = position(reading.partition, reading.first), position(reading.partition, reading.until)
        async with database.transaction(FRESH_PLANS) as connection:
            due = await connection.cursor(_DUE, channel, receiver, reading.run, *span, reading.settled, reading.since)
            walk, more = _Walk(reading), True
            while more:
                more = len(rows := await due.fetch(_PAGE)) == _PAGE
                yield list(walk.in_doubt(map(read_leaf, rows)))


async def forget_finished(database: Database) -> None:
    """Removes those that a worker's commit has passed or a check has covered, and those of retired receivers."""
    await database.fetch(_FORGET)


def _born(root: str) -> int:
    return JobId(parse_root(root).id).born


class _Walk:
    """Goes through the subjobs that were due in a reading, in the order of their positions."""

    def __init__(self, reading: _Reading) -> None:
        self._run, self._positions = reading.run, reading.due_positions()
        self._keys, self._any_key = set[bytes | None](), False

    def in_doubt(self, due: Iterable[Leaf]) -> Iterator[Leaf]:
        for leaf in due:
            # An offset with no subjob may be a message of any key that was never reported.
            self._any_key = self._any_key or leaf.position != next(self._positions)
            repeated, behind = leaf.run >= self._run, self._any_key or leaf.key in self._keys
            if behind and not repeated and leaf.own_status == "done" and leaf.key is not None:
                yield leaf
            # What an earlier version of the app turned away, this one may have handled.
            if not (repeated and turned_away(leaf.outcome, leaf.started, leaf.finished)):
                self._keys.add(leaf.key)
