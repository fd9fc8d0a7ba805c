"""Adding, reading, editing and deleting resources."""

from collections.abc import Callable, Sequence

import msgspec

from ...schemas.access import PLATFORM
from ...schemas.errors import QueueNotFoundError, ResourceLockedError, ResourceNotFoundError, TooLargeError
from ...schemas.queues.models import (
    PAGE_BYTES,
    REPLY_BYTES,
    Added,
    AddedResource,
    Resource,
    ResourcePage,
    resource_etag,
)
from ...schemas.queues.requests import Edit, NewResource, ResourceQuery
from ..access import audit
from ..database import Connection, Database, Row
from ..idempotency import Key, once
from ..sql import Arguments, transpose
from .notifications import announce
from .queues import StoredQueue, all_queues, locked
from .resource_history import noted
from .resource_rows import (
    COLUMNS,
    CONTENTS,
    DELETE,
    SIZE,
    all_of,
    fields,
    id_by_reference,
    id_number,
    lease_uuid,
    matching,
    read_resource,
    those,
    to_column,
    whole_of,
)

_NEW_IDS = """
    select array(select nextval('anabranch.resource_ids') from generate_series(1, $2)) from anabranch.queues
    where id = $1
"""
# In the order of references, so that two adds that share some never wait for each other.
_ADD = """
    with given as materialized (
        select *
        from unnest($2::bigint[], $3::bytea[], $4::text[], $5::bigint[], $6::text[], $7::bigint[], $8::bigint[])
            as given (id, value, tags, priority, reference, available, expires)
    ), added as (
        insert into anabranch.resource_values (queue, id, value, reference) select $1, id, value, reference from given
        order by reference collate "C", id
        on conflict (queue, reference) where reference is not null do nothing returning id
    )
    insert into anabranch.resources (queue, id, value_bytes, tags, priority, available, expires, created, updated)
    select $1, id, octet_length(value), string_to_array(tags, E'\\n'), priority, available, expires,
        (select anabranch.clock()), (select anabranch.clock())
    from given where (id in (select id from added)) is true
    returning id, tags, priority, created, available, expires
"""
_BY_REFERENCE = f"from unnest($2::text[]) as given (wanted), lateral {id_by_reference('wanted')} as found"
_DUPLICATES = f"from {whole_of(f'array(select id {_BY_REFERENCE})')}"
_THAT = "queue = $1 and id = $2"
_GET = f"select {COLUMNS} from anabranch.resource_states as new, {CONTENTS} where {_THAT}"
_SET_VALUE = "update anabranch.resource_values set value = $2 where id = $1"
# With the first row that does not fit, which shows that there is a next page.
_PAGE = f"""
    select {COLUMNS}, so_far from (
        select *, sum({SIZE}) over (order by id rows unbounded preceding) as so_far
        from anabranch.resource_states as new where {{}} order by id limit $3
    ) as new, {CONTENTS} where so_far - ({SIZE}) <= {{}} order by id
"""
_BREAK_LOCKS = f"""
    update anabranch.resources set read_lock = null, write_lock = null
    where {those()} and (read_lock is not null or write_lock is not null) returning id
"""
_OLD = """
    select id from anabranch.resources
    where queue = $1 and status in ('processed', 'error') and read_lock is null and write_lock is null
        and not abandoned and updated < (select anabranch.clock()) - $2::bigint * 1000000
    limit $3
"""
_PURGE_ROWS = 10_000
_EDITED_COLUMNS = {"value": "value_bytes", "available_at": "available", "expires_at": "expires"}

Condition = Callable[[str | None], None]
"""It is given the resource's ETag, or None if there is no such resource, and raises to refuse the change."""


async def add(
    database: Database,
    queue: StoredQueue,
    given: Sequence[NewResource],
    values: Sequence[bytes],
    key: Key | None,
    *,
    audit_as: str | None = None,
) -> bytes:
    """Adds all or none, and returns an `Added` as JSON. `values` are the resources' values, as JSON.

    With `audit_as`, the audit record gets one entry in that name, unless nothing is added.
    """
    async with locked(database, queue.id, exclusive=False) as connection:

        async def create() -> bytes:
            items = await _insert(connection, queue, given, values) if given else []
            if audit_as and (ids := [each.id for each in items if not each.duplicate]):
                summary = {"added": len(ids), "first_id": ids[0], "last_id": ids[-1]}
                await audit.record(connection, audit_as, f"/api/v1/queues/{queue.info.name}/resources", summary)
            return msgspec.json.encode(Added(items))

        return await once(connection, key, create)


async def add_file(
    database: Database, queue: StoredQueue, given: Sequence[NewResource], values: Sequence[bytes], key: Key | None
) -> int:
    """Adds all or none, and returns how many were no duplicates."""
    async with locked(database, queue.id, exclusive=False) as connection:

        async def create() -> bytes:
            return b"%d" % sum(not each.duplicate for each in await _insert(connection, queue, given, values))

        return int(await once(connection, key, create))


async def count_known(database: Database, queue: StoredQueue, references: Sequence[str]) -> int:
    """How many of those references the queue has."""
    return (await database.search(f"select count(*) {_BY_REFERENCE}", queue.id, references))[0][0]


async def _insert(
    connection: Connection, queue: StoredQueue, given: Sequence[NewResource], values: Sequence[bytes]
) -> list[AddedResource]:
    if not (ids := await connection.fetchval(_NEW_IDS, queue.id, len(given))):
        raise QueueNotFoundError(queue.info.name)
    columns = transpose(
        ("\n".join(dict.fromkeys(r.tags)), r.priority, r.reference, to_column(r.available_at), to_column(r.expires_at))
        for r in given
    )
    added = {row["id"]: row for row in await connection.fetch(_ADD, queue.id, ids, values, *columns)}
    known: dict[str | None, Row] = {}
    if repeated := [each.reference for number, each in zip(ids, given, strict=True) if number not in added]:
        if await connection.fetchval(f"select sum({SIZE}) {_DUPLICATES}", queue.id, repeated) > REPLY_BYTES:
            raise TooLargeError(f"the duplicates come to more than {REPLY_BYTES:,} bytes: add fewer at a time")
        rows = await connection.fetch(f"select {COLUMNS} {_DUPLICATES}", queue.id, repeated)
        known = {row["reference"]: row for row in rows}
    await announce(connection, queue.id, given)

    def describe(number: int, value: bytes, reference: str | None) -> AddedResource:
        if number not in added:
            return AddedResource(*fields(known[reference]), duplicate=True)
        _, tags, priority, now, *times = added[number]
        row = number, value, tags, "new", priority, reference, 0, now, now, *times, None, False, False, False
        return AddedResource(*fields(row), duplicate=False)

    return list(map(describe, ids, values, [each.reference for each in given]))


async def get(database: Database, queue: StoredQueue, resource_id: str) -> Resource:
    for row in await database.fetch(_GET, queue.id, id_number(resource_id)):
        return read_resource(row)
    raise ResourceNotFoundError(resource_id)


async def page(database: Database, queue: StoredQueue, query: ResourceQuery) -> ResourcePage:
    """In the order they were added. Locks hide nothing from a list."""
    arguments = Arguments([queue.id, query.number(0), query.limit + 1])
    terms = ["id > $2", matching(query, arguments)]
    rows = await database.search(_PAGE.format(all_of(terms), PAGE_BYTES), *arguments)
    fitting = query.model_copy(update={"limit": min(query.limit, sum(row["so_far"] <= PAGE_BYTES for row in rows))})
    found = fitting.page([read_resource(row) for row in rows], lambda resource: resource.id)
    return ResourcePage(found.items, found.next)


async def edit(
    database: Database,
    queue: StoredQueue,
    resource_id: str,
    change: Edit,
    value: bytes,
    by: str = "",
    condition: Condition | None = None,
) -> Resource:
    """`value` is the new value as JSON, and counts only if the edit has one."""
    given = {name: getattr(change, name) for name in sorted(change.model_fields_set - {"lease"})}
    given |= {"value": len(value)} if "value" in given else {}
    given |= {"tags": list(dict.fromkeys(change.tags))} if "tags" in given else {}
    arguments = Arguments([queue.id, id_number(resource_id), lease_uuid(change.lease)])
    terms = [f"{_EDITED_COLUMNS.get(name, name)} = {arguments.add(to_column(new))}" for name, new in given.items()]
    # A take keeps what it is working on unless the status is changed under it. Any other claim ends here.
    keeps = "holder = $3" if "status" in given else "holder = $3 or status = 'in_progress'"
    terms += [f"holder = case when {keeps} then holder end", "updated = anabranch.clock()"]
    terms += ["abandoned = false"] if "status" in given else []
    what = f"set to {change.status}" if given.keys() == {"status"} else f"edited: {', '.join(given)}"
    terms.append(f"history = {noted(arguments.add(what), arguments.add(by))}")
    if not given:
        return await get(database, queue, resource_id)
    async with locked(database, queue.id, exclusive=True) as connection:
        await _check_writable(connection, queue, resource_id, change.lease, condition)
        await connection.execute(f"update anabranch.resources set {', '.join(terms)} where {_THAT}", *arguments)
        if "value" in given:
            await connection.execute(_SET_VALUE, id_number(resource_id), value)
        [row] = await connection.fetch(_GET, *arguments[:2])
        await announce(connection, queue.id)
    return read_resource(row)


async def delete(
    database: Database,
    queue: StoredQueue,
    resource_id: str,
    lease: str | None = None,
    condition: Condition | None = None,
) -> None:
    async with locked(database, queue.id, exclusive=True) as connection:
        await _check_writable(connection, queue, resource_id, lease, condition)
        await connection.execute(DELETE, queue.id, [id_number(resource_id)])


async def count_outliving(database: Database, queue: StoredQueue, seconds: int) -> int:
    """How many resources a retention of so many seconds would delete now."""
    return await database.fetchval(f"select count(*) from ({_OLD}) as old", queue.id, seconds, None)


async def purge_finished(database: Database) -> int:
    """Deletes a batch from each queue of what has outlived its retention time, and returns how many.

    An abandoned resource stays until somebody has given it a status.
    """
    purged = 0
    for queue in await all_queues(database, PLATFORM):
        limit = queue.id, queue.info.retention_seconds
        if queue.info.retention_seconds is not None and await database.fetch(_OLD, *limit, 1):
            async with locked(database, queue.id, exclusive=True) as connection:
                ids = [row[0] for row in await connection.fetch(_OLD, *limit, _PURGE_ROWS)]
                await connection.execute(DELETE, queue.id, ids)
            purged += len(ids)
    return purged


async def break_locks(
    database: Database, queue: StoredQueue, ids: Sequence[str], condition: Condition | None = None
) -> list[str]:
    """Returns those that had a lock. The condition must hold of each that exists."""
    numbers = [id_number(each) for each in ids]
    query = f"select updated from anabranch.resources where {those()}"
    async with locked(database, queue.id, exclusive=True) as connection:
        if condition:
            for row in await connection.fetch(query, queue.id, numbers):
                condition(resource_etag(row[0]))
        rows = await connection.fetch(_BREAK_LOCKS, queue.id, numbers)
        await announce(connection, queue.id)
    return [str(number) for number in sorted(row[0] for row in rows)]


async def _check_writable(
    connection: Connection, queue: StoredQueue, resource_id: str, lease: str | None, condition: Condition | None
) -> None:
    query = "select write_lock, updated from anabranch.resources where queue = $1 and id = $2"
    row = await connection.fetchrow(query, queue.id, id_number(resource_id))
    if condition:
        condition(resource_etag(row[1]) if row else None)
    if row is None:
        raise ResourceNotFoundError(resource_id)
    if row[0] not in (None, lease_uuid(lease)):
        raise ResourceLockedError(
            f"resource {resource_id} is write-locked by a take: give its lease, or break the lock"
        )
