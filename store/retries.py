"""An operator's retry: finding what failed, and asking for it to run again."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..schemas.controls import amend
from ..schemas.fold import Forest
from ..schemas.ids import JobId, RootRef
from ..schemas.limits import RUN_MAX
from ..schemas.records import PRIORITY, ROOT, RUN, SEQ, SOURCE, Content, split_position
from ..schemas.reports import LeafReport
from ..schemas.tree import Leaf, Node, Outcome, Root
from . import aborts, leases, outbox, trees
from .database import Connection, Database
from .starts import WAKE_ROBOTS, opening_report
from .statements import transpose, unnest
from .views import JOINS, KEYS, TABLES

_COPIES = """
    select * from anabranch.messages
    join unnest($1::bigint[], $2::bigint[], $3::integer[]) as wanted (root, source, seq) using (root, source, seq)
"""
# There is no index on keys. A later message was handled after these trees were created, so only the
# sources that were still open then need a look.
_LATEST_POSITIONS = """
    select job.key, job.position >> 48 as partition, max(job.position) as position
    from anabranch.sources as source join anabranch.receiver_jobs as job using (root, source)
    where source.channel = $1 and coalesce(source.finished >= $4, true)
        and job.receiver = $2 and job.key = any($3) and job.own_status in ('running', 'retry', 'done')
    group by 1, 2
"""
_RESET = f"""
    update anabranch.main_jobs set claims = 0, due = 0 where root = any($1) and not standalone
    returning root, external, {WAKE_ROBOTS}
"""
_PRIORITIES = f"""
    select job.root, job.source, job.receiver, job.seq, coalesce(job.priority, above.priority, main.priority)
    from {unnest(KEYS["receiver"])} join {TABLES["receiver"]} using (root, source, receiver, seq) {JOINS["receiver"]}
"""


class Redelivery(NamedTuple):
    leaf: Leaf
    content: Content
    position: int | None


async def read_copies(database: Database, leaves: Collection[JobId]) -> dict[JobId, Content]:
    rows = await database.fetch(_COPIES, *transpose({(job.root, job.source, job.seq) for job in leaves}))
    copies = {(row["root"], row["source"], row["seq"]): Content.model_validate_json(row["content"]) for row in rows}
    return {job: copy for job in leaves if (copy := copies.get((job.root, job.source, job.seq)))}


async def find_overtaken(database: Database, channel: str, receiver: str, leaves: Sequence[Leaf]) -> set[JobId]:
    """Those of the subjobs whose receiver has since taken up a later message with the same key."""
    keyed = [(leaf, leaf.position) for leaf in leaves if leaf.key is not None and leaf.position is not None]
    if not keyed:
        return set()
    keys = list({leaf.key for leaf, _ in keyed})
    rows = await database.fetch(_LATEST_POSITIONS, channel, receiver, keys, min(leaf.id for leaf, _ in keyed).born)
    latest = {(row["key"], row["partition"]): row["position"] for row in rows}
    return {leaf.id for leaf, at in keyed if latest.get((leaf.key, split_position(at)[0]), at) > at}


async def let_go_on(
    connection: Connection, forest: Forest, jobs: Sequence[Node], lifts: Sequence[Node], by: str
) -> None:
    """Lifts the holds, and gives those of the jobs that are past their deadline a new one."""
    reports = [amend(forest, node, "lift", by) for node in lifts]
    reports += [amend(forest, job, "extend", by) for job in jobs if isinstance(job, Root) and job.overdue]
    await trees.apply(connection, forest, reports)
    await aborts.record(connection, forest, lifts, "lifted")


async def rerun_roots(connection: Connection, forest: Forest, roots: Sequence[Root], by: str) -> list[int]:
    """Begins a new run of those of the locked main jobs that have a scenario, and returns their ids."""
    rows = await connection.fetch(_RESET, [root.id.root for root in roots]) if roots else []
    if ids := [row["root"] for row in rows]:
        await leases.revoke(connection, ids)
        reports = [
            opening_report(RootRef(root, forest.roots[root].generation + 1), forest.now, by, external=external)
            for root, external, _ in rows
        ]
        await trees.apply(connection, forest, reports)
    return ids


async def redeliver(database: Database, wanted: Sequence[Redelivery], by: str) -> int:
    """Marks subjobs `retry` and queues their messages, except those that have run again meanwhile."""
    if not wanted:
        return 0
    async with database.transaction() as connection:
        ids = [each.leaf.id for each in wanted]
        forest, _ = await trees.load_jobs(connection, ids)
        priorities = {JobId(*row[:4]): row[4] for row in await connection.fetch(_PRIORITIES, *transpose(ids))}
        reports, records, held = list[LeafReport](), list[tuple[str, int, Content]](), list[Leaf]()
        for seen, content, position in wanted:
            leaf = forest.leaves.get(seen.id)
            if leaf is None or leaf.run != seen.run or leaf.id not in priorities:
                continue
            job, source, run = leaf.id, forest.sources[leaf.parent], min(max(forest.now // 1000, leaf.run + 1), RUN_MAX)
            asked = Outcome(run, 0, "retry")
            reports.append(LeafReport(source.root, source.place, job.receiver, job.seq, asked, forest.now, by=by))
            held += [leaf] * leaf.held
            own = {ROOT: str(source.root), SOURCE: source.path, SEQ: job.seq, RUN: run, PRIORITY: priorities[job]}
            headers = [header for header in content.headers if header[0] not in own]
            headers += [(name, str(value).encode()) for name, value in own.items()]
            retry = content.model_copy(update={"headers": headers})
            records.append((f"retry.{job.receiver}", -1 if position is None else split_position(position)[0], retry))
        await trees.apply(connection, forest, [*(amend(forest, leaf, "lift", by) for leaf in held), *reports])
        await aborts.record(connection, forest, held, "lifted")
        await outbox.add_records(connection, records)
    return len(reports)
