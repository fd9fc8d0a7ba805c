"""When steps change places, a task in flight goes back to the first that it has not passed, so that it misses none."""

from ...schemas.pipelines.models import PipelineSpec
from .locked_pipeline import LockedPipeline
from .task_outcomes import move_waiting

_AT_STEP = """
    select status::text, array_agg(number order by number) from anabranch.tasks
    where (pipeline, step) = ($1, $2) and status in ('waiting', 'error') and number <> all($3) group by 1
"""
_MOVE_FAILED = "update anabranch.tasks set step = $3 where pipeline = $1 and number = any($2)"
_OWE = "update anabranch.batch_leases set owed = $3 where (pipeline, lease) = ($1, $2) and owed is null"
# No later task of its key may pass it at the steps that it will go back to.
_ALONE = """
    update anabranch.tasks set alone = true, shared = true where pipeline = $1 and number = any($2) and key is not null
"""


async def send_back(locked: LockedPipeline, old: PipelineSpec) -> None:
    """A running task goes back when its batch lets go of it."""
    connection, owed = locked.connection, {step: list(old.ranks)[rank:] for step, rank in old.ranks.items()}
    for number, lease in locked.leases.items():
        await connection.execute(_OWE, locked.id, number, owed.get(lease["step"]))
    await connection.execute(_ALONE, locked.id, list(locked.running))
    # All are found before any is moved, since one step's target may be another's origin.
    found = [
        (step, target, status, numbers)
        for step in old.ranks
        if step in locked.spec.ranks and (target := locked.spec.first_of(owed[step])) and target != step
        for status, numbers in await connection.fetch(_AT_STEP, locked.id, step, list(locked.running))
    ]
    for step, target, status, numbers in found:
        if status == "waiting":
            await move_waiting(locked, step, target, numbers)
        else:
            await connection.execute(_MOVE_FAILED, locked.id, numbers, target)
            locked.count(step, status, -len(numbers))
            locked.count(target, status, len(numbers))
