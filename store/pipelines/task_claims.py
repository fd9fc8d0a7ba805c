"""Choosing the tasks of a step's next batches."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from ...schemas.pipelines.models import StepSpec
from ..database import Database, Row
from ..sql import array_text
from .locked_pipeline import IN_LINE, OFFER, LockedPipeline
from .poison_tasks import SUSPECT_DEATHS

_READY = """
    select due, ticket, numbers from (
        select *, sum(cardinality(numbers)) over (order by due, ticket) - cardinality(numbers) as before from (
            select * from anabranch.ready_tasks where (pipeline, step) = ($1, $2) and due <= $3 order by due, ticket
            limit $4
        ) as oldest
    ) as counted where before < $4
"""
_FIELDS = "number, id, key, errors, input, deaths"
_HEADS = f"""
    select {_FIELDS}, ticket, shared and not alone as leads, place from anabranch.tasks
    where pipeline = $1 and number = any($2::text::bigint[])
"""
# Those of each key that stand right behind its first at this step. The limit ends the walk.
_FOLLOWERS = f"""
    select {_FIELDS} from unnest($2::text[], $3::bigint[]) as head (line, after), lateral (
        select *, bool_and(step = $4 and status = 'waiting' and not alone) over (order by place) as unbroken
        from anabranch.tasks where key = head.line and {IN_LINE} and place > head.after
        order by place limit $5
    ) as behind where unbroken limit $6
"""
_INPUTS = """
    select number, value from anabranch.task_history
    where pipeline = $1 and number = any($2::text::bigint[]) and entry >= $3 and value is not null
    order by number, entry
"""
_CONSUME = "delete from anabranch.ready_tasks where (pipeline, step) = ($1, $2) and (due, ticket) <= ($3, $4)"
_SHORTEST_STRETCH = 8


class ClaimedTask(NamedTuple):
    """A task as its handler is given it."""

    number: int
    id: str
    key: str | None
    errors: int
    params: bytes
    retries: int = 0
    """How many of its errors it has had under this lease."""


async def choose(locked: LockedPipeline, step: StepSpec, most: int, threads: int, room: int) -> list[list[Row]]:
    """Up to `threads` batches of up to `most` tasks, and no more than `room` in all."""
    connection, wanted = locked.connection, min(threads * most, room)
    ready = await connection.fetch(_READY, locked.id, step.name, locked.now, wanted)
    offered = [(number, ticket, due) for due, ticket, numbers in ready for number in numbers]
    if not offered:
        return []
    stretches = await _stretches(locked, step, most, offered[:wanted], wanted)
    if any(task[5] >= SUSPECT_DEATHS for tasks in stretches for task in tasks):
        # One task, and only while the worker has no other batch of this step to take down with it.
        threads, room = 1, int(threads == step.threads)
    # A key stays in one batch, and the keys are spread over the threads.
    batches, used = [list[Row]()], wanted
    size = max(-(-min(sum(map(len, stretches)), wanted) // threads), 1)
    for index, tasks in enumerate(stretches):
        full = len(batches[-1]) >= size
        if not room or (full and len(batches) == threads):
            used = index
            break
        if tasks and (full or (len(batches[-1]) + len(tasks) > most and len(batches) < threads)):
            batches.append([])
        batches[-1] += (tasks := tasks[: min(most - len(batches[-1]), room)])
        room -= len(tasks)
    await connection.execute(_CONSUME, locked.id, step.name, *ready[-1][:2])
    left = groupby(offered[used:], lambda each: each[1:])
    if rows := [
        (locked.id, step.name, due, ticket, array_text(each[0] for each in group)) for (ticket, due), group in left
    ]:
        await connection.executemany(OFFER, rows)
    return [batch for batch in batches if batch]


async def with_inputs(database: Database, pipeline: int, batches: Sequence[Sequence[Row]]) -> list[list[ClaimedTask]]:
    """Needs no lock: a claimed task's input, the latest value in its history, cannot change."""
    chosen = [task for batch in batches for task in batch]
    numbers, oldest = array_text(task[0] for task in chosen), min(task[4] for task in chosen)
    async with database.transaction() as connection:
        inputs: dict[int, bytes] = {
            row[0]: row[1] for row in await connection.fetch(_INPUTS, pipeline, numbers, oldest)
        }
    return [
        [ClaimedTask(task[0], task[1], task[2], task[3], inputs[task[0]]) for task in batch if task[0] in inputs]
        for batch in batches
    ]


async def _stretches(
    locked: LockedPipeline, step: StepSpec, most: int, offered: list[tuple[int, int, int]], wanted: int
) -> list[list[Row]]:
    """For each offered task: itself and those that may follow it, or nothing if the offer is stale."""
    found = await locked.connection.fetch(_HEADS, locked.id, array_text(each[0] for each in offered))
    heads = {(row[0], row[6]): row for row in found}
    stretches = [[head] if (head := heads.get(each[:2])) else [] for each in offered]
    leading = {each[0]["key"]: each for each in stretches if each and each[0][7]}
    # Many keys a little each, since a failure sends back all of its key that are behind it.
    length = min(max(-(-wanted // len(offered)), _SHORTEST_STRETCH), most)
    if leading and length > 1 and locked.spec.order == "step":
        places = [each[0]["place"] for each in leading.values()]
        for row in await locked.connection.fetch(
            _FOLLOWERS, locked.id, list(leading), places, step.name, length - 1, wanted
        ):
            if row[0] in locked.running:  # Its key's first task failed in a batch that has not ended yet.
                leading.pop(row[2], None)
            elif stretch := leading.get(row[2]):
                stretch.append(row)
    return stretches
