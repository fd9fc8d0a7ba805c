"""Fails a key's last task if the handler of an earlier one ran on beside it, and so may have written over it."""

from typing import NamedTuple

from ...schemas.access import PLATFORM
from ...schemas.values.encoding import encode
from ..database import Database
from .locked_pipeline import lock_pipeline
from .task_outcomes import ATTEMPTS_PER_LEASE

_LAST_TO_PASS = f"""
    select number, step, status, passed from anabranch.tasks as task, lateral (
        select max(entry) as passed from anabranch.task_history
        where (pipeline, number, step, event) = ($1, task.number, $3, 'done')
    ) as history
    where key = $2 and pipeline = $1 and number <> $4 and changed >= $5 and passed >= $5 + {ATTEMPTS_PER_LEASE}
    order by passed desc, place desc limit 1
"""
_INPUT = """
    select value from anabranch.task_history where (pipeline, number) = ($1, $2) and entry < $3 and value is not null
    order by entry desc limit 1
"""
_FAIL = """
    update anabranch.tasks set status = 'error', step = $3, errors = 1, changed = $4 where (pipeline, number) = ($1, $2)
"""


class LateReturn(NamedTuple):
    """A cancelled handler has returned."""

    step: str
    lease: int
    number: int
    task_id: str
    key: str
    at: int


async def fail_last(database: Database, name: str, late: LateReturn) -> bool:
    """Returns False if it must be asked again, because a task that may be affected has not finished.

    A lease's number is the time of its claim, and is the entry of its tasks' outcomes.
    """
    if not await database.fetch("select from anabranch.pipelines where name = $1", name):
        return True
    async with database.transaction() as connection, lock_pipeline(connection, PLATFORM, name) as locked:
        if any(late.lease < number <= late.at and row["step"] == late.step for number, row in locked.leases.items()):
            return False
        for number, step, status, passed in await connection.fetch(
            _LAST_TO_PASS, locked.id, late.key, late.step, late.number, late.lease
        ):
            if passed > late.at or status not in ("done", "waiting", "error"):
                return True
            if status != "done":  # One that is back at the step will pass it again.
                return step == late.step
            error = (
                f"the handler of task {late.task_id!r} hung until after this one had begun, and may have written over "
                "it: check the target, and retry this task unless a later one of its key has run"
            )
            # A retry takes the latest value in the history, so the step's input goes there again.
            given, detail = await connection.fetchval(_INPUT, locked.id, number, passed), encode({"error": error})
            entry = locked.id, number, locked.numbers(), "failed", late.step, None, given, detail, None, None
            locked.history.append(entry)
            await connection.execute(_FAIL, locked.id, number, late.step, locked.now)
            locked.count(step, "done", -1)
            locked.count(late.step, "error", 1)
    return True
