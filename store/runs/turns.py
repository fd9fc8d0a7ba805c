"""Turns: no more jobs of one flow and key run at once than the flow's `concurrency`.

A job that waits is `queued`, which keeps it out of the range of the index that claims read. Only the keys that
`turn_checks.py` names are looked at, so a long line costs the other keys nothing.
"""

from collections.abc import Collection, Sequence

from ...schemas.errors import ConflictError
from ...schemas.jobs.ids import RootRef
from ...schemas.jobs.tree import Root
from ...schemas.values.encoding import SECOND
from ..database import Connection, Database, notify, read_clock
from ..jobs import trees
from ..jobs.job_rows import node_writes
from ..registry import flows
from ..sql import Bulk, transpose, write
from .turn_checks import WAKE

_CHECKS = 500
_AT_ONCE = 1000
"""The most turns that one transaction gives."""

Line = tuple[str, str]
"""A flow and a key."""

_LOCK = "select pg_advisory_xact_lock(hashtext('anabranch.turns'), 0)"
_DUE = f"select * from anabranch.turn_checks where due <= anabranch.clock() order by due, id limit {_CHECKS}"
_HOLDERS = "select * from anabranch.turns where (flow, key) = (line.flow, line.key) offset 0"
_LINES = "unnest($1::text[], $2::text[]) as line (flow, key)"
_RELEASE = f"""
    delete from anabranch.turns where stopping_until <= anabranch.clock() and root = any(array(
        select root from {_LINES}, lateral ({_HOLDERS}) as holder
        where not exists (select from anabranch.main_jobs where root = holder.root and finished is null offset 0)
            and not exists (select from anabranch.leases where root = holder.root offset 0)
    ))
"""
_WAITS = "queued and status in ('new', 'retry')"
# A job that is run again before its turn has ended keeps the turn, and waits only for its earlier code to stop.
_NEXT = f"""
    select next.root from unnest($1::text[], $2::text[], $3::integer[]) as line (flow, key, places), lateral (
        select root from ({_HOLDERS}) as holder
        where stopping_until <= anabranch.clock()
            and exists (select from anabranch.main_jobs where root = holder.root and {_WAITS} offset 0)
        union all (
            select root from anabranch.main_jobs as job
            where (flow, concurrency_key) = (line.flow, line.key) and {_WAITS}
                and not exists (select from anabranch.turns where root = job.root offset 0)
            order by priority desc, root limit greatest(places - (select count(*) from ({_HOLDERS}) as holder), 0)
        )
    ) as next limit {_AT_ONCE}
"""
_GIVE = Bulk(
    "insert into anabranch.turns ({columns}) select * from {rows} on conflict do nothing",
    {"root": "bigint", "flow": "text", "key": "text"},
)
_LOOK_AGAIN = f"""
    with done as (delete from anabranch.turn_checks where id = any($3))
    insert into anabranch.turn_checks (flow, key, due)
    select line.flow, line.key, min(stopping_until) from {_LINES}, lateral ({_HOLDERS}) as holder
    where stopping_until > $4 group by 1, 2
"""
# A locked turn is being changed, and the next heartbeat will find it.
_STILL_RUNNING = """
    update anabranch.turns set stopping_until = anabranch.clock() + $4 where root = any(array(
        select root from anabranch.turns join unnest($1::bigint[], $2::integer[]) as run (root, stopping_run)
            using (root, stopping_run)
        where stopping_robot = $3 for update of turns skip locked
    ))
"""
_STOPPED = f"""
    with stopped as (
        update anabranch.turns set stopping_run = null, stopping_until = 0
        where root = any($1) and stopping_robot = $3
            and (root, stopping_run) in (select * from unnest($1::bigint[], $2::integer[]))
        returning flow, key
    )
    insert into anabranch.turn_checks (flow, key) select * from stopped returning {WAKE}
"""
_OTHERS = "select count(*) from anabranch.turns where (flow, key) = ($1, $2) and root <> $3"


async def pass_on(database: Database) -> bool:
    """Ends the turns that are over, and gives them to the next in line. Returns whether it found anything to check."""
    if not (checks := await database.fetch(_DUE)):
        return False
    lines: list[Line] = list({(row["flow"], row["key"]) for row in checks})
    # Apart from the rest, because it locks turns and no trees.
    async with database.transaction(_LOCK) as connection:
        began = await read_clock(connection)
        await connection.execute(_RELEASE, *transpose(lines))
    async with database.transaction() as connection:
        places = await _places(connection, {flow for flow, _ in lines})
        wanted = transpose((*line, places[line[0]]) for line in lines)
        forest = await trees.lock(connection, [row[0] for row in await connection.fetch(_NEXT, *wanted)])
        await connection.execute(_LOCK)
        due = {row[0] for row in await connection.fetch(_NEXT, *wanted)}
        chosen = [root for number, root in forest.roots.items() if number in due]
        for root in chosen:
            root.queued, root.deadline = False, max(root.start_by or 0, forest.now) + root.allowance
            root.note(forest.now, None, "got its turn")
        await write(connection, node_writes(chosen) + _GIVE([_turn(root) for root in chosen]))
        if chosen:
            await notify(connection, "anabranch_ready")
            await notify(connection, "anabranch_calls")
        if len(chosen) == len(due) < _AT_ONCE:
            await connection.execute(_LOOK_AGAIN, *transpose(lines), [row["id"] for row in checks], began)
    return True


async def take_now(connection: Connection, root: Root) -> None:
    """For a job whose caller is the scenario, and so cannot wait. Raises ConflictError if no turn is free."""
    line, places = (root.flow, root.concurrency_key), (await _places(connection, [root.flow]))[root.flow]
    await connection.execute(_LOCK)
    if await connection.fetchval(_OTHERS, *line, root.id.root) >= places:
        key = f" with the key {root.concurrency_key!r}" if root.concurrency_key else ""
        raise ConflictError(
            f"flow {root.flow!r} runs {places} at a time{key}, and no turn is free: "
            "an `external` job cannot wait for one, so try again later"
        )
    await write(connection, _GIVE([_turn(root)]))


async def note_still_running(connection: Connection, robot: str, lost: Sequence[RootRef], seconds: float) -> None:
    """A robot's heartbeat still names these runs, whose leases are gone. Their turns last so much longer."""
    await connection.execute(_STILL_RUNNING, *transpose(lost), robot, seconds * SECOND)


async def note_stopped(connection: Connection, robot: str, lost: Sequence[RootRef]) -> None:
    """A robot has reported the end of these runs, whose leases are gone."""
    await connection.execute(_STOPPED, *transpose(lost), robot)


async def _places(connection: Connection, names: Collection[str]) -> dict[str, int]:
    """The active version's limit holds for all of a flow's jobs. A flow that was removed has one place."""
    active = await flows.active(connection, names)
    return {name: (active[name].concurrency or 2**31 - 1) if name in active else 1 for name in names}


def _turn(root: Root) -> tuple[int, str, str]:
    return root.id.root, root.flow, root.concurrency_key
