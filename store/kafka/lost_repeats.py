"""Fails the `done` subjobs whose repeat was lost.

After a crash a key's uncommitted messages run again, in order. If Kafka loses the rest of them halfway through, the
key is left on an earlier message, and the later ones no longer hold. No report says so. It shows in the subjobs: the
earlier message began before the later one did, and began again after it.
"""

from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence

from ...schemas.jobs.reports import LeafReport
from ...schemas.jobs.tree import ASKED_AGAIN, Leaf, Outcome
from ...schemas.kafka.records import split_position
from ..database import Database
from ..jobs import later_messages, trees
from ..jobs.job_rows import read_leaf

_PAGE = 1000
# A subjob that has run twice is a row with a job log, never part of a block.
_WITH_JOB_LOG = f"""
    select * from anabranch.receiver_jobs
    where (root, source, receiver, seq) > ($2, $3, $1, $4) and receiver = $1
        and history is not null and key is not null and position is not null and attempt > 0
    order by root, source, receiver, seq limit {_PAGE}
"""


async def repeated(database: Database, receiver: str) -> AsyncGenerator[list[Leaf]]:
    """In pages, the receiver's subjobs that have a key and began more than once. A page may be empty."""
    after = 0, 0, -1
    while rows := await database.search(_WITH_JOB_LOG, receiver, *after):
        leaves = (leaf for leaf in map(read_leaf, rows) if leaf.history and not leaf.outcome.dropped)
        yield [leaf for leaf in leaves if leaf.history[0][0] < (leaf.started or 0)]
        after = rows[-1]["root"], rows[-1]["source"], rows[-1]["seq"]


async def fail_undone(database: Database, channel: str, repeats: Sequence[Leaf], error: str, before: int) -> None:
    """The receiver must have passed all that Kafka held at the time `before`, and the rollup all its reports."""
    if not repeats:
        return
    by_key = defaultdict[bytes | None, list[Leaf]](list)
    for repeat in repeats:
        by_key[repeat.key].append(repeat)
    undone = [
        leaf
        for leaf in await later_messages.done_between_runs(database, channel, repeats[0].id.receiver, repeats)
        if (leaf.started or 0) < before and any(_undoes(repeat, leaf) for repeat in by_key[leaf.key])
    ]
    for first in range(0, len(undone), _PAGE):
        await _fail(database, undone[first : first + _PAGE], error)


def _undoes(repeat: Leaf, later: Leaf) -> bool:
    """Not if an operator asked for the repeat after the later message had run, since that takes `force`."""
    if repeat.position is None or later.position is None or later.started is None:
        return False
    (partition, offset), (later_partition, later_offset) = map(split_position, (repeat.position, later.position))
    return (
        partition == later_partition
        and offset < later_offset
        and repeat.run > later.run >= 0
        and repeat.history[0][0] <= later.started < (repeat.started or 0)
        and not any(text == ASKED_AGAIN and at > later.started for at, _, text in repeat.history)
    )


async def _fail(database: Database, leaves: Sequence[Leaf], error: str) -> None:
    """The failure takes the run that it replaces, so any later run outranks it."""
    async with database.transaction() as connection:
        forest, _ = await trees.load_only(connection, [leaf.id for leaf in leaves])
        reports = list[LeafReport]()
        for leaf in leaves:
            if source := forest.sources.get(leaf.parent):
                outcome = Outcome(leaf.run, leaf.outcome.attempt, "error", leaf.outcome.children, {"error": error})
                reports.append(
                    LeafReport(source.root, source.place, leaf.id.receiver, leaf.id.seq, outcome, forest.now)
                )
        await trees.apply(connection, forest, reports)
