"""Changing or deleting many resources at once."""

from collections import Counter

from ...schemas.errors import (
    CountChangedError,
    PreconditionFailedError,
    ResourceLockedError,
    ResourceNotFoundError,
    TooLargeError,
)
from ...schemas.queues.models import BULK_ITEMS, ChangedResources, resource_etag
from ...schemas.queues.requests import BulkEdit, ResourceFilter
from ..database import Connection, Database, Row
from ..sql import Arguments
from .notifications import announce
from .queues import StoredQueue, locked
from .resource_history import noted
from .resource_rows import CONTENTS, DELETE, id_number, matching, those, whole_of

_CHOSEN = f"select id, status, updated, reference, write_lock from {{}} order by id limit {BULK_ITEMS + 1}"
_MATCHES = f"""
    (select * from anabranch.resource_states as new where {{}} order by id limit {BULK_ITEMS + 1}) as new, {CONTENTS}
"""
_UPDATE = f"""
    update anabranch.resources set {{}}, updated = (select anabranch.clock()), history = {noted("$4", "$5")}
    where {those()}
"""
_SET_STATUS = _UPDATE.format("status = $3, abandoned = false, holder = null")
_SET_PRIORITY = _UPDATE.format("priority = $3, holder = case when status = 'in_progress' then holder end")


async def count(database: Database, queue: StoredQueue, wanted: ResourceFilter) -> int:
    arguments = Arguments([queue.id])
    query = f"select count(*) from anabranch.resource_states as new where {matching(wanted, arguments)}"
    return (await database.search(query, *arguments))[0][0]


async def chosen(source: Database | Connection, queue: StoredQueue, request: BulkEdit) -> list[Row]:
    """The id, status, time of change, reference and write lock of each resource that the request names or matches."""
    arguments = Arguments([queue.id])
    if request.filter:
        rows_of = _MATCHES.format(matching(request.filter, arguments))
    else:
        rows_of = whole_of(arguments.add([id_number(each.id) for each in request.resources or ()]))
    fetch = source.search if isinstance(source, Database) else source.fetch
    rows = await fetch(_CHOSEN.format(rows_of), *arguments)
    if len(rows) > BULK_ITEMS:
        raise TooLargeError(f"more than the limit of {BULK_ITEMS:,} resources match: narrow the filter")
    return rows


async def change(database: Database, queue: StoredQueue, request: BulkEdit, by: str) -> ChangedResources:
    """Leaves out those that are write-locked, or have changed since the ETag that names them."""
    etags = {id_number(each.id): each.etag for each in request.resources or ()}
    async with locked(database, queue.id, exclusive=True) as connection:
        rows = await chosen(connection, queue, request)
        if request.filter and len(rows) != request.count:
            raise CountChangedError(
                f"{len(rows):,} resources match now, and not {request.count:,}: nothing was changed"
            )
        ids, refused = list[int](), Counter({ResourceNotFoundError.code: len(etags) - len(rows)})
        for row in rows:
            if etags.get(row["id"]) not in (None, resource_etag(row["updated"])):
                refused[PreconditionFailedError.code] += 1
            elif row["write_lock"]:
                refused[ResourceLockedError.code] += 1
            else:
                ids.append(row["id"])
        if request.action == "delete":
            await connection.execute(DELETE, queue.id, ids)
        elif request.action == "priority":
            await connection.execute(_SET_PRIORITY, queue.id, ids, request.priority, "edited: priority", by)
        else:
            await connection.execute(_SET_STATUS, queue.id, ids, request.action, f"set to {request.action}", by)
        await announce(connection, queue.id)
    return ChangedResources(changed=len(ids), refused=+refused)
