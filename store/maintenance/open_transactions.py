"""Tells a reader of time-stamped rows how far back a row may still appear, since it is stamped before it commits."""

from ...schemas.values.encoding import SECOND
from ..database import Database

# Of another user's session, PostgreSQL shows only whether it has written.
_OLDEST = f"""
    select anabranch.clock(), coalesce(max(
        least((extract(epoch from statement_timestamp() - xact_start) * {SECOND})::bigint, $1)
    ), 0)
    from pg_stat_activity
    where datname = current_database()
        and (backend_xid is not null or backend_type = 'client backend' and xact_start is not null)
"""


async def oldest(database: Database, most: int) -> tuple[int, int]:
    """The time, and for how long the oldest transaction has been open, up to `most`. Both are in microseconds."""
    [(now, age)] = await database.fetch(_OLDEST, most)
    return now, age
