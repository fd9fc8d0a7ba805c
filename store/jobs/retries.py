"""Asks for jobs to run again: a main job as a new run, and a subjob through its receiver's retry topic."""

from collections.abc import Mapping, Sequence

from ...schemas.jobs.fold import Forest
from ...schemas.jobs.ids import JobId, RootRef
from ...schemas.jobs.operator_actions import amend
from ...schemas.jobs.reports import LeafReport, Report
from ...schemas.jobs.tree import ASKED_AGAIN, Leaf, Node, Outcome, Root, SourceNode
from ...schemas.kafka.records import FORCE, POSITION, PRIORITY, ROOT, RUN, SEQ, SOURCE, Content, split_position
from ...schemas.limits import RUN_MAX
from .. import outbox
from ..database import Connection, Database
from ..kafka.run_floor import NEXT_RUN
from ..kafka.stored_messages import Redelivery, has_mend, lock_mends, store_mend, with_latest_mends
from ..runs import states, turn_checks, turns
from ..sql import transpose, unnest
from . import leases, trees
from .create import WAKE_ROBOTS, opening_report
from .job_reads import JOINS, KEYS
from .job_rows import read_leaf

_RESET = f"""
    update anabranch.main_jobs set claims = 0, due = 0 where root = any($1) and not (standalone or disowned)
    returning root, external, flow_version, {WAKE_ROBOTS}
"""
_AFRESH = """
    update anabranch.main_jobs
    set first_run = generation + 1, first_started = null, state_read = null, state_version = null, state_result = null
    where root = any($1)
"""
_PRIORITIES = f"""
    select job.root, job.source, coalesce(job.priority, main.priority)
    from {unnest(KEYS["source"])} join anabranch.sources as job using (root, source) {JOINS["source"]}
"""
_AWAITING_REDELIVERY = """
    select * from anabranch.receiver_jobs
    where status = 'retry' and status <> 'done' and root = $1 and own_status = 'aborted' and awaited is null
"""
_QUEUED_BEFORE_ABORT = """
    select receiver, key, min(position) from anabranch.receiver_jobs
    where status in ('retry', 'running') and status <> 'done' and root = $1 and key is not null and position is not null
        and awaited < (select max(since) / 1000 from anabranch.aborts where starts_with(job, $2))
    group by receiver, key
"""
_NOTHING_DUE = f"delete from anabranch.redeliveries_due where root = $1 and not exists ({_AWAITING_REDELIVERY})"


async def resume_aborted(
    connection: Connection, forest: Forest, jobs: Sequence[Node], holds: Sequence[Node], by: str
) -> None:
    """Lifts the holds, and gives those of the jobs that are past their deadline a new one."""
    reports = [amend(forest, node, "lift", by) for node in holds]
    reports += [amend(forest, job, "extend", by) for job in jobs if isinstance(job, Root) and job.overdue]
    await trees.apply(connection, forest, reports)


async def rerun_roots(
    connection: Connection, forest: Forest, roots: Sequence[Root], by: str, *, afresh: bool = False
) -> list[int]:
    """Begins a new run of those of the locked main jobs that have a scenario, and returns their ids.

    With `afresh`, they forget their checkpoints and read their flow's state again. Raises ConflictError if an
    `external` one needs a turn and none is free.
    """
    rows = await connection.fetch(_RESET, [root.id.root for root in roots]) if roots else []
    if ids := [row["root"] for row in rows]:
        for number, external, *_ in rows:
            if (root := forest.roots[number]).takes_turns and external:
                await turns.take_now(connection, root)
            root.queued = root.takes_turns and not external
        await leases.revoke(connection, ids)
        if afresh:
            await connection.execute(_AFRESH, ids)
            await states.begin(connection, [row["root"] for row in rows if row["external"] and row["flow_version"]])
        reports = [
            opening_report(RootRef(root, forest.roots[root].generation + 1), forest.now, by, external=external)
            for root, external, *_ in rows
        ]
        await trees.apply(connection, forest, reports, turn_checks.for_jobs(roots))
    return ids


async def redeliver(
    database: Database,
    channel: str,
    wanted: Sequence[Redelivery],
    by: str | None,
    *,
    force: bool = False,
    mend: bool = False,
) -> int:
    """Marks one receiver's subjobs `retry` and queues their messages in this order, unless they have run meanwhile.

    Without `force`, a worker refuses one that is overtaken by the time it would run. With `mend`, their `mended` is
    new, so no run meanwhile can stand for this one unless it had the same payload.
    With no operator as `by`, it stops at the first that has run or whose status has changed: only an operator lifts an
    abort, and no later message may pass one that is still to be sent.
    """
    if not wanted:
        return 0
    async with database.transaction() as connection:
        await lock_mends(connection, wanted[0].leaf.id.receiver, to_change=mend)
        wanted = wanted if mend else await with_latest_mends(connection, channel, wanted)
        forest, _ = await trees.load_only(connection, [each.leaf.id for each in wanted])
        sources = transpose({each.leaf.id[:2] for each in wanted})
        priorities = {JobId(*row[:2]): row[2] for row in await connection.fetch(_PRIORITIES, *sources)}
        next_run: int = await connection.fetchval(f"select {NEXT_RUN}")
        reports, records = list[Report](), list[tuple[str, int, Content]]()
        for each in wanted:
            leaf = forest.leaves.get(each.leaf.id)
            if leaf is None or leaf.deleted or leaf.parent not in priorities:
                continue
            has_run = leaf.run != each.leaf.run and not _was_only_dropped(leaf, each.leaf)
            if by is None and (has_run or leaf.version != each.leaf.version):
                break
            if has_run and (not mend or await has_mend(connection, each)):
                continue
            source, run = forest.sources[leaf.parent], min(max(next_run, leaf.run + 1), RUN_MAX)
            if each.mended is not None:
                await store_mend(connection, each)
            if mend:
                leaf.note(forest.now, by, "got a mended payload")
            reports += [amend(forest, leaf, "lift", by)] if leaf.held else []
            reports.append(_report(forest, leaf, Outcome(run, 0, "retry"), by))
            priority = priorities[leaf.parent] if leaf.priority is None else leaf.priority
            record = retry_record(each, source, run, priority, force=force)
            partition = -1 if each.position is None else split_position(each.position)[0]
            records.append((f"retry.{leaf.id.receiver}", partition, record))
        await trees.apply(connection, forest, reports)
        await outbox.add_records(connection, records)
    return len(records)


async def trees_with_redeliveries_due(database: Database) -> list[int]:
    """Some of them, at random, so that those that stay due cannot keep the others out."""
    query = "select root from anabranch.redeliveries_due order by random() limit 100"
    return [row[0] for row in await database.fetch(query)]


async def read_redeliveries_due(database: Database, root: int) -> list[Leaf]:
    """The tree's subjobs whose dropped message can be sent again now. With none that wait, it is due no longer.

    A retry that was asked for before the latest abort may yet be dropped, so the later messages of its key wait for it.
    """
    async with database.transaction() as connection:
        if not (await trees.lock(connection, [root])).roots:
            await connection.execute("delete from anabranch.redeliveries_due where root = $1", root)
            return []
        await connection.execute(_NOTHING_DUE, root)
    # In this order, or one that is dropped between the two would be in neither.
    queued = await database.fetch(_QUEUED_BEFORE_ABORT, root, str(JobId(root)))
    rows = await database.fetch(_AWAITING_REDELIVERY, root)
    firsts = {(receiver, key): position for receiver, key, position in queued}
    return [
        leaf
        for leaf in map(read_leaf, rows)
        if (first := firsts.get((leaf.id.receiver, leaf.key))) is None or (leaf.position or 0) < first
    ]


async def fail_redeliveries(database: Database, leaves: Sequence[Leaf], error: str) -> None:
    """Ends those of the subjobs as `error` that still wait for a redelivery."""
    async with database.transaction() as connection:
        forest, nodes = await trees.load_only(connection, [leaf.id for leaf in leaves])
        reports = [
            _report(forest, node, node.outcome._replace(status="error", detail={"error": error}), None)
            for node in nodes
            if isinstance(node, Leaf) and node.awaits_redelivery
        ]
        await trees.apply(connection, forest, reports)


def _was_only_dropped(leaf: Leaf, seen: Leaf) -> bool:
    """After a crash, the next worker drops the uncommitted messages. They still need sending, and in their place."""
    asked, asked_before = ({at for at, _, text in each.history if text == ASKED_AGAIN} for each in (leaf, seen))
    return leaf.outcome.dropped and asked <= asked_before


def _report(forest: Forest, leaf: Leaf, outcome: Outcome, by: str | None) -> LeafReport:
    place = forest.sources[leaf.parent].place
    return LeafReport(place.root, place, leaf.id.receiver, leaf.id.seq, outcome, forest.now, by=by)


def retry_record(message: Redelivery, source: SourceNode, run: int, priority: int, *, force: bool) -> Content:
    own: Mapping[str, object] = {
        ROOT: source.root,
        SOURCE: source.path,
        SEQ: message.leaf.id.seq,
        RUN: run,
        PRIORITY: priority,
        POSITION: "" if message.position is None else message.position,
        FORCE: "true",
    }
    headers = [header for header in message.content.headers if header[0] not in own]
    headers += [(name, str(value).encode()) for name, value in own.items() if force or name != FORCE]
    value = message.content.value if message.mended is None else message.mended
    return Content(key=message.content.key, value=value, headers=headers)
