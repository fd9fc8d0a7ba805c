"""Copies of the messages whose failure was reported without one, as an outside consumer's is.

The rollup notes such subjobs, and the dispatcher reads their messages before Kafka can drop them.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...schemas.jobs.ids import JobId
from ...schemas.jobs.reports import LeafReport, Report
from ...schemas.jobs.status import FAILED
from ...schemas.jobs.tree import Leaf
from ..database import Database
from ..jobs.job_reads import KEYS
from ..jobs.job_rows import read_leaf
from ..sql import Bulk, Write, lateral_lookup, write
from .stored_messages import Redelivery

PORTION = 5000

_SUBJOB = KEYS["receiver"]
_NOTE = Bulk("insert into anabranch.copies_due select * from {rows} on conflict do nothing", _SUBJOB)
# At random, so that a channel that cannot be read does not keep the others out.
_DUE = f"""
    select found.*, source.channel from (select * from anabranch.copies_due order by random() limit {PORTION}) as new
    join anabranch.sources as source using (root, source), {lateral_lookup("receiver_jobs", _SUBJOB)}
"""
_FORGET = Bulk("delete from anabranch.copies_due where ({columns}) in (select * from {rows})", _SUBJOB)
# The lock keeps a copy from outliving a tree that is being deleted.
_KEEP = Bulk(
    f"""
    insert into anabranch.messages
    select new.* from {{rows}}, {lateral_lookup("main_jobs", ["root"], "root", "for key share")} on conflict do nothing
    """,
    {"root": "bigint", "source": "bigint", "seq": "integer", "content": "bytea"},
)


def due_writes(reports: Iterable[Report]) -> list[Write]:
    failed = (each for each in reports if isinstance(each, LeafReport) and each.outcome.status in FAILED)
    return _NOTE([each.id for each in failed if each.message is None])


async def due(database: Database) -> dict[str | None, list[Leaf]]:
    """Some of the subjobs that need a copy, by channel."""
    leaves = defaultdict[str | None, list[Leaf]](list)
    for row in await database.fetch(_DUE):
        leaves[row["channel"]].append(read_leaf(row))
    return leaves


async def keep(database: Database, found: Sequence[Redelivery], gone: Sequence[JobId]) -> None:
    """Stores the messages that were found. Those that are `gone` are not looked for again."""
    copies = [(*each.leaf.id[:2], each.leaf.id.seq, each.content.model_dump_json().encode()) for each in found]
    async with database.transaction() as connection:
        await write(connection, _KEEP(sorted(copies)) + _FORGET([*(each.leaf.id for each in found), *gone]))
