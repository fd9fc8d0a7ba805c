"""Fails the `done` subjobs whose repeat was lost.

After a crash a key's uncommitted messages run again, in order. If Kafka loses the rest of them halfway through, the
key is left on an earlier message, and the later ones no longer hold. No report says so. It shows in the job logs: the
earlier message ran before the later one did, and was delivered again after it.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from typing import NamedTuple

from ...schemas.jobs.replays import MAYBE_OVERTAKEN
from ...schemas.jobs.reports import LeafReport
from ...schemas.jobs.tree import ASKED_AGAIN, DELIVERED_AGAIN, NOT_RETRIED, Leaf
from ...schemas.kafka.records import split_position
from ..database import Database
from ..jobs import later_messages, trees
from ..jobs.job_rows import read_leaf

_PAGE, _FAILED_AT_ONCE = 20_000, 1000
# A subjob that has run twice is a row, never part of a block.
_DELIVERED_AGAIN = f"""
    select * from anabranch.receiver_jobs
    where (root, source, receiver, seq) > ($3, $4, $1, $5) and receiver = $1 and key is not null
        and started > (select max(repeats_checked) from anabranch.gaps where reader = $1)
        and position($2::bytea in history) > 0
    order by root, source, receiver, seq limit {_PAGE}
"""


class _Repeat(NamedTuple):
    began: int
    first_ran: int
    """Since it was last asked for. What ran before that was passed on purpose, with `force`."""
    position: int
    leaf: Leaf

    def precedes(self, position: int | None, ran: int) -> bool:
        """Whether its message lies before one that ran at that time. Positions alone may be of two topics."""
        in_partition = position is not None and split_position(position)[0] == split_position(self.position)[0]
        return in_partition and self.position < (position or 0) and self.first_ran <= ran

    def undoes(self, later: Leaf) -> bool:
        ran_before = (later.started or 0) < self.began and 0 <= later.run <= self.leaf.run
        # Its `finished` waits for the subjobs of its sources, so its own end is read from its job log.
        ends = [at for at, _, text in later.history if text == str(later.outcome)]
        return ran_before and self.precedes(later.position, max(ends, default=later.started or 0))

    def is_continued_by(self, other: "_Repeat") -> bool:
        return other.first_ran < self.began and self.precedes(other.position, other.first_ran)


async def repeated(database: Database, receiver: str) -> AsyncGenerator[list[Leaf]]:
    """In pages, the receiver's subjobs that have a key and were delivered again since the last gap that is checked."""
    after = 0, 0, -1
    while rows := await database.search(_DELIVERED_AGAIN, receiver, DELIVERED_AGAIN.encode(), *after):
        yield [read_leaf(row) for row in rows]
        after = rows[-1]["root"], rows[-1]["source"], rows[-1]["seq"]


async def fail_undone(database: Database, channel: str, leaves: Sequence[Leaf], error: str, before: int) -> None:
    """The receiver must have passed all that Kafka held at the time `before`, and the rollup all its reports."""
    # A series is a key's repeats that followed each other, so their positions rise.
    by_key = defaultdict[bytes | None, list[list[_Repeat]]](list)
    for repeat in sorted((each for leaf in leaves for each in _repeats(leaf)), key=lambda each: each[:3]):
        known = by_key[repeat.leaf.key]
        if known and known[-1][-1].is_continued_by(repeat):
            known[-1].append(repeat)
        else:
            known.append([repeat])
    spans = [(series[0].leaf, min(series[-1].began, before)) for known in by_key.values() for series in known]
    undone = [
        later
        for later in await later_messages.done_since(database, channel, spans)
        if any(_undoes(series, later) for series in by_key[later.key])
    ]
    await fail(database, undone, error)


async def fail(database: Database, leaves: Sequence[Leaf], error: str) -> None:
    """The failure takes the run that it replaces, so any later run outranks it."""
    for first in range(0, len(leaves), _FAILED_AT_ONCE):
        await _fail(database, leaves[first : first + _FAILED_AT_ONCE], error)


def _undoes(series: Sequence[_Repeat], later: Leaf) -> bool:
    """The repeat just before it decides, whether the loss cut off the end of the series or a part in its middle."""
    earlier = bisect_left(series, later.position or 0, key=lambda each: each.position)
    return earlier > 0 and series[earlier - 1].undoes(later)


def _repeats(leaf: Leaf) -> Iterator[_Repeat]:
    first_ran = before_retry = None
    for at, _, text in leaf.history:
        if text == ASKED_AGAIN:
            first_ran, before_retry = None, first_ran or before_retry
        elif before_retry and (f"error: {NOT_RETRIED}:" in text or text.endswith(MAYBE_OVERTAKEN)):
            first_ran = before_retry  # A retry that was refused passed nothing.
        elif first_ran is None:
            first_ran = at
        elif text == DELIVERED_AGAIN and leaf.position is not None:
            yield _Repeat(at, first_ran, leaf.position, leaf)


async def _fail(database: Database, leaves: Sequence[Leaf], error: str) -> None:
    async with database.transaction() as connection:
        forest, _ = await trees.load_only(connection, [leaf.id for leaf in leaves])
        reports = list[LeafReport]()
        for leaf in leaves:
            if source := forest.sources.get(leaf.parent):
                failure = leaf.outcome._replace(status="error", detail={"error": error})
                reports.append(LeafReport(source.root, source.place, *leaf.id[2:], failure, forest.now, asked=0))
        await trees.apply(connection, forest, reports)
