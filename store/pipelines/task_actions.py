"""Retrying, skipping and deleting tasks, and removing old ones."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...schemas.access import PLATFORM, Caller
from ...schemas.errors import InvalidError
from ...schemas.jobs.operator_models import BulkResult
from ...schemas.pipelines.models import TaskAction, TaskFilter
from ..database import Database, Row
from ..maintenance.retention import micros_of_days
from ..sql import Arguments, transpose
from .locked_pipeline import BY_NUMBER, IN_LINE, LockedPipeline, lock_pipeline
from .pipelines import find
from .task_reads import conditions

_CHUNK = 5000
_CHANGE = f"""
    update anabranch.tasks as task set status = new.status, open = new.status = 'waiting', step = new.step,
        place = new.place, alone = new.alone, shared = shared or new.alone, ticket = new.ticket, changed = $2,
        errors = case when new.status = 'waiting' then 0 else errors end
    from unnest($3::bigint[], $4::text[], $5::text[], $6::bigint[], $7::boolean[], $8::bigint[])
        as new (number, status, step, place, alone, ticket)
    {BY_NUMBER}
"""
_SHARE = f"update anabranch.tasks set shared = true where key = any($2) and {IN_LINE} and not shared"
_HOLD_BACK = f"""
    update anabranch.tasks set ticket = null
    where key = $2 and {IN_LINE} and place > $3 and ticket is not null
"""
_DELETE = """
    with past as (delete from anabranch.task_history where pipeline = $1 and number = any($2))
    delete from anabranch.tasks where pipeline = $1 and number = any($2)
"""
_WAITING_AT = "from anabranch.tasks where (pipeline, step, status) = ($1, $2, 'waiting')"
_OLD = f"select * from anabranch.tasks where pipeline = $1 and number < $2 and not open and changed < $2 limit {_CHUNK}"


async def act(database: Database, caller: Caller, name: str, request: TaskAction) -> BulkResult:
    """Works a portion at a time, on the tasks that matched when it began. One that is running is left alone."""
    arguments = Arguments([(await find(database, caller, name))["id"], request.ids])
    wanted = f"($2::text[] is null or id = any($2)) and {conditions(request.filter or TaskFilter(), arguments)}"
    # A key's last tasks go first when they are taken away, so that none of them is set free and starts meanwhile.
    order = "place" if request.action == "retry" else "place desc"
    query = f"select number from anabranch.tasks where {wanted} order by {order}"
    numbers = [row[0] for row in await database.search(query, *arguments)]
    results = Counter[str]()
    for first in range(0, len(numbers), _CHUNK):
        async with database.transaction() as connection, lock_pipeline(connection, caller, name) as locked:
            if request.step and request.step not in locked.spec.ranks:
                raise InvalidError(f"pipeline {name!r} has no step {request.step!r}")
            query = "select * from anabranch.tasks where pipeline = $1 and number = any($2) order by place"
            tasks = await connection.fetch(query, locked.id, numbers[first : first + _CHUNK])
            busy = await locked.running_keys() if request.step else set[str]()
            refusals = ["running" if task["key"] in busy else _refusal(locked, request, task) for task in tasks]
            results.update(refusal or "changed" for refusal in refusals)
            if tasks := [task for task, refusal in zip(tasks, refusals, strict=True) if not refusal]:
                if request.action == "delete":
                    await _delete(locked, tasks)
                else:
                    status, event = ("waiting", "retried") if request.action == "retry" else ("skipped", "skipped")
                    await _change(locked, tasks, status, request.step, event, caller.name)
    return BulkResult(matched=len(numbers), changed=results.pop("changed", 0), refused=results)


async def pass_dropped_step(database: Database, caller: Caller, name: str, step: str, following: str | None) -> None:
    """The tasks that wait at a step that is gone go on at `following`. Without one they are done.

    Unlike a retry at another step, this passes no task of their keys, so it need not wait for those that are running.
    """
    pipeline = (await find(database, caller, name))["id"]
    numbers = [row[0] for row in await database.search(f"select number {_WAITING_AT} order by place", pipeline, step)]
    for first in range(0, len(numbers), _CHUNK):
        async with database.transaction() as connection, lock_pipeline(connection, caller, name) as locked:
            if step in locked.spec.ranks:  # Another version has brought it back meanwhile.
                return
            query = f"select * {_WAITING_AT} and number = any($3) order by place"
            found = await connection.fetch(query, pipeline, step, numbers[first : first + _CHUNK])
            if tasks := [task for task in found if task["number"] not in locked.running]:
                status, at = ("waiting", following) if following else ("done", locked.spec.steps[-1].name)
                await _change(locked, tasks, status, at, "step dropped", caller.name)


async def remove_old(database: Database, days: float) -> bool:
    """Returns whether more are waiting. An id that is removed can be registered again."""
    more, before = False, await database.now() - micros_of_days(days)
    for pipeline, name in await database.fetch("select id, name from anabranch.pipelines"):
        if await database.fetch(_OLD, pipeline, before):
            async with database.transaction() as connection, lock_pipeline(connection, PLATFORM, name) as locked:
                await _delete(locked, old := await connection.fetch(_OLD, pipeline, before))
                more |= len(old) == _CHUNK
    return more


def _refusal(locked: LockedPipeline, request: TaskAction, task: Row) -> str | None:
    if task["number"] in locked.running:
        return "running"
    if request.action != "delete" and task["status"] in ("done", "superseded", "skipped" * (request.action == "skip")):
        return "finished"
    if request.action == "retry" and (request.step or task["step"]) not in locked.spec.ranks:
        return "no_such_step"
    return None


async def _delete(locked: LockedPipeline, tasks: Sequence[Row]) -> None:
    await locked.connection.execute(_DELETE, locked.id, [task["number"] for task in tasks])
    for task in tasks:
        _leave(locked, task)


async def _change(
    locked: LockedPipeline, tasks: Sequence[Row], status: str, at: str | None, event: str, by: str
) -> None:
    """Gives the tasks a status, at the step `at` or else at their own."""
    rows: list[tuple[Any, ...]] = []
    rejoining: set[str] = set()
    for task in tasks:
        number, key, step, place = task["number"], task["key"], at or task["step"], task["place"]
        _leave(locked, task)
        locked.count(step, status, 1)
        locked.note(number, event, step, by)
        # One that comes back into its line, or jumps to another step, is out of step with its neighbours.
        alone = key is not None and (task["alone"] or not task["open"] or step != task["step"])
        ticket = None
        if status == "waiting" and key is None:
            locked.offer([number], step, ticket := locked.ticket(step))
        elif status == "waiting" and key is not None:
            if task["open"] and step != task["step"]:  # Those behind it may have been offered the very same step.
                await locked.connection.execute(_HOLD_BACK, locked.id, key, place)
            if not task["open"]:
                place = locked.numbers()
                rejoining.add(key)
            locked.keys_to_recheck.add((key, place))
        rows.append((number, status, step, place, alone, ticket))
    await locked.connection.execute(_CHANGE, locked.id, locked.now, *transpose(rows))
    await locked.connection.execute(_SHARE, locked.id, list(rejoining))


def _leave(locked: LockedPipeline, task: Row) -> None:
    locked.count(task["step"], task["status"], -1)
    if task["open"] and task["key"] is not None:
        locked.keys_to_recheck.add((task["key"], task["place"]))
