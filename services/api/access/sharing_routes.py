"""Routes for the collaborators of triggers and queues."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter

from ....schemas.access import Caller, UserName
from ....schemas.limits import Name
from ....schemas.paging import Page
from ....schemas.sharing import Collaborator, CollaboratorSpec
from ....store.access import collaborators
from ....store.database import Connection
from ....store.queues import queues
from ....store.triggers import trigger_reads
from ..bodies import JsonRoute
from ..permissions import Operator, Paged, Reader
from ..state import ApiState, State

router = APIRouter(route_class=JsonRoute, tags=["collaborators"])
_Finder = Callable[[Connection, Caller, str, bool], Awaitable[int]]
"""The id of what the caller may see, or with the flag manage."""


async def _trigger(connection: Connection, caller: Caller, name: str, manage: bool) -> int:
    return (await (trigger_reads.lock_managed if manage else trigger_reads.find)(connection, caller, name)).id


async def _queue(connection: Connection, caller: Caller, name: str, manage: bool) -> int:
    return (await queues.find_queue(connection, caller, name, "manage" if manage else "see")).id


_FINDERS: dict[collaborators.Subject, _Finder] = {"trigger": _trigger, "queue": _queue}


async def collaborators_of(
    state: ApiState, caller: Caller, subject: collaborators.Subject, name: str
) -> list[Collaborator]:
    async def read(connection: Connection) -> list[Collaborator]:
        return await collaborators.of(connection, subject, await _FINDERS[subject](connection, caller, name, False))

    return await state.database.without_transaction(read)


def _add_routes(subject: collaborators.Subject, find: _Finder) -> None:
    async def list_collaborators(state: State, caller: Reader, name: Name, paging: Paged) -> Page[Collaborator]:
        return paging.by_name(await collaborators_of(state, caller, subject, name), lambda each: each.user)

    async def share(state: State, caller: Operator, name: Name, user: UserName, spec: CollaboratorSpec) -> Collaborator:
        """A `manager` edits, deletes and shares it; a `user` only sees it. Its own department loses no right."""
        async with state.database.transaction() as connection:
            shared = await find(connection, caller, name, True)
            return await collaborators.share(connection, subject, shared, user, spec.role)

    async def unshare(state: State, caller: Operator, name: Name, user: UserName) -> None:
        async with state.database.transaction() as connection:
            await collaborators.unshare(connection, subject, await find(connection, caller, name, True), user)

    path = f"/{subject}s/{{name}}/collaborators"
    router.get(path)(list_collaborators)
    router.put(f"{path}/{{user}}")(share)
    router.delete(f"{path}/{{user}}", status_code=204)(unshare)


for _subject, _find in _FINDERS.items():
    _add_routes(_subject, _find)
