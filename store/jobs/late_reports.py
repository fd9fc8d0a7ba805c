"""Has lost repeats looked for again when a run from before the loss is reported only afterwards.

A worker that was frozen can report a message as `done` long after it ran, and a repeat may have undone it meanwhile.
"""

from operator import itemgetter

from ...schemas.jobs.fold import Folded
from ...schemas.jobs.tree import DELIVERED_AGAIN, Leaf
from ...schemas.values.encoding import SECOND
from ..sql import Bulk, Write

_STARTED, _TEXT = itemgetter(3), itemgetter(2)
# Changing `noticed` keeps a check that is under way from counting.
_CHECK_AGAIN = Bulk(
    """
    update anabranch.gaps set repeats_checked = least(repeats_checked, late.started - 1), noticed = noticed + 1
    from (
        select reader, topic, partition, started from anabranch.gaps, {rows}
        where reader = new.receiver and noticed > new.started order by reader, topic, partition for update of gaps
    ) as late
    where (gaps.reader, gaps.topic, gaps.partition) = (late.reader, late.topic, late.partition)
    """,
    {"receiver": "text", "started": "bigint"},
)


def writes(folded: Folded, now: int) -> list[Write]:
    """A loss is checked only once it is a session old, so a run of the last second needs none."""
    runs = [(min(map(_STARTED, each.rows)), each.receiver) for each in folded.fresh if each.outcome.run >= 0]
    runs += [
        (node.started, node.id.receiver)
        for node, previous in folded.touched
        if isinstance(node, Leaf) and node.started is not None and node.run >= 0
        if (node.own_status == "done" and node.status != previous) or DELIVERED_AGAIN in map(_TEXT, node.history)
    ]
    earliest = {receiver: started for started, receiver in sorted(runs, reverse=True) if started < now - SECOND}
    return _CHECK_AGAIN(sorted(earliest.items()))
