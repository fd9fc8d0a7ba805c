"""Saving what became of a batch's tasks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ...schemas.pipelines.models import StepSpec
from ...schemas.values.encoding import SECOND
from ..sql import array_text
from .locked_pipeline import BY_NUMBER, IN_LINE, LockedPipeline
from .passed_steps import not_passed

ATTEMPTS_PER_LEASE = 8
"""At one task. A lease is given so many numbers, since each attempt needs an entry in the history."""

_EVENTS = {"refused": "failed", "retried": "failed"}
"""The outcomes that the history knows by another name."""

# It returns the tasks that got the ticket, and the ends of each stretch of a key that has others in line.
_MOVE = """
    with moved as (
        update anabranch.tasks
        set changed = $3, step = $4, status = $5, open = $6, errors = coalesce($7, errors), input = coalesce($8, input),
            deaths = case when $6 and $7::integer is null then deaths else 0 end,
            ticket = case when $9 or not shared then $10::bigint end
        where pipeline = $1 and number = any($2::text::bigint[])
        returning number, ticket, shared, alone, key, place
    )
    select null as key, null as first, null as last, null as alone, array_agg(number order by number) from moved
    where ticket is not null
    union all
    select key, min(place), max(place), bool_or(alone), null from moved where shared group by key
"""
_EXTEND = """
    update anabranch.batch_leases set stop_by = $3, tree = case when not $4 then tree end
    where (pipeline, lease) = ($1, $2)
"""
_COUNT_ERRORS = f"""
    update anabranch.tasks as task set errors = new.errors, deaths = 0, changed = $4
    from unnest($2::text::bigint[], $3::text::integer[]) as new (number, errors) {BY_NUMBER}
"""
_WAIT_IN_LINE = f"""
    update anabranch.tasks as task set ticket = null where pipeline = $1 and number = any($2) and alone and exists (
        select from anabranch.tasks where key = task.key and {IN_LINE} and place < task.place
    )
"""


class TaskOutcome(NamedTuple):
    """One attempt at one task."""

    number: int
    attempt: int
    status: Literal["done", "skipped", "failed", "refused", "retried"]
    """`refused` is a failure that another attempt would not help. After `retried`, the task stays in its batch."""
    took: int
    value: bytes | None
    detail: bytes | None
    retries: int = 0
    """The attempts at the task that this lease had before."""


class Kept(NamedTuple):
    """A batch has run out of time, but a handler runs on. These tasks stay in the lease, and the others go back."""

    numbers: list[int]
    seconds: float
    has_published: bool = False
    """Its tree is whole, and must not be aborted if the lease is lost."""


class BatchProgress(NamedTuple):
    pipeline: int
    lease: int
    step: str
    ended: list[TaskOutcome]
    over: bool
    """The batch has ended, and its other tasks go back."""
    following: str | None
    """The next step as the worker knows it, in case its own is gone."""
    kept: Kept | None = None


class _TaskMove(NamedTuple):
    """What becomes of some tasks. None leaves a column as it is."""

    step: str
    status: str = "waiting"
    open: bool = True
    errors: int | None = None
    input: int | None = None
    due: int = 0


def history_of(robot: str, report: BatchProgress) -> list[tuple[Any, ...]]:
    """A lease's numbers lie between its tasks' earlier entries and their later ones, so they serve as entries."""
    pipeline, lease, step = report[:3]
    return [
        (pipeline, number, lease + retries, _EVENTS.get(status, status), step, robot, value, detail, attempt, took)
        for number, attempt, status, took, value, detail, retries in report.ended
    ]


async def save(locked: LockedPipeline, reports: Sequence[BatchProgress]) -> None:
    if not reports:
        return
    moves: defaultdict[tuple[str, _TaskMove], list[int]] = defaultdict(list)
    entry, errors = min(report.lease for report in reports), dict[int, int]()
    for report in reports:
        lease = locked.leases[report.lease]
        left = dict.fromkeys(lease["numbers"])
        step, back = lease["step"], list[int]()
        owed = await not_passed(locked, lease, lease["owed"]) if lease["owed"] else {}
        errors |= _sort_outcomes(locked, step, owed, report, left, entry, moves)
        if report.kept and not report.over:
            stay = [number for number in report.kept.numbers if number in left]
            back += [number for number in left if number not in stay]
            left, until = dict.fromkeys(stay), locked.now + int(report.kept.seconds * SECOND)
            await locked.connection.execute(_EXTEND, locked.id, report.lease, until, report.kept.has_published)
        if left and not report.over:
            query = "update anabranch.batch_leases set numbers = $3 where (pipeline, lease) = ($1, $2)"
            await locked.connection.execute(query, locked.id, report.lease, list(left))
        else:
            back += left
            del locked.leases[report.lease]
        for number in back:
            moves[step, _TaskMove(_resume_at(locked, step, owed.get(number, ())))].append(number)
    if ended := [report.lease for report in reports if report.lease not in locked.leases]:
        query = "delete from anabranch.batch_leases where pipeline = $1 and lease = any($2)"
        await locked.connection.execute(query, locked.id, ended)
    if errors:
        columns = array_text(errors), array_text(errors.values())
        await locked.connection.execute(_COUNT_ERRORS, locked.id, *columns, locked.now)
    for (step, move), numbers in moves.items():
        if numbers:
            await _move(locked, step, move, numbers)


async def move_waiting(locked: LockedPipeline, step: str, target: str, numbers: list[int]) -> None:
    await _move(locked, step, _TaskMove(target, errors=0), numbers)


def _resume_at(locked: LockedPipeline, step: str, owed: Sequence[str]) -> str:
    """Where a task goes on that has not passed its batch's step."""
    return (step in locked.spec.ranks and locked.spec.first_of([step, *owed])) or step


async def _move(locked: LockedPipeline, step: str, move: _TaskMove, numbers: list[int]) -> None:
    locked.running.difference_update(numbers)
    locked.count(step, "waiting", -len(numbers))
    locked.count(move.step, move.status, len(numbers))
    waits, ticket = move.status == "waiting", locked.numbers()
    arguments = locked.id, array_text(numbers), locked.now, *move[:5], bool(move.due), ticket if waits else None
    any_alone = False
    for key, first, last, alone, offered in await locked.connection.fetch(_MOVE, *arguments):
        if offered:
            locked.offer(offered, move.step, ticket, move.due)
        # Of a stretch of one key, only the first and the one behind the last can have become free.
        if key is not None and waits and not move.due:
            locked.keys_to_recheck.add((key, first))
        if key is not None and (move.step != step or not move.open):
            locked.keys_to_recheck.add((key, last + 1))
        if key is not None and alone:  # If it ran while the steps changed, its key's first task has waited for it.
            locked.keys_to_recheck.add((key, 0))
            any_alone = True
    if any_alone and move.due:
        await locked.connection.execute(_WAIT_IN_LINE, locked.id, numbers)


def _sort_outcomes(
    locked: LockedPipeline,
    step: str,
    owed: dict[int, list[str]],
    report: BatchProgress,
    left: dict[int, None],
    entry: int,
    moves: defaultdict[tuple[str, _TaskMove], list[int]],
) -> dict[int, int]:
    """Takes each task that has ended out of `left`, and puts it under its move. Returns the errors of those retried."""
    spec, errors = locked.spec, dict[int, int]()
    rank, following = spec.ranks.get(step), report.following
    limits = StepSpec(name=step) if rank is None else spec.steps[rank]
    if rank is not None:
        following = spec.steps[rank + 1].name if rank + 1 < len(spec.steps) else None

    def passing(missed: Sequence[str]) -> list[int]:
        """The tasks that go where one goes that passes the step, and has yet to pass those."""
        target = following
        if following is None or following in spec.ranks:
            target = spec.first_of([following, *(each for each in missed if each != step)])
        return moves[step, _TaskMove(target, errors=0, input=entry) if target else _TaskMove(step, "done", False)]

    done = passing(())
    for number, attempt, status, _, _, _, _ in report.ended:
        if number not in left:  # It was saved before, by a commit whose answer was lost.
            continue
        if status == "retried":
            errors[number] = attempt
            continue
        del left[number]
        if status == "done":
            (passing(owed[number]) if owed else done).append(number)
            continue
        again = _resume_at(locked, step, owed.get(number, ()))
        if status == "skipped":
            moves[step, _TaskMove(again, status, False)].append(number)
        elif status == "failed" and attempt < limits.max_errors:
            moves[step, _TaskMove(again, errors=attempt, due=locked.due(limits.backoff, attempt))].append(number)
        else:
            moves[step, _TaskMove(again, "error", spec.on_error == "block", attempt)].append(number)
    return errors
