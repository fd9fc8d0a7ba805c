"""An operator's retry: finding what failed, and asking for it to run again."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..schemas.errors import JobNotFoundError
from ..schemas.fold import Forest
from ..schemas.ids import JobId, RootRef
from ..schemas.limits import RUN_MAX
from ..schemas.records import PRIORITY, RUN, Content, split_position
from ..schemas.reports import LeafReport
from ..schemas.tree import Leaf, Node, Outcome, Root, Source
from . import leases, outbox, trees
from .database import Database, hint
from .nodes import transpose
from .starts import opening_report

_UNSUCCESSFUL = "root = $1 and status = any('{running,retry,aborted,error}') and status <> 'done'"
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
_RESET = "update anabranch.main_jobs set claims = 0, due = 0 where root = $1 returning external"


class Redelivery(NamedTuple):
    leaf: Leaf
    source: Source
    content: Content
    position: int | None


async def load_job(database: Database, job: JobId) -> tuple[Forest, Node]:
    """A job, with as much of its tree as `retry_targets` needs."""
    async with database.transaction() as connection:
        forest = await trees.lock(connection, [job.root])
        node: Node | None = forest.roots.get(job.root)
        if job.source:
            await trees.load_sources(connection, forest, [JobId(job.root, job.source)])
            await trees.load_leaves(connection, forest, [job] if job.receiver else [])
            node = forest.leaves.get(job) if job.receiver else forest.sources.get(job)
        if node is None:
            raise JobNotFoundError(job)
        if isinstance(node, Source) and node.parent.receiver:
            await trees.load_leaves(connection, forest, [node.parent])
        if node.children:
            for table, add in ("sources", trees.add_sources), ("receiver_jobs", trees.add_leaves):
                add(forest, await connection.fetch(f"select * from anabranch.{table} where {_UNSUCCESSFUL}", job.root))
        await trees.load_sources(connection, forest, {JobId(*leaf[:2]) for leaf in forest.leaves})
    return forest, node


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


async def rerun_root(database: Database, seen: Root) -> int:
    """Begins a new run of a main job, unless someone else just has. Returns how many it began."""
    async with database.transaction() as connection:
        forest = await trees.lock(connection, [seen.id.root])
        root = forest.roots.get(seen.id.root)
        if root is None or root.generation != seen.generation:
            return 0
        external = await connection.fetchval(_RESET, root.id.root)
        await leases.revoke(connection, root.id.root)
        report = opening_report(RootRef(root.id.root, root.generation + 1), forest.now, external=external)
        await trees.apply(connection, forest, [report])
        await hint(connection, "anabranch_ready")
    return 1


async def redeliver(database: Database, root: int, wanted: Sequence[Redelivery]) -> int:
    """Marks subjobs of one tree `retry` and queues their messages, except those that have run again meanwhile."""
    async with database.transaction() as connection:
        forest = await trees.lock(connection, [root])
        await trees.load_leaves(connection, forest, [each.leaf.id for each in wanted])
        priority = await connection.fetchval("select priority from anabranch.main_jobs where root = $1", root)
        reports, records = list[LeafReport](), list[tuple[str, int, Content]]()
        for seen, source, content, position in wanted:
            leaf = forest.leaves.get(seen.id)
            if leaf is None or leaf.run != seen.run:
                continue
            run = min(max(forest.now // 1000, leaf.run + 1), RUN_MAX)
            job, outcome = leaf.id, Outcome(run, 0, "retry")
            reports.append(LeafReport(source.root, source.place, job.receiver, job.seq, outcome, forest.now))
            headers = [header for header in content.headers if header[0] not in (RUN, PRIORITY)]
            headers += [(RUN, b"%d" % run), (PRIORITY, b"%d" % priority)]
            retry = content.model_copy(update={"headers": headers})
            records.append((f"retry.{job.receiver}", -1 if position is None else split_position(position)[0], retry))
        await trees.apply(connection, forest, reports)
        await outbox.add_records(connection, records)
    return len(reports)
