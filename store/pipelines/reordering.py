"""When steps change places, a task in flight goes back to the first that it has not passed, so that it misses none."""

from ...schemas.pipelines.models import PipelineSpec
from .locked_pipeline import LockedPipeline
from .task_outcomes import move_waiting

# A retry or a late write may have sent a task back over steps that it had passed, so then its position counts.
# If its step was gone, it has no position.
_BY_TARGET = """
    select target, status, array_agg(number order by number) from anabranch.tasks as task, lateral (
        select target from unnest($4::text[]) with ordinality as earlier (target, rank) where not exists (
            select from anabranch.task_history as passed
            where (pipeline, number, step, event) = ($1, task.number, target, 'done') and not ($5 and exists (
                select from anabranch.task_history
                where (pipeline, number) = ($1, task.number) and event in ('retried', 'failed') and entry > passed.entry
            ))
        ) order by rank limit 1
    ) as missed
    where (pipeline, step) = ($1, $2) and status in ('waiting', 'error', 'skipped') and number <> all($3) group by 1, 2
"""
_MOVE_ENDED = "update anabranch.tasks set step = $3 where pipeline = $1 and number = any($2)"
_OWE = "update anabranch.batch_leases set owed = $3, passed = $4 where (pipeline, lease) = ($1, $2)"
# No later task of its key may pass it at the steps that it will go back to.
_ALONE = """
    update anabranch.tasks set alone = true, shared = true where pipeline = $1 and number = any($2) and key is not null
"""


async def mark_running(locked: LockedPipeline, old: PipelineSpec) -> None:
    """A running task goes back when its batch lets go of it."""
    for number, lease in locked.leases.items():
        owed, passed = lease["owed"], lease["passed"]
        if owed is None:
            owed, passed = [lease["step"]], list(old.ranks)[: old.ranks.get(lease["step"], 0)]
        if position := old.first_of(owed):
            owed = [*owed, *(step for step in _from(old, position) if step not in (*owed, *passed))]
        await locked.connection.execute(_OWE, locked.id, number, owed, passed)
    await locked.connection.execute(_ALONE, locked.id, list(locked.running))


async def send_back(locked: LockedPipeline, old: PipelineSpec) -> None:
    """A step that was gone for a while may come back in another place too."""
    connection, steps = locked.connection, list(locked.spec.ranks)
    # All are found before any is moved, since one step's target may be another's origin.
    found = [
        (step, *row)
        for rank, step in enumerate(steps)
        if step in locked.tallies and (earlier := [each for each in steps[:rank] if each in _from(old, step)])
        for row in await connection.fetch(_BY_TARGET, locked.id, step, list(locked.running), earlier, step in old.ranks)
    ]
    for step, target, status, numbers in found:
        if status == "waiting":
            await move_waiting(locked, step, target, numbers)
        else:
            await connection.execute(_MOVE_ENDED, locked.id, numbers, target)
            locked.count(step, status, -len(numbers))
            locked.count(target, status, len(numbers))


def _from(spec: PipelineSpec, step: str) -> list[str]:
    """The steps that a task at this one may not have passed."""
    return list(spec.ranks)[spec.ranks.get(step, 0) :]
