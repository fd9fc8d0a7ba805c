"""Queues: finding one for a caller, its settings, its counts, and the lock that orders work on it."""

import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, get_args

from ...schemas.access import DEFAULT_DEPARTMENT, Caller
from ...schemas.errors import ForbiddenError, InvalidError, QueueNotEmptyError, QueueNotFoundError
from ...schemas.limits import NAME_PATTERN
from ...schemas.queues.models import Queue, QueueSettings, QueueState, ResourceStatus, Right, may
from ...schemas.values.encoding import to_time
from ..database import Connection, Database, Row
from .held_resources import putting_back
from .notifications import announce
from .resource_rows import TAKEABLE

_READ = """
    select queue.*, coalesce((
        select min(expires) from anabranch.resource_leases as lease where lease.queue = queue.id
    ) <= anabranch.clock(), false) as overdue, role
    from anabranch.queues as queue left join anabranch.queue_collaborators on shared = id and member = $1
"""
_PUT = """
    insert into anabranch.queues (name, department, description, max_attempts, lease_ms, retention_seconds)
    select $1, name, $3, $4, $5, $6 from anabranch.departments where name = $2
    on conflict (name) do update set department = excluded.department, description = excluded.description,
        max_attempts = excluded.max_attempts, lease_ms = excluded.lease_ms,
        retention_seconds = excluded.retention_seconds
    returning *, false as overdue
"""
_COUNT = f"""
    select status, count(*), count(*) filter (where {TAKEABLE} and write_lock is null)
    from anabranch.resources where queue = $1 and status = 'new' group by 1
    union all select status, count(*), 0 from anabranch.resource_states
    where queue = $1 and status <> 'new' group by 1
"""
_COUNT_AVAILABLE = f"""
    select name, (
        select count(*) from (
            select from anabranch.resources
            where queue = queues.id and status = 'new' and {TAKEABLE} and write_lock is null
            order by priority desc, id limit $2
        ) as found
    ) from anabranch.queues where name = any($1)
"""
_FINISHED_SINCE = """
    select exists (
        select from anabranch.resources
        where queue = (select id from anabranch.queues where name = $1)
            and status in ('processed', 'error') and updated >= $2 and not abandoned
    )
"""
_UNFINISHED = """
    select exists (select from anabranch.resources where queue = $1 and status = 'new')
        or exists (select from anabranch.resources where queue = $1 and status = 'in_progress')
        or exists (select from anabranch.resources where queue = $1 and status = 'error' and abandoned)
"""
_DELETE = """
    with resources as (delete from anabranch.resources where queue = $1 returning id),
        contents as (delete from anabranch.resource_values where id = any(array(select id from resources))),
        leases as (delete from anabranch.resource_leases where queue = $1)
    delete from anabranch.queues where id = $1
"""
# With sorting off, a search follows the index of its order even while the statistics say that the queue is empty.
_LOCK = "set local enable_sort = off; select pg_advisory_xact_lock{}(hashtext('anabranch.queue'), {:d})"
_SHARED = f"set local plan_cache_mode = force_generic_plan; {_LOCK}"


class RetryUnbatchedError(Exception):
    """Requests that shared a transaction could not all be served alike. Nothing changed; run each alone."""


class StoredQueue(NamedTuple):
    id: int
    info: Queue
    overdue: bool
    """Whether it has a lease that has ended and has not been cleared away yet."""


def locked(database: Database, queue: int, *, exclusive: bool) -> AbstractAsyncContextManager[Connection]:
    """A transaction on one queue.

    Adds, plain takes and holders' writes run side by side, each on rows of its own. Whatever must see the
    queue stand still, or writes to rows that others hold, runs alone; so no two wait for each other's rows.
    """
    if exclusive:
        return database.transaction(f"{_LOCK.format('', queue)}; {putting_back(f'queue = {queue:d}')}")
    return database.transaction(_SHARED.format("_shared", queue))


async def find_queue(database: Database | Connection, caller: Caller, name: str, right: Right = "see") -> StoredQueue:
    if re.fullmatch(NAME_PATTERN, name) and (
        rows := await database.fetch(f"{_READ} where name = $2", caller.name, name)
    ):
        return _permitted(caller, right, rows[0])
    raise QueueNotFoundError(name)


async def all_queues(database: Database, caller: Caller) -> list[StoredQueue]:
    known = [(_read(row), row["role"]) for row in await database.fetch(_READ, caller.name)]
    return [queue for queue, role in known if may(caller, "see", queue.info, role)]


async def put_queue(database: Database, caller: Caller, name: str, settings: QueueSettings) -> Queue:
    async with database.transaction() as connection:
        await connection.execute("select pg_advisory_xact_lock(hashtext('anabranch.queue_name'), hashtext($1))", name)
        known = await connection.fetchrow(f"{_READ} where name = $2", caller.name, name)
        before = _permitted(caller, "manage", known).info.department if known else None
        department = settings.department or before or DEFAULT_DEPARTMENT
        if department != before:
            caller.require_department(department)
        values = settings.description, settings.max_attempts, settings.lease_ms, settings.retention_seconds
        if row := await connection.fetchrow(_PUT, name, department, *values):
            return _read(row).info
    raise InvalidError(f"there is no department {department!r}")


async def delete_queue(database: Database, queue: StoredQueue, *, force: bool) -> None:
    async with locked(database, queue.id, exclusive=True) as connection:
        if not force and await connection.fetchval(_UNFINISHED, queue.id):
            raise QueueNotEmptyError(f"{queue.info.name!r} has unfinished resources: give `force` to delete them too")
        await connection.execute(_DELETE, queue.id)
        await announce(connection, queue.id)


async def queue_state(database: Database, queue: StoredQueue) -> QueueState:
    rows = await database.fetch(_COUNT, queue.id)
    counts = dict.fromkeys(get_args(ResourceStatus), 0) | {row[0]: row[1] for row in rows}
    return QueueState(**dict(queue.info), counts=counts, available=sum(row[2] for row in rows))


async def count_available(source: Database | Connection, names: Sequence[str], cap: int) -> dict[str, int]:
    """For each of those queues that exists, how many resources a default take could get now, up to `cap`."""
    return {row[0]: row[1] for row in await source.fetch(_COUNT_AVAILABLE, names, cap)}


async def finished_since(source: Database | Connection, name: str, micros: int) -> bool:
    """Whether any resource was made `processed` or `error` at or after that time. Being abandoned does not count."""
    return await source.fetchval(_FINISHED_SINCE, name, micros)


def _permitted(caller: Caller, right: Right, row: Row) -> StoredQueue:
    queue = _read(row)
    if not may(caller, "see", queue.info, row["role"]):
        raise QueueNotFoundError(queue.info.name)
    if not may(caller, right, queue.info, row["role"]):
        raise ForbiddenError(f"{caller.name} may see the queue {queue.info.name!r}, but not {right} it")
    return queue


def _read(row: Row) -> StoredQueue:
    return StoredQueue(row["id"], Queue(**dict(row), created_at=to_time(row["created"])), row["overdue"])
