"""Brings the schema up to date, and checks that it is."""

from importlib.resources import files

from ..schemas.errors import SetupError
from . import migrations
from .database import Connection, Database

_LOCK = "select pg_advisory_xact_lock(hashtext('anabranch.migrate'))"
_PREPARE = """
    create schema if not exists anabranch;
    create table if not exists anabranch.migrations (name text primary key, applied timestamptz not null default now())
"""


async def migrate(database: Database) -> list[str]:
    """Applies what is missing, all or none of it, and returns the names. Copies that run at once take turns."""
    async with database.connection() as connection, connection.transaction():
        await connection.execute(_LOCK)
        await connection.execute(_PREPARE)
        pending = await _pending(connection)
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
