"""Workers' batches: claiming them, saving their outcomes, and taking them back."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

from ..schemas.access import PLATFORM
from ..schemas.pipelines import PipelineSpec, StepSpec
from ..schemas.retrying import backoff
from ..schemas.values import SECOND
from . import pipeline_runs
from .database import Database, Row
from .nodes import transpose
from .task_intake import admit_inbox
from .task_lines import BY_NUMBER, SELECT, Lines, locked, spec_of

_READY = """
    select due, ticket, numbers from (
        select *, sum(cardinality(numbers)) over (order by due, ticket) - cardinality(numbers) as before from (
            select * from anabranch.ready_tasks where (pipeline, step) = ($1, $2) and due <= $3 order by due, ticket
            limit $4
        ) as oldest
    ) as counted where before < $4
"""
# Each offered task, and those of its key that stand right behind it at this step. The limit ends the walk.
_TASKS = """
    select offered.index, task.number, task.id, task.key, task.errors, (
        select value from anabranch.task_history as given
        where (given.pipeline, given.number, given.entry) = ($1, task.number, task.input)
    ) as params
    from unnest($2::bigint[], $3::bigint[]) with ordinality as offered (number, ticket, index)
    cross join lateral (
        select * from anabranch.tasks where (pipeline, number) = ($1, offered.number)
            and ticket = offered.ticket offset 0
    ) as head
    cross join lateral (
        select head.number, head.id, head.key, head.errors, head.input
        union all
        select number, id, key, errors, input from (
            select *, bool_and(step = head.step and status = 'waiting' and not alone) over (order by place) as unbroken
            from anabranch.tasks where (pipeline, key, open) = ($1, head.key, true) and place > head.place
            order by place limit $4
        ) as behind where head.shared and not head.alone and $4 > 0 and unbroken
    ) as task
    limit $5
"""
_CONSUME = "delete from anabranch.ready_tasks where (pipeline, step) = ($1, $2) and (due, ticket) <= ($3, $4)"
_LEAVE = "insert into anabranch.ready_tasks values ($1, $2, $3, $4, $5)"
_GRANT = "insert into anabranch.batch_leases values ($1, $2, $3, $4, $5, $6, $7)"
_MOVE = f"""
    update anabranch.tasks as task
    set step = new.step, status = new.status, open = new.open, changed = $2,
        errors = coalesce(new.errors, task.errors), input = coalesce(new.input, task.input),
        ticket = case when new.keeps_turn or not task.shared then new.ticket end
    from unnest(
        $3::bigint[], $4::text[], $5::text[], $6::boolean[], $7::integer[], $8::bigint[], $9::bigint[], $10::boolean[]
    ) as new (number, step, status, open, errors, input, ticket, keeps_turn)
    {BY_NUMBER}
    returning task.number, task.ticket, case when task.shared then task.key end, task.place
"""
# A locked lease is being saved, so skipping it loses nothing and rules out a deadlock.
_RENEW = """
    update anabranch.batch_leases set expires = anabranch.clock() + $3 where (pipeline, lease) in (
        select pipeline, lease from anabranch.batch_leases
        join unnest($1::integer[], $2::bigint[]) as held (pipeline, lease) using (pipeline, lease)
        for update of batch_leases skip locked
    )
"""
# After a restart of PostgreSQL, workers get time to renew what they could not.
_LOST = """
    select lease from anabranch.batch_leases where pipeline = pipelines.id and (stop_by < anabranch.clock()
        or expires < anabranch.clock() and extract(epoch
        from pg_postmaster_start_time()) * 1e6 < anabranch.clock() - $1)
"""
_NEXT_DUE = """
    select min((select min(due) from anabranch.ready_tasks where pipeline = pipelines.id and step = mine.step))
    from unnest($2::text[]) as mine (step)
"""
# The worker itself reports a batch that runs too long, and can say which task it was.
_GRACE = 2 * SECOND
_SHORTEST_STRETCH = 8


class Ended(NamedTuple):
    """One attempt at one task."""

    number: int
    attempt: int
    status: Literal["done", "skipped", "failed", "refused"]
    """`refused` is a failure that another attempt would not help."""
    took: int
    value: bytes | None
    detail: bytes | None


class Progress(NamedTuple):
    lease: int
    ended: list[Ended]
    over: bool
    """The batch has ended, and its other tasks go back."""
    following: str | None
    """The next step as the worker knows it, in case its own is gone."""


class Claimed(NamedTuple):
    pipeline: int
    lease: int
    step: StepSpec
    tasks: list[Row]


class Exchanged(NamedTuple):
    batches: list[Claimed]
    lost: list[int]


async def seconds_until_work(database: Database, name: str, steps: Sequence[str]) -> float | None:
    for row in await database.fetch(
        f"select *, ({_NEXT_DUE}) as due from ({SELECT} where name = $1) as pipelines", name, steps
    ):
        if row["inbox"]:
            return 0
        if row["due"] is not None and _works(spec_of(row["declared"], row["overrides"]), row):
            return max(row["due"] - row["now"], 0) / SECOND
    return None


async def exchange(
    database: Database,
    name: str,
    robot: str,
    reports: Sequence[Progress],
    busy: Mapping[str, int],
    lease_seconds: float,
) -> Exchanged:
    """Saves outcomes and claims batches, in one transaction. `busy` counts the worker's batches by step."""
    async with database.transaction() as connection, locked(connection, PLATFORM, name) as lines:
        held = {
            each.lease
            for each in reports
            if each.lease in lines.leases and lines.leases[each.lease]["stop_by"] >= lines.now
        }
        await _save(lines, [each for each in reports if each.lease in held])
        if lines.row["inbox"]:
            await admit_inbox(lines)
        await lines.flush()
        batches, room = list[Claimed](), lines.spec.fetch_size if _works(lines.spec, lines.row) else 0
        # The last step first, so that a small fetch size finishes tasks before it begins others.
        for step in reversed(lines.spec.steps):
            if (
                room
                and step.name in busy
                and step.threads > busy[step.name]
                and "waiting" in lines.tallies.get(step.name, ())
            ):
                for tasks in await _claim(lines, step, step.threads - busy[step.name], room):
                    batches.append(Claimed(lines.id, lines.numbers(), step, tasks))
                    room -= len(tasks)
        if batches:
            expires = lines.now + int(lease_seconds * SECOND)
            rows = [
                (
                    lines.id,
                    lease,
                    step.name,
                    robot,
                    expires,
                    lines.now + int(step.max_run_time * SECOND) + _GRACE,
                    [task[1] for task in tasks],
                )
                for _, lease, step, tasks in batches
            ]
            await connection.executemany(_GRANT, rows)
        elif lines.row["running"]:
            await pipeline_runs.end_if_idle(lines)
    return Exchanged(batches, [each.lease for each in reports if each.lease not in held])


async def renew(database: Database, held: Sequence[tuple[int, int]], lease_seconds: float) -> None:
    await database.fetch(_RENEW, *transpose(held), int(lease_seconds * SECOND))


async def keep_up(database: Database, lease_seconds: float) -> bool:
    """Takes lost batches back, admits inboxes and ends runs. Returns whether more is waiting."""
    more, query = False, f"select name, array({_LOST}) as lost, inbox, running from ({SELECT}) as pipelines"
    for name, lost, inbox, running in await database.fetch(query, int(lease_seconds * SECOND)):
        if lost or inbox or running:
            async with database.transaction() as connection, locked(connection, PLATFORM, name) as lines:
                leases = [lines.leases[lease] for lease in lost if lease in lines.leases]
                leases = [each for each in leases if min(each["expires"], each["stop_by"]) < lines.now]
                for lease in leases:
                    why = "its batch ran too long" if lease["stop_by"] < lines.now else "its worker was lost"
                    for number in lease["numbers"]:
                        lines.note(number, "taken back", lease["step"], lease["robot"], why)
                await _save(lines, [Progress(lease["lease"], [], True, None) for lease in leases])
                more |= await admit_inbox(lines)
                await lines.flush()
                if lines.row["running"]:
                    await pipeline_runs.end_if_idle(lines)
    return more


def _works(spec: PipelineSpec, row: Row) -> bool:
    return bool(row["running"]) or (spec.enabled and not spec.manual)


async def _claim(lines: Lines, step: StepSpec, threads: int, room: int) -> list[list[Row]]:
    connection, wanted = lines.connection, min(threads * step.batch_size, room)
    ready = await connection.fetch(_READY, lines.id, step.name, lines.now, wanted)
    offered = [(number, ticket, due) for due, ticket, numbers in ready for number in numbers]
    if not offered:
        return []
    # Many keys a little each, since a failure sends back all of its key that are behind it.
    stretch = min(max(-(-wanted // len(offered)), _SHORTEST_STRETCH), step.batch_size)
    followers = stretch - 1 if lines.spec.order == "step" else 0
    rows = await connection.fetch(_TASKS, lines.id, *transpose(offered[:wanted])[:2], followers, wanted)
    # A key stays in one batch, and the keys are spread over the threads.
    batches: list[list[Row]] = [[]]
    size, used = -(-len(rows) // threads), rows[-1][0] if len(rows) == wanted else wanted
    for index, line in groupby(rows, lambda row: row[0]):
        tasks = list(line)
        if len(batches[-1]) >= size or (len(batches[-1]) + len(tasks) > step.batch_size and len(batches) < threads):
            if len(batches) == threads:
                used = index - 1
                break
            batches.append([])
        batches[-1] += tasks[: step.batch_size - len(batches[-1])]
    await connection.execute(_CONSUME, lines.id, step.name, *ready[-1][:2])
    if left := [
        (due, ticket, [each[0] for each in group])
        for (ticket, due), group in groupby(offered[used:], lambda each: each[1:])
    ]:
        await connection.executemany(_LEAVE, [(lines.id, step.name, *each) for each in left])
    return batches if rows else []


async def _save(lines: Lines, reports: Sequence[Progress]) -> None:
    moves: list[tuple[Any, ...]] = []
    places: dict[int, tuple[int, str, int]] = {}
    """For each task: its lease, and the step and time that it is offered for."""
    for report in reports:
        lease = lines.leases[report.lease]
        left = dict.fromkeys(lease["numbers"])
        for move, due in _moves(lines, lease, report, left):
            moves.append(move)
            places[move[0]] = report.lease, move[1], due
        if left and not report.over:
            query = "update anabranch.batch_leases set numbers = $3 where (pipeline, lease) = ($1, $2)"
            await lines.connection.execute(query, lines.id, report.lease, list(left))
        else:
            del lines.leases[report.lease]
    if ended := [report.lease for report in reports if report.lease not in lines.leases]:
        await lines.connection.execute(
            "delete from anabranch.batch_leases where pipeline = $1 and lease = any($2)", lines.id, ended
        )
    if not moves:
        return
    lines.running.difference_update(places)
    # Within a stretch of one key, only the first, and what follows the last that moved, can have become free.
    firsts, lasts, moved = (
        dict[tuple[int, str], int](),
        dict[tuple[int, str], int](),
        {each.number for report in reports for each in report.ended},
    )
    for number, ticket, key, place in await lines.connection.fetch(_MOVE, lines.id, lines.now, *transpose(moves)):
        lease, step, due = places[number]
        if ticket is not None:
            lines.offer(number, step, ticket, due)
        if key is not None:
            firsts[lease, key] = min(firsts.get((lease, key), place), place)
            if number in moved:
                lasts[lease, key] = max(lasts.get((lease, key), 0), place + 1)
    lines.anchors.update((key, place) for ends in (firsts, lasts) for (_, key), place in ends.items())


def _moves(lines: Lines, lease: Row, report: Progress, left: dict[int, None]) -> list[tuple[tuple[Any, ...], int]]:
    """The rows of _MOVE for a report, each with the time that its task is due. It takes them out of `left`."""
    spec, step, entry = lines.spec, lease["step"], lines.numbers()
    rank, following = spec.ranks.get(step), report.following
    limits = StepSpec(name=step) if rank is None else spec.steps[rank]
    if rank is not None:
        following = spec.steps[rank + 1].name if rank + 1 < len(spec.steps) else None
    moves, counts, dues = list[tuple[tuple[Any, ...], int]](), Counter[tuple[str, str]](), dict[int, int]()
    for number, attempt, status, took, value, detail in report.ended:
        if left.pop(number, True):  # It was saved before, by a commit whose answer was lost.
            continue
        event, due = status if status in ("done", "skipped") else "failed", 0
        if status == "done" and following:
            move = number, following, "waiting", True, 0, entry, lines.ticket(following), False
        elif event != "failed":
            move = number, step, status, False, None, None, None, False
        elif status == "failed" and attempt < limits.max_errors:
            due = dues.setdefault(attempt, lines.now + int(backoff(limits.backoff, attempt) * SECOND))
            move = number, step, "waiting", True, attempt, None, lines.ticket(step, due), True
        else:
            move = number, step, "error", spec.on_error == "block", attempt, None, None, False
        moves.append((move, due))
        counts[move[1], move[2]] += 1
        lines.history.append((lines.id, number, entry, event, step, lease["robot"], value, detail, attempt, took))
    for place, amount in counts.items():
        lines.count(step, "waiting", -amount)
        lines.count(*place, amount)
    if report.over:
        moves += [((number, step, "waiting", True, None, None, lines.ticket(step), False), 0) for number in left]
    return moves
