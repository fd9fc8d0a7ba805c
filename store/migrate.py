"""Brings the schema up to date, and checks that it is."""

import asyncio
import contextlib
from importlib.resources import files

import asyncpg

from ..schemas.errors import SetupError
from ..schemas.retrying import backoff
from . import migrations
from .database import SCHEMA_LOCK, Connection, Database

_LOCK = "select pg_advisory_xact_lock(hashtext('anabranch.migrate'))"
# Every writer queues behind a migration that waits, so it gives way to a long transaction and tries again.
_STOP_WRITERS = f"set local lock_timeout = '3s'; select pg_advisory_xact_lock({SCHEMA_LOCK})"
_TRIES = 30
_PREPARE = """
    create schema if not exists anabranch;
    create table if not exists anabranch.migrations (name text primary key, applied timestamptz not null default now())
"""


async def migrate(database: Database) -> list[str]:
    """Applies what is missing, all or none of it, and returns the names. Copies that run at once take turns."""
    for tries in range(1, _TRIES):
        with contextlib.suppress(asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            return await _apply(database)
        await asyncio.sleep(min(backoff(0.2, tries), 3))
    raise SetupError("the migration could not lock its tables, and changed nothing: look for a long transaction")


async def _apply(database: Database) -> list[str]:
    async with database.connection() as connection, connection.transaction():
        await connection.execute(_LOCK)
        await connection.execute(_PREPARE)
        if pending := await _pending(connection):
            await connection.execute(_STOP_WRITERS)
        for name in pending:
            await connection.execute(files(migrations).joinpath(name).read_text())
            await connection.execute("insert into anabranch.migrations (name) values ($1)", name)
    return pending


async def check_schema(database: Database) -> None:
    async with database.connection() as connection:
        if pending := await _pending(connection):
            raise SetupError(f"the database lacks {', '.join(pending)}: run `anabranch migrate`")


async def _pending(connection: Connection) -> list[str]:
    known = {file.name for file in files(migrations).iterdir() if file.name.endswith(".sql")}
    if await connection.fetchval("select to_regclass('anabranch.migrations')"):
        known -= {row["name"] for row in await connection.fetch("select name from anabranch.migrations")}
    return sorted(known)
