"""Remembers when deleted trees published, so that no trail, retry or replay takes an older message for the latest.

A mark is for one key of a channel, or for all of its keys. A replay reached only one receiver, so its marks are kept
under `channel/receiver`. Whoever writes marks takes turns.
"""

from collections.abc import Collection, Iterable, Sequence

from ...schemas.jobs.ids import JobId, locate, parse_root
from ...schemas.jobs.replays import REPLAY_SOURCE
from ...schemas.kafka.events import Event, SourceCount, SourceOpened
from ..database import Connection, Database
from ..jobs.blocks import subjobs
from ..sql import transpose

_MOST_KEYS = 200_000
"""Of one deletion. Its further sources get a mark for all keys, so that it stays quick."""

_LOCK = "select pg_advisory_xact_lock(hashtext('anabranch.removed_messages'))"
_MARK = """
    insert into anabranch.removed_messages as known select channel, term, max(until) from ({}) as new group by 1, 2
    on conflict (channel, term) do update set until = excluded.until where known.until < excluded.until
"""
# Only once a source is closed is `children` the number of its messages.
_NOTE = f"""
    with source as materialized (
        select root, source, channel, children, coalesce(finished, anabranch.clock()) as until,
            own_status <> 'running' and sum(children) over (order by children rows unbounded preceding) <= $2 as by_key
        from anabranch.sources where root = any($1) and channel is not null and source <> {REPLAY_SOURCE}
    ), keyed as materialized (
        select channel, until, case when known.messages >= children then known.terms else '{{0}}' end as terms
        from source left join lateral (
            select count(distinct seq) as messages, array_agg(distinct anabranch.key_term(key)) as terms
            from {subjobs("by_key and (root, source) = (source.root, source.source)", "key is not null")} as job
        ) as known on by_key
    )
    {_MARK.format("select channel, unnest(terms) as term, until from keyed")}
"""
_AT_RECEIVER = subjobs("(root, source, receiver) = (source.root, source.source, registered.name)")
# A scenario need not name a source's channel before it closes it, and then only the receivers of its subjobs tell.
_NOTE_UNOPENED = _MARK.format(f"""
    select registered.channel, 0 as term, coalesce(source.finished, anabranch.clock()) as until
    from anabranch.sources as source, anabranch.receivers as registered
    where source.root = any($1) and source.channel is null and exists (select from {_AT_RECEIVER} as job offset 0)
""")
_MAY_HAVE_RUN = "key is not null and own_status not in ('error', 'skipped')"
_REPLAYED = subjobs("(root, source) = (source.root, source.source)", _MAY_HAVE_RUN)
_NOTE_REPLAYS = f"""
    with source as materialized (
        select root, source, channel, coalesce(finished, anabranch.clock()) as until,
            sum(children) over (order by children rows unbounded preceding) <= $2 as by_key
        from anabranch.sources where root = any($1) and channel is not null and source = {REPLAY_SOURCE}
    ), keyed as materialized (
        select channel || '/' || receiver as channel, case when by_key then anabranch.key_term(key) else 0 end as term,
            until
        from source, lateral (select receiver, key from {_REPLAYED} as job limit case when not by_key then 1 end) as job
    )
    {_MARK.format("select * from keyed")}
"""
_NOTE_LATE = _MARK.format("""
    select case when replayed then channel || '/' || receiver else channel end as channel,
        anabranch.key_term(key) as term, anabranch.clock() as until
    from unnest($1::text[], $2::boolean[], $3::bytea[]) as late (receiver, replayed, key), lateral (
        select channel from anabranch.receivers where name = receiver order by registered desc limit 1
    ) as latest
""")
# The same mark as if the rollup had read the source's opening just before the deletion.
_NOTE_UNREAD = _MARK.format("""
    select channel, 0 as term, changed as until from unnest($1::text[], $2::text[]) as late (job, channel)
    join anabranch.aborts using (job) where state = 'deleted'
""")
_MERGE = f"""
    with old as (
        delete from anabranch.removed_messages where ctid = any(array(
            select ctid from anabranch.removed_messages where term <> 0 and until < anabranch.clock() - $1 limit 20000
        )) returning *
    ), merged as ({_MARK.format("select channel, 0 as term, until from old")})
    select count(*) from old
"""
# A receiver gets nothing that was published before it first registered, except by a replay.
_UNTIL = """
    select key, (
        select coalesce(max(until), 0) from anabranch.removed_messages
        where channel in ($1, $1 || '/' || $3) and term in (0, anabranch.key_term(key))
            and until >= (select coalesce(min(registered), 0) from anabranch.receivers where (name, channel) = ($3, $1))
    ) from unnest($2::bytea[]) as key
"""


async def note(connection: Connection, locked: Sequence[int], *, by_key: bool) -> None:
    """For trees that this transaction deletes. Without `by_key`, and where keys are not known, it marks all keys."""
    if locked:
        await connection.execute(_LOCK)
        for statement in _NOTE, _NOTE_REPLAYS:
            await connection.execute(statement, locked, _MOST_KEYS if by_key else 0)
        await connection.execute(_NOTE_UNOPENED, locked)


async def note_late(connection: Connection, events: Iterable[Event]) -> None:
    """For events whose trees are gone. A tree that is deleted ahead of the rollup does not know all that it sent.

    Its receivers' reports do not say all either: a handler that the deletion cancels, or that is killed, makes none.
    """
    taken_up, unread = set[tuple[str, bool, bytes]](), set[tuple[str, str]]()
    for event in events:
        if isinstance(event, SourceOpened | SourceCount):
            unread.add((str(JobId(parse_root(event.root).id)), event.channel))
            continue
        if event.type == "receiver.batch":
            keys = [row[1] for row in event.done] if event.status == "done" else []
        elif event.type == "receiver.finished":
            keys = [event.key] if event.status in ("done", "retry") else []
        elif event.type == "receiver.started":
            keys = [event.key]
        else:
            continue
        replayed = locate(event.root, event.source).id.source == REPLAY_SOURCE
        taken_up.update((event.receiver, replayed, key) for key in keys if key is not None)
    for statement, rows in (_NOTE_LATE, taken_up), (_NOTE_UNREAD, unread):
        if rows:
            await connection.execute(_LOCK)
            await connection.execute(statement, *transpose(rows))


async def merge_old(database: Database, micros: int) -> int:
    """Turns some marks of single keys that are older than this into marks of all keys, and returns their number."""
    async with database.transaction() as connection:
        await connection.execute(_LOCK)
        return await connection.fetchval(_MERGE, micros)


async def until(
    database: Database, channel: str, keys: Collection[bytes | None], receiver: str | None = None
) -> dict[bytes | None, int]:
    """For each key, a time after which no deleted tree sent a message with it: at all, or to that receiver."""
    return {row[0]: row[1] for row in await database.fetch(_UNTIL, channel, list(keys), receiver)} if keys else {}
