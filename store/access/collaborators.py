"""Who a trigger or a queue is shared with. The caller has checked that it may ask."""

from typing import Literal

from ...schemas.access import Caller
from ...schemas.errors import NotFoundError
from ...schemas.sharing import Collaborator, SharedRole
from ..database import Connection, Database

Subject = Literal["trigger", "queue"]

_SHARE = """
    insert into anabranch.{}_collaborators select $1, name, $3 from anabranch.users where name = $2 for key share
    on conflict (shared, member) do update set role = $3 returning true
"""


async def of(connection: Connection, subject: Subject, shared: int) -> list[Collaborator]:
    query = f"select member, role from anabranch.{subject}_collaborators where shared = $1"
    return [Collaborator(user=row["member"], role=row["role"]) for row in await connection.fetch(query, shared)]


async def only_seen(database: Database, subject: Subject, caller: Caller) -> set[str]:
    """The names of those of other departments that were shared with the caller as a `user`."""
    query = f"""
        select name from anabranch.{subject}_collaborators join anabranch.{subject}s on id = shared
        where member = $1 and role = 'user' and department <> all($2)
    """
    return {row[0] for row in await database.fetch(query, caller.name, caller.scope)}


async def share(connection: Connection, subject: Subject, shared: int, user: str, role: SharedRole) -> Collaborator:
    if not await connection.fetchval(_SHARE.format(subject), shared, user, role):
        raise NotFoundError(f"there is no user {user!r}")
    return Collaborator(user=user, role=role)


async def unshare(connection: Connection, subject: Subject, shared: int, user: str) -> None:
    query = f"delete from anabranch.{subject}_collaborators where shared = $1 and member = $2 returning true"
    if not await connection.fetchval(query, shared, user):
        raise NotFoundError(f"{user!r} is not a collaborator of this {subject}")
