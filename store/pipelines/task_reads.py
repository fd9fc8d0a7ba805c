"""Finding and reading tasks."""

from typing import Any

from pydantic_core import from_json

from ...schemas.errors import TaskNotFoundError
from ...schemas.paging import Page, Paging
from ...schemas.pipelines.models import BlockedKey, TaskDetail, TaskEvent, TaskFilter, TaskInfo, TaskQuery
from ...schemas.values.encoding import SECOND, decode_nestable, to_time
from ..database import Database, Row
from ..sql import Arguments
from .locked_pipeline import IN_LINE
from .pipelines import missing_steps, unserved_steps

_RUNNING = "number in (select unnest(numbers) from anabranch.batch_leases where pipeline = $1)"
_SHOWN = f"""
    task.*, {_RUNNING} as running, case when errors > 0 and status in ('waiting', 'error') then (
        select detail from anabranch.task_history as past
        where (past.pipeline, past.number) = ($1, task.number) and event = 'failed' order by entry desc limit 1
    ) end as failure
"""
_BLOCKED = f"""
    select {_SHOWN}, (
        select count(*) from anabranch.tasks as behind
        where behind.key = task.key and {IN_LINE} and behind.place > task.place
    ) as waiting from (
        select distinct on (key) * from (
            select * from anabranch.tasks where pipeline = $1 and status = 'error' and open and key > $3
            union all
            select * from anabranch.tasks where pipeline = $1 and open and key > $3 and step = any($2)
                and cardinality($2) > 0
        ) as stuck order by key, place limit $4
    ) as task
"""
# The registration, the latest entries, and the result that the first of those took as its input.
_HISTORY = """
    with own as not materialized (select * from anabranch.task_history where (pipeline, number) = ($1, $2)),
    latest as (select * from own order by entry desc limit 200)
    select * from latest union select * from own where event in ('registered', 'done') order by entry
"""


def conditions(wanted: TaskFilter, arguments: Arguments) -> str:
    """`arguments` begins with the pipeline's id, and gets the rest."""
    tests = ["pipeline = $1"]
    for column in "step", "key", "id":
        if value := getattr(wanted, column):
            tests.append(f"{column} = {arguments.add(value)}")
    if wanted.status in ("waiting", "running"):
        tests.append(f"open and status = 'waiting' and {'not' * (wanted.status == 'waiting')} {_RUNNING}")
    elif wanted.status:
        tests.append(f"status = '{wanted.status}'")
    return " and ".join(tests)


async def list_tasks(database: Database, pipeline: Row, query: TaskQuery) -> Page[TaskInfo]:
    """The newest first."""
    arguments = Arguments([pipeline["id"], query.number(2**63 - 1)])
    found = f"select * from anabranch.tasks where number < $2 and {conditions(query, arguments)} order by number desc"
    shown = f"select {_SHOWN} from ({found} limit {query.limit + 1}) as task order by number desc"
    rows = await database.search(shown, *arguments)
    stuck, numbers = _stuck_steps(pipeline), {row["id"]: row["number"] for row in rows}
    return query.page([_describe(row, stuck) for row in rows], lambda task: numbers[task.id])


async def read_task(database: Database, pipeline: Row, task_id: str) -> TaskDetail:
    query = f"select {_SHOWN} from anabranch.tasks as task where (pipeline, id) = ($1, $2)"
    for row in await database.fetch(query, pipeline["id"], task_id):
        history, given = list[TaskEvent](), None
        for past in await database.fetch(_HISTORY, pipeline["id"], row["number"]):
            value, ran = _value(past["value"]), past["attempt"] is not None
            event = TaskEvent(
                at=to_time(past["entry"]),
                by=past["actor"],
                duration=past["took"] / SECOND if ran else None,
                input=given if ran else value,
                result=value if ran else None,
                **{name: past[name] for name in ("event", "step", "attempt")},
                **from_json(past["detail"] or b"{}"),
            )
            history.append(event)
            given = given if past["value"] is None else value
        params = history[0].input if history else None
        return TaskDetail(**dict(_describe(row, _stuck_steps(pipeline))), params=params, history=history)
    raise TaskNotFoundError(f"pipeline {pipeline['name']!r} has no task {task_id!r}")


async def blocked_keys(database: Database, pipeline: Row, paging: Paging) -> Page[BlockedKey]:
    missing, stuck = missing_steps(pipeline), _stuck_steps(pipeline)
    rows = await database.search(_BLOCKED, pipeline["id"], missing, paging.cursor or "", paging.limit + 1)
    keys = [
        BlockedKey(
            key=row["key"],
            task=_describe(row, stuck),
            waiting=row["waiting"],
            age=(pipeline["now"] - row["changed"]) / SECOND,
        )
        for row in rows
    ]
    return paging.page(keys, lambda blocked: blocked.key)


def _value(stored: bytes | None) -> Any:
    try:
        return decode_nestable(stored) if stored else None
    except ValueError:  # PostgreSQL takes JSON that is too deep to nest in a reply.
        return (stored or b"").decode()


def _stuck_steps(pipeline: Row) -> dict[str, dict[str, str]]:
    """By a task's status and then its step: why it cannot go on."""
    gone = {
        step: f"its step {step!r} no longer exists: retry it at another step, or skip it"
        for step in missing_steps(pipeline)
    }
    return {"waiting": unserved_steps(pipeline) | gone, "error": gone}


def _describe(row: Row, stuck: dict[str, dict[str, str]]) -> TaskInfo:
    error = row["failure"] and from_json(row["failure"])["error"]
    if row["open"]:
        error = stuck.get(row["status"], {}).get(row["step"], error)
    return TaskInfo(
        status="running" if row["running"] else row["status"],
        error=error,
        created_at=to_time(row["number"]),
        updated_at=to_time(row["changed"]),
        **{name: row[name] for name in ("id", "key", "step", "errors")},
    )
