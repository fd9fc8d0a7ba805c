"""Ends the waits that nobody will answer."""

from ...schemas.jobs.fold import Forest
from ...schemas.jobs.reports import LeafReport
from ...schemas.jobs.status import Status
from ...schemas.jobs.tree import RUN_PROVISIONAL, Outcome, SourceNode
from ..database import Connection, Database
from ..jobs import trees
from ..jobs.blocks import stored_seqs
from ..jobs.job_rows import read_source

_CHUNK = 5000

AWAITS = """
    ((source.tallies -> 0 -> {receiver} ->> 'expected')::bigint
        > coalesce((source.tallies -> 0 -> {receiver} ->> 'settled')::bigint, 0)
    or (source.tallies -> 0 -> {receiver})::jsonb ?| array['running', 'retry'])
"""
# A wait is dead if its receiver was retired after the tree began, or before and has not come back.
# A receiver that is back handles whatever the source did not expect of it.
_WAITING_FOR_RETIRED = f"""
    select distinct on (source.root, source.source, gone.name) source.*, gone.name as gone
    from anabranch.receivers as gone
    join anabranch.sources as source on source.channel = gone.channel and source.status = 'running'
    join anabranch.main_jobs as main using (root)
    where gone.retired is not null and {AWAITS.format(receiver="gone.name")}
        and not exists (
            select from anabranch.receivers as back
            where back.name = gone.name and back.channel = gone.channel and back.retired is null
                and (back.registered <= greatest(main.created, source.started)
                    or source.tallies -> 0 -> gone.name ->> 'expected' is null)
        )
    limit 100
"""
_UNFINISHED = f"""
    select seq, run, attempt from anabranch.receiver_jobs
    where (root, source, receiver) = ($1, $2, $3) and status in ('running', 'retry') and status <> 'done'
        and (own_status in ('running', 'retry') or awaited is not null)
        and coalesce(case when own_status in ('running', 'retry') then run else awaited end < $4::bigint / 1000, true)
    limit {_CHUNK}
"""


async def abort_waits_for_retired(database: Database) -> int:
    """Returns how many subjobs it ended."""
    ended = 0
    for row in await database.fetch(_WAITING_FOR_RETIRED):
        error = f"receiver {row['gone']!r} was retired"
        ended += await end_outstanding(database, read_source(row), row["gone"], "aborted", error)
    return ended


async def end_outstanding(
    database: Database, source: SourceNode, receiver: str, status: Status, error: str, before: int | None = None
) -> int:
    """With `before` it only presumes: runs begun since then are left alone, and a first report outranks it."""
    detail, ended, unsent = {"error": error}, 0, set(source.unsent)
    messages = source.outcome.children if receiver in source.receivers else 0
    for first in range(0, messages, _CHUNK):
        async with database.transaction() as connection:
            forest = await trees.lock(connection, [source.id.root])
            seqs = range(first, min(first + _CHUNK, messages))
            heard = await stored_seqs(connection, source.id, receiver, seqs)
            outcome = Outcome(0 if before is None else RUN_PROVISIONAL, 0, status, 0, detail)
            outcomes = {seq: outcome for seq in seqs if seq not in heard and seq not in unsent}
            ended += await _end(connection, forest, source, receiver, outcomes)
    while True:
        async with database.transaction() as connection:
            forest = await trees.lock(connection, [source.id.root])
            rows = await connection.fetch(_UNFINISHED, *source.id[:2], receiver, before)
            outcomes = {seq: Outcome(max(run, 0), max(attempt, 0), status, 0, detail) for seq, run, attempt in rows}
            ended += (count := await _end(connection, forest, source, receiver, outcomes))
        if count < _CHUNK:
            return ended


async def _end(
    connection: Connection, forest: Forest, source: SourceNode, receiver: str, outcomes: dict[int, Outcome]
) -> int:
    if not forest.roots:
        return 0
    reports = [LeafReport(source.root, source.place, receiver, *each, forest.now) for each in outcomes.items()]
    await trees.apply(connection, forest, reports)
    return len(reports)
