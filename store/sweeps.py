"""Ends the waits that nobody will answer."""

from ..schemas.reports import LeafReport
from ..schemas.status import Status
from ..schemas.tree import PRESUMED, Outcome, Source
from . import trees
from .database import Database
from .nodes import read_source

_CHUNK = 5000

AWAITS = """
    (source.tallies -> 0 -> {receiver} ->> 'expected')::bigint
        > coalesce((source.tallies -> 0 -> {receiver} ->> 'settled')::bigint, 0)
"""
# A wait is dead if its receiver was retired after the tree began, or before and has not come back.
_WAITING_FOR_RETIRED = f"""
    select distinct on (source.root, source.source, gone.name) source.*, gone.name as gone
    from anabranch.receivers as gone
    join anabranch.sources as source on source.channel = gone.channel and source.status = 'running'
    join anabranch.main_jobs as main using (root)
    where gone.retired is not null and {AWAITS.format(receiver="gone.name")}
        and not exists (
            select from anabranch.receivers as back
            where back.name = gone.name and back.channel = gone.channel and back.retired is null
                and back.registered <= greatest(main.created, source.started)
        )
    limit 100
"""
_OUTSTANDING = """
    select wanted.seq, job.run, job.attempt
    from generate_series($4::integer, $5::integer - 1) as wanted (seq)
    left join anabranch.receiver_jobs as job on (job.root, job.source, job.receiver, job.seq) = ($1, $2, $3, wanted.seq)
    where job.seq is null or job.own_status in ('running', 'retry') and coalesce(job.run < $6::bigint / 1000, true)
"""


async def abort_waits_for_retired(database: Database) -> int:
    """Returns how many subjobs it ended."""
    ended = 0
    for row in await database.fetch(_WAITING_FOR_RETIRED):
        error = f"receiver {row['gone']!r} was retired"
        ended += await end_outstanding(database, read_source(row), row["gone"], "aborted", error)
    return ended


async def end_outstanding(
    database: Database, source: Source, receiver: str, status: Status, error: str, before: int | None = None
) -> int:
    """With `before` it only presumes: runs begun since then are left alone, and a first report outranks it."""
    detail, unheard_of = {"error": error}, 0 if before is None else PRESUMED
    ended, unsent, messages = 0, set(source.unsent), source.outcome.children
    for first in range(0, messages, _CHUNK):
        async with database.transaction() as connection:
            forest = await trees.lock(connection, [source.id.root])
            if not forest.roots:
                break
            seqs = first, min(first + _CHUNK, messages)
            rows = await connection.fetch(_OUTSTANDING, *source.id[:2], receiver, *seqs, before)
            outcomes = {
                seq: Outcome(unheard_of if run is None else max(run, 0), max(attempt or 0, 0), status, 0, detail)
                for seq, run, attempt in rows
            }
            reports = [
                LeafReport(source.root, source.place, receiver, seq, outcome, forest.now)
                for seq, outcome in outcomes.items()
                if seq not in unsent
            ]
            await trees.apply(connection, forest, reports)
            ended += len(reports)
    return ended
