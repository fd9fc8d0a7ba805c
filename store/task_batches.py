"""Workers' batches: claiming them, saving their outcomes, and taking them back."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from ..schemas.access import PLATFORM
from ..schemas.pipelines import PipelineSpec, StepSpec
from ..schemas.values import SECOND, encode
from . import pipeline_runs
from .database import Database, Row
from .nodes import array_text, transpose
from .task_deaths import SUSPECT_DEATHS, count_death
from .task_intake import admit_inbox
from .task_lines import OFFER, SELECT, Lines, locked, spec_of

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
        from anabranch.tasks where (pipeline, key, open) = ($1, head.line, true) and place > head.after
        order by place limit $5
    ) as behind where unbroken limit $6
"""
_INPUTS = """
    select number, value from anabranch.task_history
    where pipeline = $1 and number = any($2::text::bigint[]) and entry >= $3 and value is not null
    order by number, entry
"""
_CONSUME = "delete from anabranch.ready_tasks where (pipeline, step) = ($1, $2) and (due, ticket) <= ($3, $4)"
_GRANT = "insert into anabranch.batch_leases values ($1, $2, $3, $4, $5, $6, $7::text::bigint[])"
# It returns the tasks that got the ticket, and the ends of each stretch of a key that has others in line.
_MOVE = """
    with moved as (
        update anabranch.tasks
        set changed = $3, step = $4, status = $5, open = $6, errors = coalesce($7, errors), input = coalesce($8, input),
            deaths = case when $6 and $7::integer is null then deaths else 0 end,
            ticket = case when $9 or not shared then $10::bigint end
        where pipeline = $1 and number = any($2::text::bigint[]) returning number, ticket, shared, key, place
    )
    select null as key, null as first, null as last, array_agg(number) from moved where ticket is not null
    union all
    select key, min(place), max(place), null from moved where shared group by key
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


class Given(NamedTuple):
    """A task as its handler is given it."""

    number: int
    id: str
    key: str | None
    errors: int
    params: bytes


class _Move(NamedTuple):
    """What becomes of some tasks. None leaves a column as it is."""

    step: str
    status: str = "waiting"
    open: bool = True
    errors: int | None = None
    input: int | None = None
    due: int = 0


class Claimed(NamedTuple):
    pipeline: int
    lease: int
    step: StepSpec
    tasks: list[Given]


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
                    array_text(task.number for task in tasks),
                )
                for _, lease, step, tasks in batches
            ]
            await connection.executemany(_GRANT, rows)
        elif lines.row["running"]:
            await pipeline_runs.end_if_idle(lines)
    return Exchanged(batches, [each.lease for each in reports if each.lease not in held])


async def renew(database: Database, held: Sequence[tuple[int, int]], lease_seconds: float) -> set[tuple[int, int]]:
    return {(row[0], row[1]) for row in await database.fetch(_RENEW, *transpose(held), int(lease_seconds * SECOND))}


async def keep_up(database: Database, lease_seconds: float) -> bool:
    """Takes lost batches back, admits inboxes and ends runs. Returns whether more is waiting."""
    more, query = False, f"select name, array({_LOST}) as lost, inbox, running from ({SELECT}) as pipelines"
    for name, lost, inbox, running in await database.fetch(query, int(lease_seconds * SECOND)):
        if lost or inbox or running:
            async with database.transaction() as connection, locked(connection, PLATFORM, name) as lines:
                leases = [lines.leases[lease] for lease in lost if lease in lines.leases]
                leases = [each for each in leases if min(each["expires"], each["stop_by"]) < lines.now]
                await _save(lines, [await _take_back(lines, lease) for lease in leases])
                more |= await admit_inbox(lines)
                await lines.flush()
                if lines.row["running"]:
                    await pipeline_runs.end_if_idle(lines)
    return more


async def _take_back(lines: Lines, lease: Row) -> Progress:
    overran, ended = lease["stop_by"] < lines.now, list[Ended]()
    if lease["expires"] < lines.now and (task := await count_death(lines, lease)):
        detail = encode({"error": f"its worker died {task['deaths']} times while it ran"})
        ended.append(Ended(task["number"], task["errors"] + 1, "refused", 0, None, detail))
    why = "its batch ran too long" if overran else "its worker was lost"
    for number in () if ended else lease["numbers"]:
        lines.note(number, "taken back", lease["step"], lease["robot"], why)
    return Progress(lease["lease"], ended, True, None)


def _works(spec: PipelineSpec, row: Row) -> bool:
    return bool(row["running"]) or (spec.enabled and not spec.manual)


async def _claim(lines: Lines, step: StepSpec, threads: int, room: int) -> list[list[Given]]:
    connection, wanted = lines.connection, min(threads * step.batch_size, room)
    ready = await connection.fetch(_READY, lines.id, step.name, lines.now, wanted)
    offered = [(number, ticket, due) for due, ticket, numbers in ready for number in numbers]
    if not offered:
        return []
    stretches = await _stretches(lines, step, offered[:wanted], wanted)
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
        if tasks and (full or (len(batches[-1]) + len(tasks) > step.batch_size and len(batches) < threads)):
            batches.append([])
        batches[-1] += (tasks := tasks[: min(step.batch_size - len(batches[-1]), room)])
        room -= len(tasks)
    await connection.execute(_CONSUME, lines.id, step.name, *ready[-1][:2])
    left = groupby(offered[used:], lambda each: each[1:])
    if rows := [
        (lines.id, step.name, due, ticket, array_text(each[0] for each in group)) for (ticket, due), group in left
    ]:
        await connection.executemany(OFFER, rows)
    if not (chosen := [task for batch in batches for task in batch]):
        return []
    numbers, oldest = array_text(task[0] for task in chosen), min(task[4] for task in chosen)
    # A task's input is the latest value in its history.
    inputs: dict[int, bytes] = {row[0]: row[1] for row in await connection.fetch(_INPUTS, lines.id, numbers, oldest)}
    return [[Given(task[0], task[1], task[2], task[3], inputs[task[0]]) for task in batch] for batch in batches]


async def _stretches(lines: Lines, step: StepSpec, offered: list[tuple[int, int, int]], wanted: int) -> list[list[Row]]:
    """For each offered task: itself and those that may follow it, or nothing if the offer is stale."""
    found = await lines.connection.fetch(_HEADS, lines.id, array_text(each[0] for each in offered))
    heads = {(row[0], row[6]): row for row in found}
    stretches = [[head] if (head := heads.get(each[:2])) else [] for each in offered]
    leading = {each[0]["key"]: each for each in stretches if each and each[0][7]}
    # Many keys a little each, since a failure sends back all of its key that are behind it.
    length = min(max(-(-wanted // len(offered)), _SHORTEST_STRETCH), step.batch_size)
    if leading and length > 1 and lines.spec.order == "step":
        places = [each[0]["place"] for each in leading.values()]
        for row in await lines.connection.fetch(
            _FOLLOWERS, lines.id, list(leading), places, step.name, length - 1, wanted
        ):
            leading[row[2]].append(row)
    return stretches


async def _save(lines: Lines, reports: Sequence[Progress]) -> None:
    if not reports:
        return
    moves: defaultdict[tuple[str, _Move], list[int]] = defaultdict(list)
    entry = lines.numbers()
    for report in reports:
        lease = lines.leases[report.lease]
        left = dict.fromkeys(lease["numbers"])
        _sort_outcomes(lines, lease, report, left, entry, moves)
        if left and not report.over:
            query = "update anabranch.batch_leases set numbers = $3 where (pipeline, lease) = ($1, $2)"
            await lines.connection.execute(query, lines.id, report.lease, list(left))
        else:
            moves[lease["step"], _Move(lease["step"])] += left
            del lines.leases[report.lease]
    if ended := [report.lease for report in reports if report.lease not in lines.leases]:
        query = "delete from anabranch.batch_leases where pipeline = $1 and lease = any($2)"
        await lines.connection.execute(query, lines.id, ended)
    for (step, move), numbers in moves.items():
        if numbers:
            await _move(lines, step, move, numbers)


async def _move(lines: Lines, step: str, move: _Move, numbers: list[int]) -> None:
    lines.running.difference_update(numbers)
    lines.count(step, "waiting", -len(numbers))
    lines.count(move.step, move.status, len(numbers))
    waits, ticket = move.status == "waiting", lines.numbers()
    arguments = lines.id, array_text(numbers), lines.now, *move[:5], bool(move.due), ticket if waits else None
    for key, first, last, offered in await lines.connection.fetch(_MOVE, *arguments):
        if offered:
            lines.offer(offered, move.step, ticket, move.due)
        # Of a stretch of one key, only the first and the one behind the last can have become free.
        if key is not None and waits and not move.due:
            lines.anchors.add((key, first))
        if key is not None and (move.step != step or not move.open):
            lines.anchors.add((key, last + 1))


def _sort_outcomes(
    lines: Lines,
    lease: Row,
    report: Progress,
    left: dict[int, None],
    entry: int,
    moves: defaultdict[tuple[str, _Move], list[int]],
) -> None:
    """Takes each task that has ended out of `left`, and puts it under its move."""
    spec, step, robot = lines.spec, lease["step"], lease["robot"]
    rank, following = spec.ranks.get(step), report.following
    limits = StepSpec(name=step) if rank is None else spec.steps[rank]
    if rank is not None:
        following = spec.steps[rank + 1].name if rank + 1 < len(spec.steps) else None
    done = moves[step, _Move(following, errors=0, input=entry) if following else _Move(step, "done", False)]
    for number, attempt, status, took, value, detail in report.ended:
        if left.pop(number, True):  # It was saved before, by a commit whose answer was lost.
            continue
        if status == "done":
            done.append(number)
        elif status == "skipped":
            moves[step, _Move(step, status, False)].append(number)
        elif status == "failed" and attempt < limits.max_errors:
            moves[step, _Move(step, errors=attempt, due=lines.due(limits.backoff, attempt))].append(number)
        else:
            status = "failed"
            moves[step, _Move(step, "error", spec.on_error == "block", attempt)].append(number)
        lines.history.append((lines.id, number, entry, status, step, robot, value, detail, attempt, took))
