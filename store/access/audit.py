"""The record of who changed what. An entry is written before its change, so no change goes unrecorded."""

import re
from typing import Any

from pydantic_core import from_json

from ...schemas.access import AuditEntry, AuditQuery
from ...schemas.values.encoding import encode, to_micros, to_time
from ...schemas.values.redacting import without_credentials
from ..database import Connection, Database
from ..sql import Arguments

_REQUEST_BYTES = 4000
_ADD = """
    insert into anabranch.audit (actor, method, path, request, status, subject) values ($1, $2, $3, $4, $5, $6)
    returning id
"""
_SUBJECTS = {
    r"/tokens/([0-9]{1,18})": "select concat_ws(': ', owner, note) from anabranch.tokens where id = $1::text::bigint",
    r"/jobs/([0-7][0-9a-f]{15})\b.*": "select flow from anabranch.main_jobs where root = ('x' || $1)::bit(64)::bigint",
    r"/rejected/([0-9]{1,18})\b.*": "select topic from anabranch.rejected where id = $1::text::bigint",
    r"/queues/([^/]+)/resources/([0-9]{1,18})": """
        select reference from anabranch.resource_values
        where queue = (select id from anabranch.queues where name = $1) and id = $2::text::bigint
    """,
}


async def begin(database: Database, actor: str, method: str, path: str, body: bytes) -> int:
    """`body` is JSON or empty. It is recorded before it is checked, so credentials that it holds are taken out."""
    body = without_credentials(body)
    kept = body or b"null" if len(body) <= _REQUEST_BYTES else encode(body[:_REQUEST_BYTES].decode(errors="ignore"))
    return await database.fetchval(_ADD, actor, method, path, kept, None, await _subject(database, path))


async def _subject(database: Database, path: str) -> str | None:
    """It is looked up now, because the change may delete it."""
    for pattern, query in _SUBJECTS.items():
        if match := re.fullmatch(f"/api/v1{pattern}", path):
            return await database.fetchval(query, *match.groups())
    return None


async def record_sign_in(database: Database, user: str, status: int) -> None:
    await database.fetch(_ADD, user, "POST", "/sign-in", b"null", status, None)


async def record(connection: Connection, actor: str, path: str, change: dict[str, Any]) -> None:
    """Records a change that has no entry from `begin`, in the transaction that makes it."""
    await connection.execute(_ADD, actor, "POST", path, encode(change), 200, None)


async def end(database: Database, entry: int, status: int) -> None:
    await database.fetch("update anabranch.audit set status = $2 where id = $1", entry, status)


async def entries(database: Database, query: AuditQuery) -> list[AuditEntry]:
    """The newest first, and up to one more than the page holds."""
    arguments = Arguments([query.number(2**63 - 1), query.limit + 1])
    conditions = {
        "actor = {}": query.user,
        "strpos(lower(concat_ws(' ', path, subject)), lower({})) > 0": query.text,
        "coalesce(status >= 400, false) = {}": query.refused,
        "at >= {}": query.since and to_micros(query.since),
        "at < {}": query.until and to_micros(query.until),
    }
    terms = ["id < $1", *(term.format(arguments.add(value)) for term, value in conditions.items() if value is not None)]
    statement = f"select * from anabranch.audit where {' and '.join(terms)} order by id desc limit $2"
    rows = await database.search(statement, *arguments)
    return [
        AuditEntry(
            id=str(row["id"]),
            at=to_time(row["at"]),
            user=row["actor"],
            method=row["method"],
            path=row["path"],
            subject=row["subject"],
            request=from_json(row["request"]),
            status=row["status"],
        )
        for row in rows
    ]
