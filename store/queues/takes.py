"""Taking resources: the claim, and the repeat of a take that has a key."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple
from uuid import UUID, uuid4

from ...schemas.errors import LeaseLostError, TooLargeError
from ...schemas.queues.models import REPLY_BYTES, TAKE_ITEMS, Taken
from ...schemas.queues.requests import TakeRequest
from ...schemas.values.encoding import to_time
from ..database import Connection, Database, Row
from ..idempotency import Key, once, recall, settle
from ..sql import array_text
from . import held_resources
from .notifications import announce
from .queues import RetryUnbatchedError, StoredQueue, locked
from .resource_history import noted
from .resource_rows import COLUMNS, resource_to_send, those, whole_of
from .resource_search import lock_matches

_LEASE = """
    insert into anabranch.resource_leases (queue, resources, id, lease_ms, origin, remaining, created, expires, held)
    values ($1, $2::text::bigint[], $3, $4, $5, cardinality($2::text::bigint[]), anabranch.clock(),
        anabranch.clock() + nullif($4::bigint, -1) * 1000, {})
    returning expires
"""
_THOSE = those("$2::text")
# A full join cannot be a loop, so the values are read in one pass over their index.
_WITH_CONTENTS = """
    new full join (select id, value, reference from anabranch.resource_values where id = any($2::text::bigint[])) as its
    using (id)
"""
_NOTED = noted("'taken'", "$6")
# Each is one statement, so that `updated` equals the lease's `created` until somebody else changes the resource.
_CHANGE = f"""
    with lease as ({_LEASE.format("null")}), new as (update anabranch.resources set {{}} where {_THOSE} returning *)
    select {COLUMNS}, (select expires from lease) from {_WITH_CONTENTS}
"""
_HELD = "(id, priority, created, available, expires, attempts, value_bytes, tags, history)::anabranch.held_resource"
_HOLD = f"""
    with new as (
        delete from anabranch.resources where {_THOSE}
        returning queue, id, priority, created, available, expires, value_bytes, tags, result, read_lock, write_lock,
            'in_progress' as status, (select anabranch.clock()) as updated, attempts + 1 as attempts,
            false as abandoned, {_NOTED} as history
    ), lease as ({_LEASE.format(f"array(select {_HELD} from new)")})
    select {COLUMNS}, (select expires from lease) from {_WITH_CONTENTS}
"""
_SET_STATUS = """
    status = '{0}', updated = (select anabranch.clock()), attempts = attempts + ('{0}' = 'in_progress')::integer,
    abandoned = false, holder = $3, settled = false
"""
# What is in progress stays with the take that made it so.
_KEEP_STATUS = "holder = case when status = 'in_progress' then holder else $3 end, settled = false"
_LIVE_LEASE = """
    select resources, lease_ms, expires from anabranch.resource_leases
    where queue = $1 and id = $2 and (expires is null or expires > anabranch.clock())
"""
_STILL_HELD = f"select {COLUMNS} from {whole_of('$2')} where $4 or $3 in (holder, read_lock, write_lock)"


NO_LEASE = UUID(int=0)


class _NothingTakenError(Exception):
    """Rolls the transaction back, and the idempotency key with it."""


class Taker(NamedTuple):
    key: Key | None = None
    wanted: Callable[[], bool] = lambda: True
    """Asked just before the commit."""
    name: str = ""


async def take_each(
    database: Database, queue: StoredQueue, request: TakeRequest, takers: Sequence[Taker]
) -> Sequence[Taken | None]:
    """One try, which gives None if the rule is not met. Takers may come together unless it `needs_exclusive_lock`."""
    lease_ms = request.lease_ms or queue.info.lease_ms
    if request.count == 0 and request.rule != "all":
        return [Taken(None, lease_ms, None, [])] * len(takers)
    leases = [uuid4() for _ in takers]
    try:
        async with locked(database, queue.id, exclusive=request.needs_exclusive_lock) as connection:
            if await settle(connection, [(each.key, lease.bytes) for each, lease in zip(takers, leases, strict=True)]):
                taken = await _claim(connection, queue.id, request, leases, lease_ms, [each.name for each in takers])
            elif len(takers) == 1:
                taken = [await _repeat(connection, queue.id, request, takers[0].key)]
            else:
                raise RetryUnbatchedError
            if not all(taker.wanted() for taker in takers):
                raise _NothingTakenError if len(takers) == 1 else RetryUnbatchedError
    except _NothingTakenError:
        return [None] * len(takers)
    return taken


async def was_made(database: Database, key: Key) -> bool:
    """Whether a take with this key has got resources."""
    return await recall(database, key) not in (None, NO_LEASE.bytes)


async def lease_of(connection: Connection, key: Key | None) -> UUID:
    """The lease that the take with this key got. If it got none, this uses the key up, and returns `NO_LEASE`."""

    async def no_lease() -> bytes:
        return NO_LEASE.bytes

    return UUID(bytes=await once(connection, key, no_lease))


async def _claim(
    connection: Connection, queue: int, request: TakeRequest, leases: list[UUID], lease_ms: int, names: list[str]
) -> list[Taken]:
    most = TAKE_ITEMS + 1 if request.rule == "all" else min(request.count, TAKE_ITEMS)
    ids = _apply_rule(request, matches := await lock_matches(connection, queue, request, most * len(leases)))
    shares = [ids[first : first + most] for first in range(0, len(ids), most)]
    if len(leases) > 1 and len(ids) < most * len(leases):
        raise RetryUnbatchedError
    fits_in_lease = len(shares[0]) <= held_resources.MOST and not any(row[2] for row in matches)
    claims = list(zip(shares, leases, strict=True))
    found = await connection.fetchmany(
        _statement(request, fits_in_lease=fits_in_lease),
        [
            (queue, array_text(share), lease, lease_ms, request.status, *[name] * request.writes)
            for (share, lease), name in zip(claims, names, strict=True)
        ],
    )
    rows = {row[0]: row for row in found}
    if request.set_status == "new":
        await announce(connection, queue)
    return [_taken(lease, lease_ms, rows[share[0]][-1], share, rows) for share, lease in claims]


def _statement(request: TakeRequest, *, fits_in_lease: bool) -> str:
    if fits_in_lease and request.set_status == "in_progress" and not (request.lock_read or request.lock_write):
        return _HOLD
    changes = _SET_STATUS.format(request.set_status) if request.set_status else _KEEP_STATUS
    changes += ", read_lock = $3" * request.lock_read + ", write_lock = $3" * request.lock_write
    return _CHANGE.format(changes + f", history = {_NOTED}" * request.writes)


def _apply_rule(request: TakeRequest, found: list[Row]) -> list[int]:
    if len(found) < (request.count if request.rule == "exactly" else 1):
        raise _NothingTakenError
    fitting = bisect_right(list(accumulate(row[1] for row in found[:TAKE_ITEMS])), REPLY_BYTES)
    if fitting < len(found) and request.rule != "at_most":
        raise TooLargeError(
            f"more match than one take may return ({TAKE_ITEMS:,} resources, {REPLY_BYTES:,} bytes), "
            "so nothing was taken: narrow the conditions, or use the rule `at_most`"
        )
    return [row[0] for row in found[:fitting]]


async def _repeat(connection: Connection, queue: int, request: TakeRequest, key: Key | None) -> Taken:
    lease = await lease_of(connection, key)
    if known := await connection.fetchrow(_LIVE_LEASE, queue, lease):
        ids, only_looked = known["resources"], not (request.writes or request.lock_read)
        rows = await connection.fetch(_STILL_HELD, queue, ids, lease, only_looked)
        if len(rows) == len(ids):
            return _taken(lease, known["lease_ms"], known["expires"], ids, {row[0]: row for row in rows})
    raise LeaseLostError("the take with this Idempotency-Key no longer holds its resources")


def _taken(lease: UUID, lease_ms: int, expires: int | None, ids: list[int], rows: dict[int, Row]) -> Taken:
    items = [resource_to_send(rows[number]) for number in ids]
    return Taken(lease.hex, lease_ms, None if expires is None else to_time(expires), items)
