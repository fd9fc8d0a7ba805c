"""When steps change places, a task in flight goes back to the first that it has not passed, so that it misses none."""

from ...schemas.pipelines.models import PipelineSpec
from .locked_pipeline import LockedPipeline
from .passed_steps import PASSES, UNDONE, not_passed
from .task_outcomes import move_waiting

# If its step was gone, a task has no position, and so any of its passes counts.
_BY_TARGET = f"""
    select target, status, array_agg(number order by number) from anabranch.tasks as task, lateral (
        select target from unnest($4::text[]) with ordinality as earlier (target, rank) where not exists (
            {PASSES} and not ($5 and {UNDONE})
        ) order by rank limit 1
    ) as missed
    where (pipeline, step) = ($1, $2) and status in ('waiting', 'error', 'skipped') and number <> all($3) group by 1, 2
"""
_MOVE_ENDED = "update anabranch.tasks set step = $3 where pipeline = $1 and number = any($2)"
_OWE = "update anabranch.batch_leases set owed = $3 where (pipeline, lease) = ($1, $2)"
# No later task of its key may pass it at the steps that it will go back to.
_ALONE = """
    update anabranch.tasks set alone = true, shared = true where pipeline = $1 and number = any($2) and key is not null
"""


async def mark_running(locked: LockedPipeline, old: PipelineSpec) -> None:
    """A running task goes back when its batch lets go of it."""
    for number, lease in locked.leases.items():
        owed = lease["owed"] or [lease["step"]]
        if position := old.first_of(owed):
            by_task = await not_passed(locked, lease, _from(old, position))
            owed = sorted(set(owed).union(*by_task.values()))
        await locked.connection.execute(_OWE, locked.id, number, owed)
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
