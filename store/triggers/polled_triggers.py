"""Event and database triggers: which copy of the service reads for each, and the place that it has reached.

The lease only saves work. What makes each record fire once is that the cursor moves in the transaction that
creates the jobs, and only from the value that the reader began with.
"""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from ...schemas.errors import FlowNotFoundError, InvalidError
from ...schemas.limits import MESSAGE_BYTES
from ...schemas.registry.models import Flow
from ...schemas.triggers.firing_policy import Decision
from ...schemas.triggers.models import POLLED_TYPES, Watcher
from ...schemas.triggers.record_params import params_for
from ...schemas.values.encoding import SECOND, clip
from ..database import Database, Row
from .firings import FiringInput, PendingFiring, fire
from .trigger_reads import flow_fault, targets_of
from .trigger_rows import Stored

_LEASE_SECONDS = 5

_HOLD = """
    with free as materialized (
        select id from anabranch.triggers
        where type = any($3) and due is not null and (holder = $1 or due <= anabranch.clock())
        for no key update skip locked
    ), renewed as (
        update anabranch.triggers set holder = $1, due = anabranch.clock() + $2 where id in (select id from free)
    )
    select id, updated from anabranch.triggers
    where type = any($3) and due is not null and (holder = $1 or id in (select id from free))
"""
_RELEASE = "update anabranch.triggers set holder = null, due = 0 where holder = $1 and due is not null"
_LOCK = (
    "select updated, cursor, fired, anabranch.clock() as now from anabranch.triggers where id = $1 for no key update"
)
_ADVANCE = "update anabranch.triggers set cursor = $2, fired = $3 where id = $1"
_FAULT = "update anabranch.triggers set fault = $3 where id = $1 and updated = $2 and fault is distinct from $3"


class Arrival(NamedTuple):
    where: str
    """Which record or row it is, for the firing's detail."""
    content: bytes | None
    """None for records that were gone before they were read. `where` is then the whole detail."""


async def hold(database: Database, holder: UUID) -> set[tuple[int, int]]:
    """Renews this copy's leases and takes the free ones. Returns each trigger's id, and when it last changed."""
    return {(row[0], row[1]) for row in await database.fetch(_HOLD, holder, _LEASE_SECONDS * SECOND, POLLED_TYPES)}


async def release(database: Database, holder: UUID) -> None:
    await database.fetch(_RELEASE, holder)


async def load(database: Database, trigger: int, updated: int) -> Row | None:
    """None if it has changed since `hold` gave it out: it may have been disabled."""
    query = "select * from anabranch.triggers where id = $1 and updated = $2"
    return next(iter(await database.fetch(query, trigger, updated)), None)


async def set_fault(database: Database, row: Row, cause: str | None) -> None:
    await database.fetch(_FAULT, row["id"], row["updated"], cause and clip(cause, 1000).encode())


async def advance(
    database: Database, trigger: Stored, before: bytes, after: bytes, arrivals: Sequence[Arrival]
) -> bool:
    """False, with nothing done, if the trigger was changed or another copy got there first."""
    spec = trigger.spec
    assert isinstance(spec, Watcher)
    async with database.transaction() as connection:
        row = await connection.fetchrow(_LOCK, trigger.id)
        if row is None or (row["updated"], row["cursor"]) != (trigger.row["updated"], before):
            return False
        flow = (await targets_of(connection, [spec])).get(spec.target)
        if (fault := flow_fault(trigger, flow)) or flow is None:
            raise FlowNotFoundError(fault)  # The records wait for it.
        shots, at = list[PendingFiring](), max(row["now"], row["fired"] + 1)
        for arrival in arrivals:
            if shot := firing_for(trigger, flow, at + len(shots), arrival):
                shots.append(shot)
        await fire(connection, shots, row["now"])
        await connection.execute(_ADVANCE, trigger.id, after, at + len(shots))
    return True


def firing_for(trigger: Stored, flow: Flow, at: int, arrival: Arrival) -> PendingFiring | None:
    """None if the record does not match."""
    assert isinstance(trigger.spec, Watcher)
    where, content = arrival
    if content is None:
        return PendingFiring(trigger, at, Decision("failed", where))
    given = FiringInput(about=where, record=content) if len(content) <= MESSAGE_BYTES else None
    try:
        params = params_for(trigger.spec, flow, content)
    except InvalidError as error:
        return PendingFiring(trigger, at, Decision("failed", clip(f"{where}: {error}", 1000)), input=given)
    return None if params is None else PendingFiring(trigger, at, Decision("started", where), 1, params, given)
