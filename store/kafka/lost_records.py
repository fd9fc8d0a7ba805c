"""Records that their reader never got, and the trees that would wait for them for ever."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ...schemas.jobs.operator_actions import amend
from ...schemas.jobs.tree import SourceNode
from ..database import Database
from ..jobs import trees
from ..jobs.apply_events import is_gap
from ..jobs.job_rows import read_source
from ..maintenance.orphaned_subjobs import AWAITS
from ..sql import transpose

ROLLUP = ""
Cause = Literal["dropped", "recreated", "skipped"]
"""Kafka's retention removed them, their topic was deleted, or somebody moved the group's offsets past them."""


class Gap(NamedTuple):
    reader: str
    topic: str
    partition: int
    until: int
    cause: Cause = "dropped"


_NOTE = """
    insert into anabranch.gaps as known (reader, topic, partition, until, cause)
    select * from unnest($1::text[], $2::text[], $3::integer[], $4::bigint[], $5::text[])
    on conflict (reader, topic, partition) do update
    set until = excluded.until, noticed = excluded.noticed, cause = excluded.cause, settled = false
    where known.until < excluded.until or 'skipped' in (known.cause, excluded.cause)
        and (known.until, known.cause) <> (excluded.until, excluded.cause)
"""
_SUSPECTS = f"""
    select source.* from anabranch.sources as source join anabranch.main_jobs as main using (root)
    where source.status = 'running' and main.created <= $2 and {AWAITS.format(receiver="$1::text")}
        and not exists (select from anabranch.outbox where topic = 'retry.' || $1)
    limit 10000
"""
_OPEN_TREES = "select root from anabranch.main_jobs where status = 'running' and created <= $1 limit 1000"


def dropped_events(firsts: Mapping[tuple[str, int], int], folded: Mapping[tuple[str, int], int]) -> list[Gap]:
    """The partitions that now begin beyond the rollup's offset. `firsts` must be of the events topic alone."""
    return [Gap(ROLLUP, *at, first) for at, first in firsts.items() if is_gap(folded.get(at, 0), first)]


async def note(database: Database, gaps: Sequence[Gap]) -> None:
    if gaps:
        await database.fetch(_NOTE, *transpose(sorted(gaps)))


async def shorten_gaps(database: Database, reader: str, offsets: Mapping[tuple[str, int], int]) -> None:
    """A reader that has gone back before the end of a gap can miss the same records again, which is a new gap."""
    query = """
        update anabranch.gaps set until = next_offset
        from unnest($2::text[], $3::integer[], $4::bigint[]) as new (name, number, next_offset)
        where (reader, topic, partition) = ($1, name, number) and until > next_offset
    """
    await database.fetch(query, reader, *transpose((*at, offset) for at, offset in offsets.items()))


async def noticed(database: Database) -> dict[str, int]:
    """When each reader's latest gap was noticed. No tree created since can have lost anything to it."""
    query = "select reader, max(noticed) from anabranch.gaps where not settled group by 1"
    return {row[0]: row[1] for row in await database.fetch(query)}


async def unchecked_for_repeats(database: Database, reader: str, before: int) -> int | None:
    """When the latest gap before that time was noticed, of those whose lost repeats have not been looked for."""
    query = "select max(noticed) from anabranch.gaps where reader = $1 and noticed < $2 and repeats_checked <> noticed"
    return await database.fetchval(query, reader, before)


async def note_repeats_checked(database: Database, reader: str, noticed: int) -> None:
    """Nothing is noted if that gap has changed since the check began."""
    query = """
        update anabranch.gaps set repeats_checked = noticed
        where reader = $1 and noticed <= $2 and exists (select from anabranch.gaps where reader = $1 and noticed = $2)
    """
    await database.fetch(query, reader, noticed)


async def latest_cause(database: Database, reader: str) -> Cause:
    return await database.fetchval("select cause from anabranch.gaps where reader = $1 order by noticed desc", reader)


async def suspects(database: Database, receiver: str, before: int) -> list[SourceNode]:
    """Closed sources that wait for the receiver. None while an operator's retry is on its way to Kafka."""
    return [read_source(row) for row in await database.search(_SUSPECTS, receiver, before)]


async def fail_open_trees(database: Database, before: int) -> None:
    """Nobody can tell whose reports were dropped. A tree that completes after all takes its true status."""
    while roots := [row[0] for row in await database.fetch(_OPEN_TREES, before)]:
        async with database.transaction() as connection:
            forest = await trees.lock(connection, roots)
            running = [root for root in forest.roots.values() if root.status == "running"]
            await trees.apply(connection, forest, [amend(forest, root, "lose", None) for root in running])
    await database.fetch("update anabranch.gaps set settled = true where reader = $1 and noticed <= $2", ROLLUP, before)
