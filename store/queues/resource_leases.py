"""What a take does with its lease, and what happens when the lease ends."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import from_json

from ...schemas.access import PLATFORM, Caller
from ...schemas.errors import LeaseLostError
from ...schemas.queues.models import Lease, Right
from ...schemas.queues.requests import Extend, Finish, GiveBack, Release
from ...schemas.values.encoding import encode, to_time
from ..database import Connection, Database
from ..idempotency import Key, recall, remember
from ..sql import array_text
from . import held_resources
from .notifications import announce
from .queues import RetryUnbatchedError, StoredQueue, all_queues, find_queue, locked
from .resource_rows import id_number, lease_uuid, those

# In the statements on resources, $1 is the queue, $2 the ids and $3 the lease.
_THOSE = those()
_UNLOCKED = "read_lock = nullif(read_lock, $3), write_lock = nullif(write_lock, $3)"
_LOCKED = "$3 in (read_lock, write_lock)"
_WORKING = "status = 'in_progress' and holder = $3"

# Runs a statement under a lease, which it locks first. Without ids, the statement is given all of the lease's.
# It needs that many `leases` (0 for a late write), and if it `releases`, the lease ends with its last resource.
# Whoever changes one of its resources meanwhile takes it from the lease, so it is right to miss that one.
_UNDER_LEASE = f"""
    with lease as materialized (
        select origin, remaining, resources from anabranch.resource_leases where queue = $1 and id = $3 for update
    ), done as (
        update anabranch.resources set {{changes}}
        where {those("coalesce($2::text::bigint[], (select resources from lease))")}
            and (select count(*) from lease) >= {{leases}} and ({{condition}})
        returning id
    ), rest as (
        select remaining - (select count(*) from done) as resources from lease where {{releases}}
    ), counted as (
        update anabranch.resource_leases set remaining = (select resources from rest)
        where id = $3 and (select resources from rest) > 0
    ), ended as (
        delete from anabranch.resource_leases where id = $3 and (select resources from rest) <= 0
    )
    select exists (select from lease), array(select id from done)
"""
_EXTEND = """
    update anabranch.resource_leases
    set lease_ms = coalesce($3, lease_ms), expires = anabranch.clock() + nullif(coalesce($3, lease_ms), -1) * 1000
    where queue = $1 and id = $2 and (expires is null or expires > anabranch.clock())
    returning lease_ms, expires
"""
_FINISH = _UNDER_LEASE.format(
    changes=f"""status = $4, result = $5, updated = (select anabranch.clock()), abandoned = false,
        holder = $3, settled = true, {_UNLOCKED}""",
    condition="write_lock = $3 or (write_lock is null and holder = $3 and not settled)",
    leases=0,
    releases=True,
)
_FINISHED_BEFORE = f"""
    select id from anabranch.resources where {_THOSE} and holder = $3 and settled and status::text = $4
"""
# A resource that another take has write-locked cannot change status, so it waits for the end of the lease.
# For a taker that failed, $4 holds the ids that it had begun, and $5 is the queue's `max_attempts`.
_BEGUN = "id in (select unnest($4::bigint[]))"
_SPENT = f"{_WORKING} and {_BEGUN} and attempts >= $5"
_GIVE_BACK = _UNDER_LEASE.format(
    changes=f"""
        status = case when {_SPENT} then 'error'
            when {_WORKING} then coalesce((select nullif(origin, 'in_progress') from lease), 'new') else status end,
        abandoned = abandoned or coalesce({_SPENT}, false),
        attempts = attempts - coalesce({_WORKING} and $4 is not null and not {_BEGUN}, false)::integer,
        updated = case when {_WORKING} then anabranch.clock() else updated end, holder = nullif(holder, $3),
        {_UNLOCKED}""",
    condition=f"({_LOCKED} or (holder = $3 and not settled)) and not coalesce({_WORKING} and write_lock <> $3, false)",
    leases=1,
    releases=True,
)
_UNLOCK = _UNDER_LEASE.format(changes=_UNLOCKED, condition=_LOCKED, leases=1, releases=False)
_LIFT_LOCKS = f"update anabranch.resources set {_UNLOCKED} where {_THOSE} and {_LOCKED}"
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


class LeaseEnd(NamedTuple):
    request: Finish
    result: bytes | None = None
    """The request's result, as the JSON that came."""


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


async def finish_each(database: Database, queue: StoredQueue, endings: Sequence[LeaseEnd]) -> list[list[str]]:
    """Each finishes all or none. Saying the same again changes nothing, so one whose reply was lost may be repeated."""
    async with locked(database, queue.id, exclusive=False) as connection:
        writes = [
            _LeaseStatement(connection, queue, each.request, each.request.status, each.result) for each in endings
        ]
        try:
            await _run(connection, held_resources.FINISH, writes)
            if others := [write for write in writes if not write.alive]:
                await _run(connection, _FINISH, others)
            return [await write.confirm_finished() for write in writes]
        except LeaseLostError:
            if len(writes) > 1:
                raise RetryUnbatchedError from None
            raise


async def give_back(database: Database, queue: StoredQueue, request: GiveBack) -> list[str]:
    """Unlocks, and returns what is in progress to the status that it was taken from. A repeat gets the same answer."""
    begun = None if request.begun is None else [id_number(each) for each in request.begun]
    async with locked(database, queue.id, exclusive=True) as connection:
        write = _LeaseStatement(connection, queue, request, begun, queue.info.max_attempts)
        await _run(connection, _GIVE_BACK, [write])
        await announce(connection, queue.id)
        return await write.confirm_once("give-back")


async def unlock(database: Database, queue: StoredQueue, request: Release) -> list[str]:
    """Lifts the take's locks, and leaves the status and the lease as they are."""
    async with locked(database, queue.id, exclusive=True) as connection:
        write = _LeaseStatement(connection, queue, request)
        await _run(connection, _UNLOCK, [write])
        if not write.alive:
            raise _ended()
        await announce(connection, queue.id)
        return await write.confirm(_HELD)


async def end_overdue_leases(database: Database) -> int:
    """Returns in how many queues it ended some."""
    overdue = [queue for queue in await all_queues(database, PLATFORM) if queue.overdue]
    for queue in overdue:
        await _end_leases(database, queue)
    return len(overdue)


async def _end_leases(database: Database, queue: StoredQueue) -> None:
    async with locked(database, queue.id, exclusive=True) as connection:
        ended = await connection.fetch(_END_LEASES, queue.id)
        attempts = queue.info.max_attempts
        await connection.executemany(_ABANDON, [(queue.id, ids, lease, attempts, at) for ids, lease, at in ended])
        await connection.executemany(_LIFT_LOCKS, [(queue.id, ids, lease) for ids, lease, _ in ended])
        await announce(connection, queue.id)


class _LeaseStatement:
    """A change under a lease: to all the resources that the request names, or to none."""

    def __init__(self, connection: Connection, queue: StoredQueue, request: Release, *more: object) -> None:
        self._connection, self._named = connection, {id_number(each): each for each in request.ids or ()}
        self.ids = None if request.ids is None else list(self._named)
        self.arguments = queue.id, self.ids, lease_uuid(request.lease), *more
        self.done, self.alive = set[int](), False

    async def confirm_finished(self) -> list[str]:
        """Named resources show by themselves that they were finished, even after the lease has ended."""
        status = self.arguments[3]
        return await (self.confirm_once(status) if self.ids is None else self.confirm(_FINISHED_BEFORE, status))

    async def confirm_once(self, action: object) -> list[str]:
        """For a change that leaves no trace in its resources: the answer is kept, for a repeat that changes nothing."""
        key = Key.of("lease", self.arguments[0], self.arguments[2], action, self.ids and sorted(self.ids))
        if not self.done and (answer := await recall(self._connection, key)):
            return from_json(answer)
        if not self.alive:
            raise _ended()
        if ids := await self.confirm():
            await remember(self._connection, key, encode(ids))
        return ids

    async def confirm(self, already_so: str | None = None, *more: object) -> list[str]:
        """`already_so` is a query for the resources that needed no change."""
        if already_so and len(self.done) < len(self._named):
            self.done.update(row[0] for row in await self._connection.fetch(already_so, *self.arguments[:3], *more))
        if lost := [text for number, text in self._named.items() if number not in self.done]:
            shown = ", ".join(lost[:20]) + (f" and {len(lost) - 20} more" if len(lost) > 20 else "")
            raise LeaseLostError(f"this take does not hold {shown}, or another has a write lock; nothing was changed")
        return [str(number) for number in sorted(self.done)]


async def _run(connection: Connection, statement: str, writes: Sequence[_LeaseStatement]) -> None:
    # In the order of their leases, so that two batches never wait for each other.
    writes = sorted(writes, key=lambda write: write.arguments[2])
    given = [
        (queue, None if ids is None else array_text(ids), *rest)
        for queue, ids, *rest in (each.arguments for each in writes)
    ]
    rows = await connection.fetchmany(statement, given)
    for write, (alive, done) in zip(writes, rows, strict=True):
        write.alive = alive
        write.done.update(done)


def _ended() -> LeaseLostError:
    return LeaseLostError("the lease has ended, or is not one of this queue's")
