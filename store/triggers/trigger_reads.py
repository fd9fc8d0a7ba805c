"""Finding triggers for a caller, and describing them with their health."""

from collections.abc import Collection, Sequence
from datetime import date
from typing import NamedTuple

from ...schemas.access import Caller
from ...schemas.calendars.models import WorkDays
from ...schemas.errors import InvalidError, TriggerNotFoundError
from ...schemas.jobs.parameters import check_params
from ...schemas.registry.models import Flow
from ...schemas.sharing import require_manager, standing
from ...schemas.triggers.models import TRIGGER_TYPES, Trigger, TriggerQuery, TriggerSpec
from ...schemas.triggers.timezones import local
from ...schemas.values.encoding import SECOND, to_time
from ..database import Connection, Database
from ..pipelines.locked_pipeline import spec_of
from ..registry import flows
from .trigger_rows import Stored, calendars_of, queue_departments, read_trigger, schedule_of

_KINDS = list(TRIGGER_TYPES)
"""A later release may store triggers of other types, which this one cannot describe."""
_READ = """
    select known.*, role from anabranch.triggers as known
    left join anabranch.trigger_collaborators on shared = id and member = $1
"""
_LIST = f"""
    {_READ} where name > $2 and ($3::text[] is null or department = any($3) or role is not null)
        and type = any($4) and coalesce(flow = $5, true)
    order by name limit $6
"""
_SURROUNDINGS = """
    select anabranch.clock() as now, seen < anabranch.clock() - 30000000 as unserved from anabranch.trigger_presence
"""


async def find(source: Database | Connection, caller: Caller, name: str, lock: str = "") -> Stored:
    for row in await source.fetch(f"{_READ} where name = $2 {lock}", caller.name, name):
        if standing(caller, row["department"], row["role"]):
            return read_trigger(row)
    raise TriggerNotFoundError(name)


async def lock_managed(connection: Connection, caller: Caller, name: str) -> Stored:
    """Locks a trigger that the caller may change."""
    trigger = await find(connection, caller, name, "for no key update of known")
    require_manager(caller, standing(caller, trigger.row["department"], trigger.row["role"]), f"the trigger {name!r}")
    return trigger


async def read(database: Database, caller: Caller, name: str) -> Trigger:
    [trigger] = await describe(database, [await find(database, caller, name)])
    return trigger


async def list_triggers(database: Database, caller: Caller, query: TriggerQuery) -> list[Trigger]:
    """Up to one more than the page holds."""
    kinds = [query.type] if query.type else _KINDS
    wanted = caller.name, query.cursor or "", caller.scope, kinds, query.flow, query.limit + 1
    return await describe(database, [read_trigger(row) for row in await database.search(_LIST, *wanted)])


async def faults(database: Database, caller: Caller) -> dict[str, str]:
    """The cause for each enabled trigger that is faulty. It is much quicker than describing them all."""
    rows = await database.search(_LIST, caller.name, "", caller.scope, _KINDS, None, None)
    enabled = [trigger for trigger in map(read_trigger, rows) if trigger.spec.enabled]
    return {each.trigger.name: each.cause for each in await _examine(database, enabled) if each.cause}


class _Health(NamedTuple):
    trigger: Stored
    calendar: WorkDays | None
    today: date
    cause: str | None
    unserved: bool


async def _examine(source: Database | Connection, triggers: Sequence[Stored]) -> list[_Health]:
    """Health is worked out as it is read, so it is right the moment that its cause comes or goes."""
    active = await targets_of(source, [each.spec for each in triggers])
    calendars = await calendars_of(source, (each.row for each in triggers))
    [around] = await source.fetch(_SURROUNDINGS)
    queues = await queue_departments(source, triggers)
    names = {each.row["after_flow"] for each in triggers} - {None}
    followed = {name: flow.department for name, flow in (await flows.active(source, names)).items()} if names else {}
    found: list[_Health] = []
    for trigger in triggers:
        spec, row, calendar = trigger.spec, trigger.row, calendars.get(trigger.spec.calendar)
        today = local(spec.timezone, around["now"] // SECOND).date()
        lost_queue = row["queue"] and not trigger.has_queue_in(queues.get(row["queue"]))
        after = row["after_flow"]
        lost_after = after and followed.get(after) not in (row["department"], row["after_department"])
        cause = (
            flow_fault(trigger, active.get(spec.target))
            or (f"there is no queue {row['queue']!r} any more" if lost_queue else None)
            or (f"there is no flow {after!r} to follow any more" if lost_after else None)
            or (calendar and calendar.fault(today))
            or (row["fault"] and row["fault"].decode())
        )
        found.append(_Health(trigger, calendar, today, cause or None, around["unserved"]))
    return found


async def describe(source: Database | Connection, triggers: Sequence[Stored]) -> list[Trigger]:
    described: list[Trigger] = []
    for trigger, calendar, today, cause, unserved in await _examine(source, triggers):
        spec, row = trigger.spec, trigger.row
        next_at = _next_firing(trigger, calendar)
        warnings = [calendar and calendar.warning(today)]
        if spec.enabled and unserved:
            warnings.append("no trigger service is running")
        if spec.enabled and spec.timing and next_at is None:
            warnings.append(f"its rule has no more moments{' within its calendar' if calendar else ''}")
        described.append(
            Trigger(
                name=trigger.name,
                rule=spec.in_words(),
                health="faulty" if cause else "ok",
                cause=cause,
                warnings=[each for each in warnings if each],
                next_firing=None if next_at is None else local(spec.timezone, next_at),
                flow_version=row["flow_version"],
                created_at=to_time(row["created"]),
                updated_at=to_time(row["updated"]),
                **spec.model_dump(mode="json"),
            )
        )
    return described


async def targets_of(source: Connection | Database, specs: Collection[TriggerSpec]) -> dict[str, Flow]:
    """What the triggers start, by `target`. A pipeline stands as a flow with no parameters and the version 0."""
    active = await flows.active(source, {each.flow for each in specs if each.flow})
    found = {f"flow {name!r}": flow for name, flow in active.items()}
    if names := list({each.pipeline for each in specs if each.pipeline}):
        query = "select name, declared from anabranch.pipelines where name = any($1)"
        for name, declared in await source.fetch(query, names):
            found[f"pipeline {name!r}"] = Flow(name=name, version=0, department=spec_of(declared, b"{}").department)
    return found


def flow_fault(trigger: Stored, flow: Flow | None) -> str | None:
    if flow is None or not trigger.caller.sees(flow.department):
        return f"there is no {trigger.spec.target} any more"
    if trigger.row["unconfirmed"]:
        return trigger.row["unconfirmed"]
    try:
        if not trigger.spec.polled:
            check_params(flow, trigger.spec.params)
    except InvalidError as error:
        return str(error)
    return None


def _next_firing(trigger: Stored, calendar: WorkDays | None) -> int | None:
    if not trigger.spec.timing or trigger.row["next_at"] is None:
        return None
    at: int = trigger.row["next_at"] // SECOND
    due = calendar and schedule_of(trigger.spec.timing, calendar, trigger.row).next(at - 1)
    return None if due and due.unknown else at
