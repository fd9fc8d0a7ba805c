"""Saving, switching and deleting triggers.

Locks are taken in one order: the flow's row, the calendar's, and then triggers' by id.
"""

import asyncio
from collections.abc import Awaitable, Callable

from ...schemas.access import Caller
from ...schemas.calendars.models import WorkDays
from ...schemas.errors import CalendarNotFoundError, FlowNotFoundError, InvalidError
from ...schemas.jobs.parameters import check_params
from ...schemas.registry.models import Flow
from ...schemas.triggers.models import POLLED_TYPES, WATCHERS, JobTrigger, Trigger, TriggerSpec, Watcher
from ...schemas.values.stored import write_stored
from ..database import Connection, Database, Row, read_clock
from ..queues import queues
from . import firings, job_triggers
from .trigger_reads import describe, lock_managed, targets_of
from .trigger_rows import (
    Stored,
    calendars_of,
    check_department,
    next_moment,
    queue_departments,
    read_days,
    read_trigger,
    schedule_of,
)

Begin = Callable[[Watcher], Awaitable[bytes]]
"""Checks that a watcher's topic or table can be read, and gives the cursor that it would start from."""

_CREATE = """
    insert into anabranch.triggers (name, type, department, flow, flow_version, flow_department, spec)
    values ($1, $2, $3, $4, 0, '', $5) returning *
"""
_POINT = """
    update anabranch.triggers set department = $2, flow = $3, flow_version = $4, flow_department = $5, calendar = $6,
        queue = $7, cursor = coalesce($8, cursor), queue_department = $9, unconfirmed = null, defaulted = '[]',
        set_aside = case when flow = $3 then set_aside else '[]' end
    where id = $1
"""
_SAVE = """
    update anabranch.triggers set spec = $2, next_at = $3, due = $4, waiting = waiting and $5, updated = $6,
        fault = null, holder = null
    where id = $1 returning *
"""
_COUNT_WATCHERS = "select count(*) from anabranch.triggers where type = any($1)"


async def put(database: Database, caller: Caller, name: str, spec: TriggerSpec, begin: Begin) -> Trigger:
    """What a trigger already names may stay, even if this manager could not have chosen it."""
    async with database.transaction() as connection:
        await connection.execute("select pg_advisory_xact_lock(hashtext('anabranch.trigger'), hashtext($1))", name)
        if isinstance(spec, JobTrigger):
            await job_triggers.lock_graph(connection)
        await connection.execute("select from anabranch.flows where name = $1 for share", spec.flow)
        days = await connection.fetchrow("select * from anabranch.calendars where name = $1 for share", spec.calendar)
        exists = await connection.fetchval("select true from anabranch.triggers where name = $1", name)
        known = await lock_managed(connection, caller, name) if exists else None
        if known:
            _check_unchanged(known.spec, spec)
        flow = await _flow(connection, caller, spec, known)
        calendar = _calendar(caller, spec, known, days)
        queue = spec.watched_queue
        queue_department = queue and await _queue_department(connection, caller, queue, known)
        department = spec.department or (known and known.spec.department) or flow.department
        if not known or department != known.spec.department:
            await check_department(connection, caller, department)
        spec = spec.model_copy(update={"department": department})
        cursor = await _cursor(connection, caller, spec, known, begin) if isinstance(spec, Watcher) else None
        if not known:
            [row] = await connection.fetch(_CREATE, name, spec.type, department, spec.flow or "", write_stored(spec))
            known = read_trigger(row)
        if isinstance(spec, JobTrigger):
            await job_triggers.point(connection, caller, known, spec)
        if spec.timing:
            await asyncio.to_thread(schedule_of(spec.timing, calendar, known.row).check)
        target = spec.flow or "", flow.version, flow.department
        await connection.execute(_POINT, known.id, department, *target, spec.calendar, queue, cursor, queue_department)
        return await _save(connection, known, spec, calendar)


async def switch(database: Database, caller: Caller, name: str, *, enabled: bool) -> Trigger:
    async with database.transaction() as connection:
        known = await lock_managed(connection, caller, name)
        calendar = (await calendars_of(connection, [known.row])).get(known.spec.calendar)
        return await _save(connection, known, known.spec.model_copy(update={"enabled": enabled}), calendar)


async def delete(database: Database, caller: Caller, name: str) -> None:
    async with database.transaction() as connection:
        known = await lock_managed(connection, caller, name)
        await firings.drop_waiting(connection, known, "the trigger was deleted")
        await connection.execute("delete from anabranch.triggers where id = $1", known.id)


async def _save(connection: Connection, known: Stored, spec: TriggerSpec, calendar: WorkDays | None) -> Trigger:
    now = await read_clock(connection)
    if not spec.enabled:
        await firings.drop_waiting(connection, known, "the trigger was disabled")
    next_at = next_moment(spec, calendar, known.row, now)
    due = next_at if spec.timing or not spec.enabled else now
    stored = write_stored(spec, known.row["spec"])
    [row] = await connection.fetch(_SAVE, known.id, stored, next_at, due, spec.enabled, now)
    [trigger] = await describe(connection, [read_trigger(row)])
    return trigger


def _check_unchanged(before: TriggerSpec, spec: TriggerSpec) -> None:
    for field in before.fixed:
        if getattr(spec, field) != (kept := getattr(before, field)):
            raise InvalidError(f"its `{field}` is {kept!r} and cannot be changed: create another trigger")


async def _flow(connection: Connection, caller: Caller, spec: TriggerSpec, known: Stored | None) -> Flow:
    flow = (await targets_of(connection, [spec])).get(spec.target)
    kept = known and flow and known.spec.target == spec.target and known.caller.sees(flow.department)
    if flow is None or not (kept or caller.sees(flow.department)):
        raise FlowNotFoundError(f"there is no {spec.target}: start a worker that has it, or register it")
    if not spec.polled:
        check_params(flow, spec.params)
    return flow


async def _queue_department(connection: Connection, caller: Caller, queue: str, known: Stored | None) -> str | None:
    if known and known.row["queue"] == queue:
        department = (await queue_departments(connection, [known])).get(queue)
        if department is None or known.has_queue_in(department):
            return department or known.row["queue_department"]
    return (await queues.find_queue(connection, caller, queue)).info.department


def _calendar(caller: Caller, spec: TriggerSpec, known: Stored | None, row: Row | None) -> WorkDays | None:
    if spec.calendar is None:
        return None
    if row is None or not (caller.sees(row["department"]) or (known and known.spec.calendar == spec.calendar)):
        raise CalendarNotFoundError(spec.calendar)
    if "1" not in row["days"]:
        raise InvalidError(f"the calendar {spec.calendar!r} has no working day, so the trigger can never fire")
    return read_days(row)


async def _cursor(
    connection: Connection, caller: Caller, spec: Watcher, known: Stored | None, begin: Begin
) -> bytes | None:
    """None keeps the place that it has reached."""
    before = known.spec if known and isinstance(known.spec, Watcher) else None
    if before and before.exposes == spec.exposes:
        return None
    caller.require("administer", "choosing which topic or table the platform reads")
    if not before and await connection.fetchval(_COUNT_WATCHERS, POLLED_TYPES) >= WATCHERS:
        raise InvalidError(f"there are {WATCHERS} event and database triggers, which is the limit")
    cursor = await begin(spec)
    return None if before and before.source == spec.source else cursor
