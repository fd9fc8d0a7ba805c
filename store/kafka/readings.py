"""Where workers began to read, and so which messages were due to run again.

A worker can die between a repeat and its report. If Kafka then loses the remaining repeats, no job log shows that a key
was left on an earlier message, so every message that may have been undone in that way is taken to be.
"""

from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from ...schemas.jobs.replays import REPLAY_SOURCE
from ...schemas.jobs.tree import Leaf, turned_away
from ...schemas.kafka.records import position
from ...schemas.values.encoding import SECOND
from ..database import FRESH_PLANS, Database
from ..jobs.blocks import subjobs
from ..jobs.job_rows import read_leaf
from ..sql import transpose
from .group_offsets import Copy

_PAGE = 5000
_KEPT = 86_400 * SECOND
"""For so long after a loss, the readings before it are kept for runs that are reported late."""
# After the offsets were reset backward, a copy that is still ahead would hide a reset forward to it.
_BEGIN = """
    with rewound as (
        update anabranch.group_offsets set next_offset = $9, metadata = ''
        where (receiver, topic, partition) = ($1, $2, $3) and next_offset > $9
    )
    insert into anabranch.readings values ($1, $2, $3, $4, $5, $6, $7, greatest(
        $8, (select recreated from anabranch.topics where name = $2 and recreated / 1000 <= $4)
    ))
    on conflict do nothing
"""
_PASSED = f"""
    delete from anabranch.readings
    using unnest($2::text[], $3::integer[], $4::text[], $5::bigint[]) as new (name, number, id, next_offset)
    where (receiver, topic, partition) = ($1, new.name, new.number) and until <= next_offset
        and not exists (select from anabranch.topics where name = new.name and new.id = any(former_ids))
        and not exists (
            select from anabranch.gaps where reader = $1
                and (repeats_checked <> noticed or noticed > greatest(began, anabranch.clock() - {_KEPT}))
        )
"""
_IN_READING = subjobs(
    "(root, source, receiver) = (source.root, source.source, $2)",
    "job.position >= $4 and job.position < $5 and job.started >= $7",
)
# A root's id begins with its time, as a run does. Only those up to the last that was `done` and did not run again.
_DUE = f"""
    with due as materialized (
        select job.* from anabranch.sources as source, lateral (select * from {_IN_READING} as job offset 0) as job
        where coalesce(source.channel = $1, true) and coalesce(source.finished >= $7, true)
            and source.root >> 20 <= $3 and source.source <> {REPLAY_SOURCE}
            and case when job.position - $4 between 0 and 8 * length($6::bytea) - 1
                then get_bit($6, job.position - $4) = 0 else true end
    )
    select * from due where position <= (select max(position) from due where own_status = 'done' and run < $3)
    order by position
"""


class Reading(NamedTuple):
    topic: str
    partition: int
    run: int
    """That of its first deliveries."""
    first: int
    until: int
    """The partition's end at the time."""
    settled: bytes
    """A bit for each offset from `first` on, which is set if that record is not delivered again."""
    since: int
    """When the first message's tree was created. No message behind it was handled before that."""

    def due_positions(self) -> Iterator[int]:
        for index in count():
            if index >= 8 * len(self.settled) or not self.settled[index >> 3] >> (index & 7) & 1:
                yield position(self.partition, self.first + index)


async def begin(database: Database, receiver: str, readings: Sequence[tuple[Reading, int]]) -> None:
    """Each comes with the offset that was committed before it."""
    async with database.connection() as connection:
        await connection.executemany(_BEGIN, sorted((receiver, *each, committed) for each, committed in readings))


async def end_passed(database: Database, receiver: str, commits: Mapping[tuple[str, int], Copy]) -> None:
    """A worker's commit at a reading's end has passed its repeats, unless it has passed over a gap."""
    await database.fetch(_PASSED, receiver, *transpose((*at, *each[:2]) for at, each in commits.items()))


async def in_doubt(database: Database, channel: str, receiver: str, before: int) -> AsyncGenerator[list[Leaf]]:
    """In pages, the `done` subjobs whose repeat never came, though an earlier one of their key may have.

    The receiver must have passed all that Kafka held at the time `before`, and the rollup all its reports.
    """
    query = f"select {', '.join(Reading._fields)} from anabranch.readings where receiver = $1 and began < $2"
    for reading in [Reading(*row) for row in await database.fetch(query, receiver, before)]:
        span = position(reading.partition, reading.first), position(reading.partition, reading.until)
        async with database.transaction(FRESH_PLANS) as connection:
            due = await connection.cursor(_DUE, channel, receiver, reading.run, *span, reading.settled, reading.since)
            walk, more = _Walk(reading), True
            while more:
                more = len(rows := await due.fetch(_PAGE)) == _PAGE
                yield list(walk.in_doubt(map(read_leaf, rows)))


async def forget(database: Database, receiver: str, checked: int) -> None:
    """Removes those of the readings that were checked at that time which no late report is expected for."""
    await database.fetch("delete from anabranch.readings where receiver = $1 and began < $2", receiver, checked - _KEPT)


class _Walk:
    """Goes through the subjobs that were due in a reading, in the order of their positions."""

    def __init__(self, reading: Reading) -> None:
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
