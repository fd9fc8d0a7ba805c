"""Removes what has been kept long enough, a portion at a time. Each function returns how many rows it removed."""

from ..schemas.flows import DAY_SECONDS
from ..schemas.settings import Settings
from ..schemas.values import SECOND
from .activity import KEPT_DAYS
from .controls import delete_trees
from .database import Database
from .search import TERMS, take_turn

_ROWS = 20_000

_OLD_TREES = """
    select root from anabranch.main_jobs where finished < anabranch.clock() - $1
    order by finished limit 2000 for no key update skip locked
"""
_PORTION = (
    "delete from anabranch.{table} where ctid = any(array(select ctid from anabranch.{table} where {rows} limit $2))"
)
_PURGE_SUBJOBS = f"""
    with job as ({_PORTION.format(table="receiver_jobs", rows="root = any($1)")} returning *), unlisted as (
        delete from anabranch.search_terms as known using ({TERMS}) as gone
        where (known.term, known.root, known.source) = (gone.term, gone.root, gone.source)
    )
    select count(*) from job
"""
_AGED = {"idempotency_keys": "created", "aborts": "changed", "rejected": "at", "robots": "seen"}
_SHORT_LIVED = ("activity", "at", KEPT_DAYS), ("sessions", "expires", 0), ("sign_in_attempts", "since", 1)


def micros_of_days(days: float) -> int:
    return int(days * DAY_SECONDS * SECOND)


async def retire_old_trees(database: Database, settings: Settings) -> int:
    async with database.transaction() as connection:
        old = [row["root"] for row in await connection.fetch(_OLD_TREES, micros_of_days(settings.retention_days))]
        await delete_trees(connection, old)
    return len(old)


async def purge_deleted_trees(database: Database) -> int:
    async with database.transaction() as connection:
        await take_turn(connection)
        roots = [
            row[0] for row in await connection.fetch("select * from anabranch.deleted_trees order by 1 limit 2000")
        ]
        if not roots:
            return 0
        removed: int = await connection.fetchval(_PURGE_SUBJOBS, roots, _ROWS)
        for table in "log_lines", "messages", "sources":
            if removed < _ROWS:
                removed += _count(
                    await connection.execute(_PORTION.format(table=table, rows="root = any($1)"), roots, _ROWS)
                )
        if removed < _ROWS:
            removed += _count(
                await connection.execute("delete from anabranch.deleted_trees where root = any($1)", roots)
            )
    return removed


async def remove_old_bookkeeping(database: Database, settings: Settings) -> int:
    ages = [(table, column, settings.retention_days) for table, column in _AGED.items()]
    removed = 0
    for table, column, days in [*ages, ("audit", "at", settings.audit_days), *_SHORT_LIVED]:
        removed += await remove_older(database, table, column, days)
    return removed


async def remove_older(database: Database, table: str, column: str, days: float) -> int:
    query = _PORTION.format(table=table, rows=f"{column} < anabranch.clock() - $1")
    async with database.connection() as connection:
        return _count(await connection.execute(query, micros_of_days(days), _ROWS))


def _count(status: str) -> int:
    return int(status.rpartition(" ")[2])
