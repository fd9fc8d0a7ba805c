"""Which steps a task has passed, by its history."""

from ..database import Row
from .locked_pipeline import LockedPipeline

# Each time that `task` of pipeline $1 has passed the step `target`.
PASSES = """
    select from anabranch.task_history as passed
    where (pipeline, number, step, event) = ($1, task.number, target, 'done')
"""
# A retry or a late write, which is a failure without an attempt, has sent the task back over that pass. One at a step
# that the task has been at since then has not.
UNDONE = """
    exists (
        select from anabranch.task_history as back
        where (pipeline, number) = ($1, task.number) and entry > passed.entry
            and event in ('retried', 'failed') and attempt is null and not exists (
                select from anabranch.task_history where (pipeline, number, step) = ($1, task.number, back.step)
                    and entry > passed.entry and entry < back.entry
            )
    )
"""
_NOT_PASSED = f"""
    select number, array(
        select target from unnest($3::text[]) as target where not exists ({PASSES} and not {UNDONE})
    ) from unnest($2::bigint[]) as task (number)
"""


async def not_passed(locked: LockedPipeline, lease: Row, steps: list[str]) -> dict[int, list[str]]:
    """For each task of the batch, those of the steps that it has yet to pass."""
    return {row[0]: row[1] for row in await locked.connection.fetch(_NOT_PASSED, locked.id, lease["numbers"], steps)}
