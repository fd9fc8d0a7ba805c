"""Queues a time trigger's past moments, to be fired one after another."""

import asyncio
import math
from itertools import islice, takewhile

from ...schemas.access import Caller
from ...schemas.errors import ConflictError, InvalidError
from ...schemas.triggers.firing_policy import Decision
from ...schemas.triggers.models import BACKFILL_MOMENTS, Backfilled, BackfillRequest
from ...schemas.triggers.timezones import instant_of, local
from ...schemas.values.encoding import SECOND
from ..database import Connection, Database, read_clock
from ..idempotency import Key, once
from . import firings
from .firings import PendingFiring
from .trigger_reads import lock_managed
from .trigger_rows import Stored, calendars_of, schedule_of

_TAKEN = """
    select scheduled from anabranch.firings
    where trigger = $1 and scheduled between $2 and $3 and result in ('started', 'waiting')
"""


async def backfill(
    database: Database, caller: Caller, name: str, request: BackfillRequest, key: Key | None
) -> Backfilled:
    async def create() -> bytes:
        wanted, already, now = await _find_moments(connection, known, request)
        shots = [PendingFiring(known, at, Decision("waiting", "backfilled", True)) for at in wanted]
        await firings.fire(connection, shots, now)
        query = "update anabranch.triggers set waiting = waiting or $2 where id = $1"
        await connection.execute(query, known.id, bool(wanted))
        return Backfilled(queued=len(wanted), already=already).model_dump_json().encode()

    async with database.transaction() as connection:
        known = await lock_managed(connection, caller, name)
        return Backfilled.model_validate_json(await once(connection, key, create))


async def count_moments(database: Database, caller: Caller, name: str, request: BackfillRequest) -> int:
    """How many moments `backfill` would fire now. It refuses what that would."""
    async with database.transaction() as connection:
        known = await lock_managed(connection, caller, name)
        return len((await _find_moments(connection, known, request))[0])


async def _find_moments(connection: Connection, known: Stored, request: BackfillRequest) -> tuple[list[int], int, int]:
    """Those to fire, the number of the range's others, and the time."""
    spec, row = known.spec, known.row
    if not spec.timing:
        raise InvalidError("only a time trigger has moments to backfill")
    if not spec.enabled:
        raise ConflictError(f"the trigger {known.name!r} is disabled: enable it first")
    now = await read_clock(connection)
    first, last = math.ceil(instant_of(spec.timezone, request.start)), int(instant_of(spec.timezone, request.end))
    if instant_of(spec.timezone, request.end) < instant_of(spec.timezone, request.start):
        raise InvalidError("`end` is before `start`")
    if first * SECOND > now:
        raise InvalidError("`start` is in the future, and only past moments can be backfilled")
    calendar = (await calendars_of(connection, [row])).get(spec.calendar)
    begins = max(first, int(instant_of(spec.timezone, spec.timing.start))) if spec.timing.start else first
    if calendar and local(spec.timezone, begins).date() < calendar.start:
        raise InvalidError(
            f"the calendar {calendar.name!r} begins on {calendar.start}: extend it first, or backfill from that day"
        )
    schedule = schedule_of(spec.timing, calendar, row)
    past = takewhile(lambda due: due.at <= min(last, now // SECOND), schedule.after(first - 1))
    found = await asyncio.to_thread(lambda: list(islice(past, BACKFILL_MOMENTS + 1)))
    if len(found) > BACKFILL_MOMENTS:
        raise InvalidError(f"the range has more than the limit of {BACKFILL_MOMENTS:,} moments: split it")
    if any(due.unknown for due in found):
        raise InvalidError(f"the calendar {spec.calendar!r} ends too early for this range: extend it first")
    moments, forgotten = [due.at * SECOND for due in found], row["forgotten"]
    if not forgotten.isempty and any(forgotten.lower <= at < forgotten.upper for at in moments):
        since, until = (local(spec.timezone, at // SECOND) for at in (forgotten.lower, forgotten.upper))
        raise ConflictError(f"which moments from {since} to {until} have fired is no longer on record")
    taken = {each[0] for each in await connection.fetch(_TAKEN, known.id, first * SECOND, last * SECOND)}
    # From `next_at` on, the moments are the service's to decide.
    wanted = [at for at in moments if at not in taken and at < (row["next_at"] or math.inf)]
    return wanted, len(moments) - len(wanted), now
