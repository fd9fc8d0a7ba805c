"""The one way that a tree changes: lock it, load what some reports need, fold them, and save."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from ...schemas.jobs.counters import SOURCES, count
from ...schemas.jobs.fold import Folded, Forest, fold
from ...schemas.jobs.ids import JobId, Place
from ...schemas.jobs.reports import Amendment, LeafReport, Report, RootReport, SettledReport, SourceReport
from ...schemas.jobs.status import FAILED
from ...schemas.jobs.tree import RUN_FINAL_VERDICT, Leaf, Node
from .. import outbox
from ..database import Connection, Database, Row
from ..runs import checkpoints, endings
from ..sql import Bulk, Write, array_text, lateral_lookup, transpose, write
from . import blocks, late_reports
from .job_rows import ROOT_COLUMNS, node_writes, read_leaf, read_root, read_source

_SeqsByReceiver = defaultdict[tuple[int, int, str], list[int]]
"""Seqs, by root, source and receiver."""

LOCKED_COLUMNS = f"{ROOT_COLUMNS}, anabranch.clock() as now"

# Always in the order of the ids, so that two writers cannot deadlock.
_LOCK = f"""
    select {LOCKED_COLUMNS} from anabranch.main_jobs
    where root = any($1::text::bigint[]) order by root for no key update
"""
_SOURCES = f"""
    select found.* from unnest($1::bigint[], $2::bigint[]) as new (root, source),
        {lateral_lookup("sources", ["root", "source"])}
"""
_LEAVES = """
    select found.* from unnest($1::bigint[], $2::bigint[], $3::text[], $4::text[])
        as new (root, source, receiver, seqs),
        lateral (
            select * from anabranch.receiver_jobs
            where root = new.root and source = new.source and receiver = new.receiver and seq = any(seqs::integer[])
            offset 0
        ) as found
"""
_STRAYS = """
    select * from anabranch.receiver_jobs
    where root = $1 and source = $2 and receiver = any($3) and (seq >= $4::bigint or seq = any($5))
"""
_LEFT_BEHIND = "select * from anabranch.sources where parent = any($1) and status <> 'done' and not superseded"
_LATEST_WINS = """
    select receivers.name, channel from anabranch.receivers join anabranch.channels on channels.name = channel
    where latest_wins and retired is null
"""
_REDELIVERIES_DUE = Bulk(
    "insert into anabranch.redeliveries_due select * from {rows} on conflict do nothing", {"root": "bigint"}
)
_UNSUCCESSFUL = "root = any($1) and status = any('{running,retry,aborted,error}') and status <> 'done'"
_KEEP_MESSAGES = Bulk(
    "insert into anabranch.messages select * from {rows} on conflict do nothing",
    {"root": "bigint", "source": "bigint", "seq": "integer", "content": "bytea"},
)


async def lock(connection: Connection, roots: Collection[int]) -> Forest:
    """Locks those of the trees that exist, until the transaction ends."""
    return forest_of(await connection.fetch(_LOCK, array_text(roots)))


def forest_of(locked: Sequence[Row]) -> Forest:
    return Forest(locked[0]["now"] if locked else 0, {row["root"]: read_root(row) for row in locked})


async def apply(connection: Connection, forest: Forest, reports: Sequence[Report], also: Sequence[Write] = ()) -> None:
    """Folds reports into locked trees. Each change of status goes to the outbox in the same transaction."""
    _, writes = await prepare(connection, forest, reports)
    await write(connection, [*writes, *also])


async def prepare(connection: Connection, forest: Forest, reports: Sequence[Report]) -> tuple[Folded, list[Write]]:
    """`apply`, up to the writes that its caller must still make."""
    await _load(connection, forest, reports)
    folded = fold(forest, reports)
    following = await endings.after_fold(connection, forest, folded) + checkpoints.writes(reports)
    copies = [
        (report.root.id, report.place.id.source, report.seq, report.message.model_dump_json().encode())
        for report in reports
        if isinstance(report, LeafReport) and report.message
    ]
    writes = blocks.settled_writes(folded.fresh) + node_writes(change.node for change in folded.touched)
    writes += _KEEP_MESSAGES(copies) + late_reports.writes(folded, forest.now)
    due = {node.id[:1] for node, _ in folded.touched if isinstance(node, Leaf) and node.awaits_redelivery}
    return folded, writes + following + _REDELIVERIES_DUE(list(due)) + outbox.status_writes(forest, folded)


async def load_only(connection: Connection, jobs: Collection[JobId]) -> tuple[Forest, list[Node]]:
    """Locks the jobs' trees, and loads the jobs and their parents. Jobs that do not exist are left out."""
    forest = await lock(connection, {job.root for job in jobs})
    jobs = [job for job in jobs if job.root in forest.roots]
    await load_sources(connection, forest, [JobId(*key) for key in {job[:2] for job in jobs if job.source}])
    parents = {source.parent for job in jobs if (source := forest.sources.get(job))}
    await load_leaves(connection, forest, {job for job in (*jobs, *parents) if job.receiver})
    await load_sources(connection, forest, {leaf.parent for leaf in forest.leaves.values()})
    return forest, [node for job in jobs if (node := forest.find(job))]


async def load_jobs(connection: Connection, jobs: Collection[JobId]) -> tuple[Forest, list[Node]]:
    """`load_only`, with the descendants that `schemas.jobs.operator_actions` needs. Deleted jobs are left out too."""
    forest, nodes = await load_only(connection, jobs)
    nodes = [node for node in nodes if not node.deleted]
    if wide := list({node.id.root for node in nodes if node.children}):
        for table, add in ("sources", add_sources), ("receiver_jobs", add_leaves):
            add(forest, await connection.fetch(f"select * from anabranch.{table} where {_UNSUCCESSFUL}", wide))
        await load_sources(connection, forest, {leaf.parent for leaf in forest.leaves.values()})
    return forest, nodes


async def load_sources(connection: Connection, forest: Forest, jobs: Iterable[JobId]) -> None:
    if wanted := [job[:2] for job in jobs if job not in forest.sources]:
        add_sources(forest, await connection.fetch(_SOURCES, *transpose(wanted)))


async def load_leaves(connection: Connection, forest: Forest, jobs: Iterable[JobId]) -> None:
    await _load_seqs(connection, forest, _group_by_receiver(forest, jobs))


def _group_by_receiver(forest: Forest, jobs: Iterable[JobId]) -> _SeqsByReceiver:
    seqs_by_receiver: _SeqsByReceiver = defaultdict(list)
    for job in jobs:
        if job not in forest.leaves:
            seqs_by_receiver[job[:3]].append(job.seq)
    return seqs_by_receiver


async def _load_seqs(connection: Connection, forest: Forest, seqs_by_receiver: _SeqsByReceiver) -> None:
    if wanted := [(*address, array_text(seqs)) for address, seqs in seqs_by_receiver.items() if seqs]:
        await blocks.unpack(connection, seqs_by_receiver)
        add_leaves(forest, await connection.fetch(_LEAVES, *transpose(wanted)))


def add_sources(forest: Forest, rows: Iterable[Row]) -> None:
    for source in map(read_source, rows):
        forest.sources.setdefault(source.id, source)


def add_leaves(forest: Forest, rows: Iterable[Row]) -> None:
    for leaf in map(read_leaf, rows):
        forest.leaves.setdefault(leaf.id, leaf)


async def _load(connection: Connection, forest: Forest, reports: Sequence[Report]) -> None:
    places: dict[JobId, Place] = {}
    for report in reports:
        place = None if isinstance(report, RootReport) else report.place
        while place and place.id not in places:
            places[place.id], place = place, place.above
    # A tree in its first run with empty tallies has no source.
    grown = {number for number, root in forest.roots.items() if root.generation or root.children}
    await load_sources(connection, forest, (job for job in places if job.root in grown))

    leaves = {place.parent for place in places.values() if place.above}
    leaves.update(report.id for report in reports if isinstance(report, Amendment) and report.id.receiver)
    seqs_by_receiver = _group_by_receiver(forest, leaves)
    for report in reports:
        if isinstance(report, RootReport | Amendment) or not (source := forest.sources.get(report.place.id)):
            continue
        root, key = source.id[:2]
        if isinstance(report, SourceReport):
            detail, messages = report.outcome.detail or {}, report.outcome.children
            if "receivers" in detail and source.highest:
                unsent = detail.get("unsent", [])
                if unsent or max(source.highest.values()) >= messages:
                    strays = root, key, detail["receivers"], messages, unsent
                    await blocks.unpack_strays(connection, *strays)
                    add_leaves(forest, await connection.fetch(_STRAYS, *strays))
        elif (highest := source.highest.get(report.receiver)) is not None:
            if isinstance(report, SettledReport):
                seqs_by_receiver[root, key, report.receiver] += [row[0] for row in report.rows if row[0] <= highest]
            elif report.seq <= highest and report.id not in forest.leaves:
                seqs_by_receiver[root, key, report.receiver].append(report.seq)
    await _load_seqs(connection, forest, seqs_by_receiver)

    if leaving := _leaving(forest, reports, places.values()):
        add_sources(forest, await connection.fetch(_LEFT_BEHIND, [str(job) for job in leaving]))
    if _has_failures(forest, reports):
        forest.latest_wins = frozenset(await latest_wins(connection))


async def latest_wins(connection: Connection | Database) -> dict[str, str]:
    """The receivers of the channels that are set to `latest_wins`, each with its channel."""
    return {row[0]: row[1] for row in await connection.fetch(_LATEST_WINS)}


def _has_failures(forest: Forest, reports: Sequence[Report]) -> bool:
    return any(count(root.deeper, *FAILED) for root in forest.roots.values()) or any(
        isinstance(report, LeafReport) and report.outcome.status in FAILED for report in reports
    )


def _leaving(forest: Forest, reports: Sequence[Report], places: Iterable[Place]) -> list[JobId]:
    """The jobs with unsuccessful sources that these reports may take out of their present run."""
    waiting = {
        job.id: job.run
        for job in (*forest.roots.values(), *forest.leaves.values())
        if not {"running", *FAILED}.isdisjoint(job.children.get(SOURCES, ()))
    }
    if not waiting:
        return []
    runs = [(place.parent, place.parent_run) for place in places]
    for report in reports:
        if isinstance(report, RootReport):
            run = RUN_FINAL_VERDICT if report.outcome.run == RUN_FINAL_VERDICT else report.root.run
            runs.append((JobId(report.root.id), run))
        elif isinstance(report, Amendment) and report.change in ("overdue", "lose"):
            runs.append((report.id, RUN_FINAL_VERDICT))
        elif isinstance(report, LeafReport):
            runs.append((report.id, report.outcome.run))
    batches = {(*report.place.id[:2], report.receiver) for report in reports if isinstance(report, SettledReport)}
    leaving = {job for job, run in runs if run > waiting.get(job, RUN_FINAL_VERDICT)}
    return list(leaving | {job for job in waiting if job[:3] in batches})
