"""Removes what has been kept long enough, a portion at a time. Each function returns how many rows it removed."""

from ...schemas.registry.models import DAY_SECONDS
from ...schemas.settings import Settings
from ...schemas.values.encoding import SECOND
from ..database import Connection, Database, Row
from ..jobs.blocks import unpacked
from ..jobs.operator_actions import delete_trees
from ..jobs.search_index import TERM_ROW, TERMS, lock_index
from ..monitoring.throughput import KEPT_DAYS
from ..shards import shard_of
from . import removed_messages

_ROWS = 20_000
_BLOCKS = 300

_OLD_TREES = """
    select root from anabranch.main_jobs where finished < anabranch.clock() - $1
    order by finished limit 2000 for no key update skip locked
"""
_PORTION = (
    "delete from anabranch.{table} where ctid = any(array(select ctid from anabranch.{table} where {rows} limit $2))"
)
_UNLIST = f"""
    unlisted as (
        delete from anabranch.search_terms where ctid = any(array(select found.ctid from ({TERMS}) as new, {TERM_ROW}))
    )
"""
# It returns how many it removed, and the last of them.
_PURGE_SUBJOBS = f"""
    with job as ({_PORTION.format(table="receiver_jobs", rows="{} order by root, source, receiver, seq")} returning *),
    {_UNLIST}
    select count(*) over (), root, source, receiver, seq from job order by 2 desc, 3 desc, 4 desc, 5 desc limit 1
"""
_PURGE_BLOCKS = f"""
    with gone as ({_PORTION.format(table="subjob_blocks", rows="root = any($1)")} returning *),
    job as (select root, source, receiver, key from {unpacked("gone")} as job), {_UNLIST}
    select count(*) from gone
"""
_DELETED = "select root from anabranch.deleted_trees order by 1 limit 2000"
_FORGET = "delete from anabranch.deleted_trees where root = any($1)"
_AGED = {
    "idempotency_keys": "created",
    "aborts": "changed",
    "rejected": "at",
    "replayed_records": "at",
    "robots": "seen",
    "alert_notices": "created",
}
_SHORT_LIVED = ("activity", "at", KEPT_DAYS), ("sessions", "expires", 0), ("sign_in_attempts", "since", 1)


def micros_of_days(days: float) -> int:
    return int(days * DAY_SECONDS * SECOND)


async def retire_old_trees(database: Database, settings: Settings) -> int:
    async with database.transaction() as connection:
        old = [row["root"] for row in await connection.fetch(_OLD_TREES, micros_of_days(settings.retention_days))]
        await removed_messages.note(connection, old, by_key=False)
        await delete_trees(connection, old)
    return len(old)


class Purge:
    """Removes the rows of deleted trees."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last: Row | None = None
        """Where a full portion ended. Until a vacuum, starting over would walk past all that is removed already."""

    async def step(self) -> int:
        last, self._last = self._last, None
        async with self._database.transaction() as connection:
            if last and await lock_index(connection, [last["root"]]):
                query = _PURGE_SUBJOBS.format("root = $1 and (source, receiver, seq) > ($3, $4, $5)")
                return self._note(await connection.fetchrow(query, last["root"], _ROWS, *last[2:])) or 1
            if not (roots := await _lock_a_shard(connection, [row[0] for row in await connection.fetch(_DELETED)])):
                return 0
            if (removed := await connection.fetchval(_PURGE_BLOCKS, roots, _BLOCKS)) == _BLOCKS:
                return removed
            removed += self._note(await connection.fetchrow(_PURGE_SUBJOBS.format("root = any($1)"), roots, _ROWS))
            for table in (
                "checkpoints",
                "copies_due",
                "follow_ups",
                "failed_trees",
                "key_sets",
                "log_lines",
                "log_blocks",
                "messages",
                "mended_payloads",
                "redeliveries_due",
                "sources",
            ):
                if removed < _ROWS:
                    query = _PORTION.format(table=table, rows="root = any($1)")
                    removed += _count(await connection.execute(query, roots, _ROWS))
            if removed < _ROWS:
                removed += _count(await connection.execute(_FORGET, roots))
        return removed

    def _note(self, last: Row | None) -> int:
        self._last = last if last and last[0] == _ROWS else None
        return last[0] if last else 0


async def _lock_a_shard(connection: Connection, roots: list[int]) -> list[int]:
    """The trees of the first shard that no other copy is working on."""
    for shard in dict.fromkeys(map(shard_of, roots)):
        if free := await lock_index(connection, [root for root in roots if shard_of(root) == shard]):
            return sorted(free)
    return []


async def remove_old_bookkeeping(database: Database, settings: Settings) -> int:
    ages = [(table, column, settings.retention_days) for table, column in _AGED.items()]
    removed = await removed_messages.merge_old(database, micros_of_days(settings.retention_days))
    for table, column, days in [*ages, ("audit", "at", settings.audit_days), *_SHORT_LIVED]:
        removed += await remove_older(database, table, column, days)
    return removed


async def remove_older(database: Database, table: str, column: str, days: float) -> int:
    query = _PORTION.format(table=table, rows=f"{column} < anabranch.clock() - $1")
    age = micros_of_days(days)
    return _count(await database.without_transaction(lambda connection: connection.execute(query, age, _ROWS)))


def _count(status: str) -> int:
    return int(status.rpartition(" ")[2])
