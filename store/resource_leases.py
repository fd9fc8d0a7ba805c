"""What a take does with its lease, and what happens when the lease ends."""

from collections.abc import Collection
from uuid import UUID

from ..schemas.access import PLATFORM, Caller
from ..schemas.errors import LeaseLostError
from ..schemas.queue_requests import Extend, Finish, Release
from ..schemas.queues import Lease, Right
from ..schemas.values import to_time
from .database import Connection, Database
from .queue_news import announce
from .queues import StoredQueue, all_queues, find_queue, locked
from .resource_rows import id_number, lease_uuid

_PURGE_ROWS = 10_000

# In the statements on resources, $1 is the queue, $2 the ids and $3 the lease.
_THOSE = "queue = $1 and id = any($2)"
_UNLOCKED = "read_lock = nullif(read_lock, $3), write_lock = nullif(write_lock, $3)"
_WORKING = "status = 'in_progress' and holder = $3"

_HOLD = """
    select origin, remaining, case when $3 then resources end as resources from anabranch.resource_leases
    where queue = $1 and id = $2 for update
"""
_EXTEND = """
    update anabranch.resource_leases
    set lease_ms = coalesce($3, lease_ms), expires = anabranch.clock() + nullif(coalesce($3, lease_ms), -1) * 1000
    where queue = $1 and id = $2 and (expires is null or expires > anabranch.clock())
    returning lease_ms, expires
"""
_FINISH = f"""
    with done as (
        update anabranch.resources
        set status = $4, result = $5, updated = (select anabranch.clock()), abandoned = false,
            holder = $3, settled = true, {_UNLOCKED}
        where {_THOSE} and (write_lock = $3 or (write_lock is null and holder = $3 and not settled)) returning id
    ) select array(select id from done)
"""
_FINISHED_BEFORE = (
    f"select id from anabranch.resources where {_THOSE} and holder = $3 and settled and status::text = $4"
)
# A resource that another take has write-locked cannot change status, so it waits for the end of the lease.
_GIVE_BACK = f"""
    update anabranch.resources
    set status = case when {_WORKING} then $4 else status end,
        updated = case when {_WORKING} then anabranch.clock() else updated end, holder = nullif(holder, $3), {_UNLOCKED}
    where {_THOSE} and ($3 in (read_lock, write_lock) or (holder = $3 and not settled))
        and not coalesce({_WORKING} and write_lock <> $3, false)
    returning id
"""
_UNLOCK = f"update anabranch.resources set {_UNLOCKED} where {_THOSE} and $3 in (read_lock, write_lock) returning id"
_HELD = f"select id from anabranch.resources where {_THOSE} and holder = $3"
_END_LEASES = """
    delete from anabranch.resource_leases where queue = $1 and expires <= anabranch.clock()
    returning resources, id, created
"""
_ABANDON = f"""
    update anabranch.resources
    set status = (case when attempts < $4 then 'new' else 'error' end)::anabranch.resource_status,
        abandoned = attempts >= $4, updated = anabranch.clock(), holder = case when updated <= $5 then holder end
    where {_THOSE} and status::text = 'in_progress' and holder = $3
"""
_OLD = """
    select id from anabranch.resources
    where queue = $1 and status in ('processed', 'error') and read_lock is null and write_lock is null
        and updated < (select anabranch.clock()) - $2::bigint * 1000000
    limit $3
"""


async def open_queue(database: Database, caller: Caller, name: str, right: Right = "see") -> StoredQueue:
    """The queue, with no ended lease left in force: nothing depends on when the dispatcher last looked."""
    queue = await find_queue(database, caller, name, right)
    if queue.overdue:
        await _end_leases(database, queue)
    return queue


async def extend(database: Database, queue: StoredQueue, request: Extend) -> Lease:
    for lease_ms, expires in await database.fetch(_EXTEND, queue.id, lease_uuid(request.lease), request.lease_ms):
        return Lease(request.lease, lease_ms, None if expires is None else to_time(expires))
    raise _ended()


async def finish(database: Database, queue: StoredQueue, request: Finish, result: bytes | None) -> list[str]:
    """Finishes all or none. Saying the same again changes nothing, so a finish whose reply was lost may be repeated."""
    async with locked(database, queue.id, alone=False) as connection:
        take = await _Take.hold(connection, queue, request, late=True)
        done = set(await connection.fetchval(_FINISH, *take.arguments, request.status, result))
        await take.count_off(len(done))
        if request.ids is not None and len(done) < len(take.ids):
            done |= await take.run(_FINISHED_BEFORE, request.status)
        return take.confirm(done)


async def give_back(database: Database, queue: StoredQueue, request: Release) -> list[str]:
    """Unlocks, and returns what is in progress to the status that it was taken from."""
    async with locked(database, queue.id, alone=True) as connection:
        take = await _Take.hold(connection, queue, request)
        done = await take.run(_GIVE_BACK, "new" if take.origin == "in_progress" else take.origin)
        await take.count_off(len(done))
        await announce(connection, queue.id)
        return take.confirm(done)


async def unlock(database: Database, queue: StoredQueue, request: Release) -> list[str]:
    """Lifts the take's locks, and leaves the status and the lease as they are."""
    async with locked(database, queue.id, alone=True) as connection:
        take = await _Take.hold(connection, queue, request)
        done = await take.run(_UNLOCK)
        await announce(connection, queue.id)
        return take.confirm(done if request.ids is None else done | await take.run(_HELD))


async def end_overdue_leases(database: Database) -> int:
    """Returns in how many queues it ended some."""
    overdue = [queue for queue in await all_queues(database, PLATFORM) if queue.overdue]
    for queue in overdue:
        await _end_leases(database, queue)
    return len(overdue)


async def purge_finished(database: Database) -> int:
    """Deletes a batch from each queue of what has outlived its retention time, and returns how many."""
    purged = 0
    for queue in await all_queues(database, PLATFORM):
        limit = queue.id, queue.info.retention_seconds
        if queue.info.retention_seconds is not None and await database.fetch(_OLD, *limit, 1):
            async with locked(database, queue.id, alone=True) as connection:
                ids = [row[0] for row in await connection.fetch(_OLD, *limit, _PURGE_ROWS)]
                await connection.execute(f"delete from anabranch.resources where {_THOSE}", queue.id, ids)
            purged += len(ids)
    return purged


async def _end_leases(database: Database, queue: StoredQueue) -> None:
    async with locked(database, queue.id, alone=True) as connection:
        ended = await connection.fetch(_END_LEASES, queue.id)
        attempts = queue.info.max_attempts
        await connection.executemany(_ABANDON, [(queue.id, ids, lease, attempts, at) for ids, lease, at in ended])
        await connection.executemany(_UNLOCK, [(queue.id, ids, lease) for ids, lease, _ in ended])
        await announce(connection, queue.id)


class _Take:
    """A lease, locked for the transaction, and the resources that a request names under it."""

    def __init__(self, connection: Connection, queue: int, lease: UUID, named: list[str] | None) -> None:
        self._connection, self._lease, self._named = connection, lease, named
        self._remaining = 0
        self.origin = "new"
        self.ids = list({id_number(each) for each in named or ()})
        self.arguments = queue, self.ids, lease

    @classmethod
    async def hold(cls, connection: Connection, queue: StoredQueue, request: Release, *, late: bool = False) -> "_Take":
        """With `late`, named resources may be written even though the lease has ended."""
        self = cls(connection, queue.id, lease_uuid(request.lease), request.ids)
        if row := await connection.fetchrow(_HOLD, queue.id, self._lease, request.ids is None):
            self.origin, self._remaining = row["origin"], row["remaining"]
            self.ids += row["resources"] or ()
        elif not late or request.ids is None:
            raise _ended()
        return self

    async def run(self, statement: str, *more: object) -> set[int]:
        return {row[0] for row in await self._connection.fetch(statement, *self.arguments, *more)}

    async def count_off(self, released: int) -> None:
        """A lease ends with the last of its resources."""
        if released < self._remaining:
            statement = "update anabranch.resource_leases set remaining = remaining - $2 where id = $1"
            await self._connection.execute(statement, self._lease, released)
        else:
            await self._connection.execute("delete from anabranch.resource_leases where id = $1", self._lease)

    def confirm(self, done: Collection[int]) -> list[str]:
        if self._named and len(done) < len(self.ids):
            lost = [each for each in self._named if id_number(each) not in done]
            shown = ", ".join(lost[:20]) + (f" and {len(lost) - 20} more" if len(lost) > 20 else "")
            raise LeaseLostError(f"this take does not hold {shown}, or another has a write lock; nothing was changed")
        return [str(number) for number in sorted(done)]


def _ended() -> LeaseLostError:
    return LeaseLostError("the lease has ended, or is not one of this queue's")
