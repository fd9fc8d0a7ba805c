"""A trigger's row, and what everything that changes one needs."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ...schemas.access import Caller
from ...schemas.calendars.models import WorkDays
from ...schemas.errors import InvalidError
from ...schemas.jobs.models import JobRequest
from ...schemas.triggers.models import TRIGGER_SPEC, TriggerSpec
from ...schemas.triggers.occurrences import Schedule
from ...schemas.triggers.time_rule import Timing
from ...schemas.values.encoding import SECOND
from ..database import Connection, Database, Row, read_clock
from ..sql import transpose

Calendars = dict[str | None, WorkDays]

OWN_WORK_OPEN = "job.own_status in ('new', 'running', 'retry') and job.status in ('new', 'running', 'retry')"
"""A main job waits for a robot, or its own code runs. Receivers that lag do not count."""

_MOVE = """
    update anabranch.triggers as known set next_at = new.next_at, due = new.next_at
    from unnest($1::bigint[], $2::bigint[]) as new (id, next_at) where known.id = new.id
"""


class Stored(NamedTuple):
    id: int
    name: str
    spec: TriggerSpec
    row: Row

    @property
    def caller(self) -> Caller:
        """Who starts its jobs."""
        return Caller(f"(trigger {self.name})", "operator", (self.row["department"], self.row["flow_department"]))

    def has_queue_in(self, department: str | None) -> bool:
        """Whether a queue of its queue's name in that department is one that it may watch."""
        return department is not None and department in (self.row["department"], self.row["queue_department"])


def read_trigger(row: Row) -> Stored:
    return Stored(row["id"], row["name"], _parse(row["spec"]), row)


@lru_cache(maxsize=20_000)
def _parse(spec: bytes) -> TriggerSpec:
    return TRIGGER_SPEC.validate_json(spec, extra="ignore")


@lru_cache(maxsize=20_000)
def usual_request(spec: bytes) -> JobRequest:
    """The job that a trigger with this stored spec starts with its own parameters."""
    parsed = _parse(spec)
    return parsed.job_request(parsed.params)


def read_days(row: Row) -> WorkDays:
    return WorkDays(row["name"], row["start"], row["days"])


async def calendars_of(source: Connection | Database, triggers: Iterable[Row]) -> Calendars:
    names = list({row["calendar"] for row in triggers} - {None})
    query = "select name, start, days from anabranch.calendars where name = any($1)"
    return {row["name"]: read_days(row) for row in await source.fetch(query, names)} if names else {}


async def queue_departments(source: Connection | Database, triggers: Iterable[Stored]) -> dict[str, str]:
    """For each queue that the triggers name and that exists, its department."""
    names = list({each.row["queue"] for each in triggers} - {None})
    query = "select name, department from anabranch.queues where name = any($1)"
    return {row[0]: row[1] for row in await source.fetch(query, names)} if names else {}


async def open_jobs(connection: Connection, triggers: Iterable[Row]) -> set[int]:
    """Those of the triggers' jobs whose own work has not ended."""
    roots = [root for row in triggers for root in row["jobs"]]
    query = f"select root from anabranch.main_jobs as job where root = any($1) and {OWN_WORK_OPEN}"
    return {row[0] for row in await connection.fetch(query, roots)} if roots else set()


async def check_department(connection: Connection, caller: Caller, department: str) -> None:
    caller.require_department(department)
    if not await connection.fetchval("select true from anabranch.departments where name = $1", department):
        raise InvalidError(f"there is no department {department!r}: create it first")


def schedule_of(timing: Timing, calendar: WorkDays | None, row: Row) -> Schedule:
    return Schedule(timing, calendar, row["created"] // SECOND)


def next_moment(spec: TriggerSpec, calendar: WorkDays | None, row: Row, now: int) -> int | None:
    """After a change of its rule. Moments that were due and have no record yet are judged by the new rule."""
    if not spec.timing or not spec.enabled:
        return None
    after = max(min(now, (row["next_at"] or now + 1) - 1), row["fired"])
    due = schedule_of(spec.timing, calendar, row).next(after // SECOND)
    return due and due.at * SECOND


async def reschedule_by_calendar(connection: Connection, calendar: WorkDays) -> None:
    query = "select * from anabranch.triggers where calendar = $1 order by id for no key update"
    triggers = [read_trigger(row) for row in await connection.fetch(query, calendar.name)]
    now = await read_clock(connection)
    if moves := [(each.id, next_moment(each.spec, calendar, each.row, now)) for each in triggers if each.spec.timing]:
        await connection.execute(_MOVE, *transpose(moves))
    query = "update anabranch.triggers set due = 0 where calendar = $1 and type = 'queue' and due is not null"
    await connection.execute(query, calendar.name)
