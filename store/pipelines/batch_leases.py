"""Workers' batches: claiming them, saving their outcomes, and taking them back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from asyncpg import UniqueViolationError

from ...schemas.access import PLATFORM
from ...schemas.pipelines.models import USUAL_BATCH, PipelineSpec, StepSpec
from ...schemas.values.encoding import SECOND, encode
from ..database import Database, Row
from ..sql import array_text, transpose
from . import pipeline_runs
from .locked_pipeline import SELECT, LockedPipeline, add_history, lock_pipeline, spec_of
from .pipelines import previous_steps
from .poison_tasks import count_death
from .task_claims import ClaimedTask, choose, with_inputs
from .task_outcomes import ATTEMPTS_PER_LEASE, BatchProgress, TaskOutcome, history_of, save
from .task_registration import admit_inbox

_GRANT = "insert into anabranch.batch_leases values ($1, $2, $3, $4, $5, $6, $7::text::bigint[])"
_UNDO = "delete from anabranch.task_history where (pipeline, number, entry) = ($1, $2, $3)"
_SAVED = """
    select pipeline, number, entry from anabranch.task_history
    join unnest($1::integer[], $2::bigint[], $3::bigint[])
        as new (pipeline, number, entry) using (pipeline, number, entry)
"""
# A locked lease is being saved, so skipping it loses nothing and rules out a deadlock.
_RENEW = """
    update anabranch.batch_leases set expires = anabranch.clock() + $3 where (pipeline, lease) in (
        select pipeline, lease from anabranch.batch_leases
        join unnest($1::integer[], $2::bigint[]) as held (pipeline, lease) using (pipeline, lease)
        for update of batch_leases skip locked
    )
    returning pipeline, lease
"""
# After a restart of PostgreSQL, workers get time to renew what they could not.
_LOST = """
    select lease from anabranch.batch_leases where pipeline = pipelines.id and (stop_by < anabranch.clock()
        or expires < anabranch.clock() and extract(epoch
        from pg_postmaster_start_time()) * 1e6 < anabranch.clock() - $1)
"""
_NEXT_DUES = """
    select (select min(due) from anabranch.ready_tasks where pipeline = pipelines.id and step = mine.step)
    from unnest($2::text[]) with ordinality as mine (step, place) order by place
"""
# The worker itself reports a batch that runs too long, and can say which task it was.
GRACE_SECONDS = 2
_LEAST_HOLD_SECONDS = 60


class Load(NamedTuple):
    """How a worker stands at one step."""

    batches: int = 0
    size: int = USUAL_BATCH
    """What suits it, if the step sets no `batch_size`."""
    after: str | None = None
    """The step before it in the worker's code, or "" for none. It claims only while the pipeline has the same."""


class Claimed(NamedTuple):
    pipeline: int
    lease: int
    step: StepSpec
    tasks: list[ClaimedTask]


class Exchanged(NamedTuple):
    pipeline: int
    granted: list[tuple[int, StepSpec, list[Row]]]
    """Leases, with their steps and their tasks."""
    lost: list[int]


def hold_seconds(step: StepSpec) -> float:
    """For so long a handler that runs on past `max_run_time` keeps its task's key."""
    return max(step.max_run_time, _LEAST_HOLD_SECONDS)


async def seconds_until_work(database: Database, name: str, steps: Mapping[str, str]) -> float | None:
    """`steps` has those that the worker has room at, each with the step before it in the worker's code."""
    query = f"select *, array({_NEXT_DUES}) as dues from ({SELECT} where name = $1) as pipelines"
    for row in await database.fetch(query, name, list(steps)):
        if row["inbox"]:
            return 0
        spec = spec_of(row["declared"], row["overrides"])
        active = previous_steps(spec.ranks).items()
        dues = [due for step, due in zip(steps.items(), row["dues"], strict=True) if due is not None and step in active]
        if dues and _works(spec, row):
            return max(min(dues) - row["now"], 0) / SECOND
    return None


async def save_and_claim(
    database: Database,
    name: str,
    robot: str,
    reports: Sequence[BatchProgress],
    busy: Mapping[str, Load],
    lease_seconds: float,
) -> Exchanged:
    """Saves outcomes and claims batches, in one transaction. `busy` has the worker's steps."""

    async def exchange(history: list[tuple[Any, ...]]) -> Exchanged:
        async with database.transaction() as connection:
            # The bulk of the writing is done before the lock is taken, and undone if a lease turns out to be lost.
            await add_history(connection, history)
            async with lock_pipeline(connection, PLATFORM, name) as locked:
                held = {lease for lease, row in locked.leases.items() if row["stop_by"] >= locked.now}
                lost = [each for each in reports if each.lease not in held]
                for each in lost:
                    added = {row[:3] for row in history_of(robot, each)} & {row[:3] for row in history}
                    await connection.executemany(_UNDO, added)
                await save(locked, [each for each in reports if each.lease in held])
                if locked.row["inbox"]:
                    await admit_inbox(locked)
                await locked.flush()
                granted = await _grant(locked, robot, busy, lease_seconds) if _works(locked.spec, locked.row) else []
                if locked.row["running"] and not granted:
                    await pipeline_runs.end_if_idle(locked)
        return Exchanged(locked.id, granted, [each.lease for each in lost])

    entries = [row for report in reports for row in history_of(robot, report)]
    try:
        return await exchange(entries)
    except UniqueViolationError:  # Some were saved before, by a commit whose answer was lost.
        saved = set(map(tuple, await database.search(_SAVED, *transpose(row[:3] for row in entries))))
        return await exchange([row for row in entries if row[:3] not in saved])


async def _grant(
    locked: LockedPipeline, robot: str, busy: Mapping[str, Load], lease_seconds: float
) -> list[tuple[int, StepSpec, list[Row]]]:
    granted, room = list[tuple[int, StepSpec, list[Row]]](), locked.spec.fetch_size
    previous = previous_steps(locked.spec.ranks)
    # The last step first, so that a small fetch size finishes tasks before it begins others.
    for step in reversed(locked.spec.steps):
        load = busy.get(step.name, Load(step.threads))
        free = step.threads - load.batches if load.after in (None, previous[step.name]) else 0
        if room and free > 0 and "waiting" in locked.tallies.get(step.name, ()):
            for tasks in await choose(locked, step, step.batch_size or load.size, free, room):
                granted.append((locked.numbers(ATTEMPTS_PER_LEASE), step, tasks))
                room -= len(tasks)
    rows: list[tuple[Any, ...]] = []
    for lease, step, tasks in granted:
        # A worker that is cut off, or whose loop is blocked, cannot ask for the hold when it is needed.
        hold = hold_seconds(step) if any(task["key"] is not None for task in tasks) else 0
        seconds = step.max_run_time + hold + GRACE_SECONDS
        ends = locked.now + int(lease_seconds * SECOND), locked.now + int(seconds * SECOND)
        rows.append((locked.id, lease, step.name, robot, *ends, array_text(task[0] for task in tasks)))
    if rows:
        await locked.connection.executemany(_GRANT, rows)
    return granted


async def read_batches(database: Database, exchanged: Exchanged) -> list[Claimed]:
    pipeline, granted, _ = exchanged
    batches = await with_inputs(database, pipeline, [tasks for _, _, tasks in granted]) if granted else []
    return [
        Claimed(pipeline, lease, step, tasks) for (lease, step, _), tasks in zip(granted, batches, strict=True) if tasks
    ]


async def renew(database: Database, held: Sequence[tuple[int, int]], lease_seconds: float) -> set[tuple[int, int]]:
    return {(row[0], row[1]) for row in await database.fetch(_RENEW, *transpose(held), int(lease_seconds * SECOND))}


async def reclaim_and_admit(database: Database, lease_seconds: float) -> bool:
    """Takes lost batches back, admits inboxes and ends runs. Returns whether more is waiting."""
    more, query = False, f"select name, array({_LOST}) as lost, inbox, running from ({SELECT}) as pipelines"
    for name, lost, inbox, running in await database.fetch(query, int(lease_seconds * SECOND)):
        if lost or inbox or running:
            async with database.transaction() as connection, lock_pipeline(connection, PLATFORM, name) as locked:
                leases = [locked.leases[lease] for lease in lost if lease in locked.leases]
                leases = [each for each in leases if min(each["expires"], each["stop_by"]) < locked.now]
                await save(locked, [await _take_back(locked, lease) for lease in leases])
                more |= await admit_inbox(locked)
                await locked.flush()
                if locked.row["running"]:
                    await pipeline_runs.end_if_idle(locked)
    return more


async def _take_back(locked: LockedPipeline, lease: Row) -> BatchProgress:
    overran, ended = lease["stop_by"] < locked.now, list[TaskOutcome]()
    if lease["expires"] < locked.now and (task := await count_death(locked, lease)):
        detail = encode({"error": f"its worker died {task['deaths']} times while it ran"})
        ended.append(TaskOutcome(task["number"], task["errors"] + 1, "refused", 0, None, detail))
    why = "its batch ran too long" if overran else "its worker was lost"
    if lease["tree"]:
        await pipeline_runs.abort_tree(locked.connection, lease["tree"], why)
    for number in () if ended else lease["numbers"]:
        locked.note(number, "taken back", lease["step"], lease["robot"], why)
    report = BatchProgress(locked.id, lease["lease"], lease["step"], ended, True, None)
    # Not under the lease's own number, which a worker that was only frozen may still write under.
    locked.history += history_of(lease["robot"], report._replace(lease=locked.numbers()))
    return report


def _works(spec: PipelineSpec, row: Row) -> bool:
    return bool(row["running"]) or (spec.enabled and not spec.manual)
