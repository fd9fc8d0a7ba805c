"""Aborting, deleting and reprioritising jobs. Each runs inside a transaction, and returns how many jobs it changed."""

from collections import Counter
from collections.abc import Collection, Sequence

from ...schemas.jobs import operator_actions
from ...schemas.jobs.fold import Forest
from ...schemas.jobs.ids import JobId, Kind
from ...schemas.jobs.status import FAILED
from ...schemas.jobs.tree import Node, Root, SourceNode
from ..database import Connection
from ..maintenance import removed_messages
from ..sql import transpose, unnest, write
from . import aborts, leases, trees
from .job_reads import KEYS
from .job_rows import node_writes

_TABLES: dict[Kind, str] = {"main": "main_jobs", "source": "sources", "receiver": "receiver_jobs"}
_DELETE_TREES = """
    with gone as (delete from anabranch.main_jobs where root = any($1) returning root)
    insert into anabranch.deleted_trees select root from gone
"""
_HIDE_BELOW = """
    update anabranch.sources set deleted = true from unnest($1::bigint[], $2::integer[], $3::text[]) as gone (r, g, p)
    where (root, generation) = (r, g) and starts_with(path, p)
"""


async def abort(connection: Connection, jobs: Collection[JobId], by: str, reason: str | None = None) -> int:
    forest, nodes = await trees.load_jobs(connection, jobs)
    return await abort_loaded(connection, forest, nodes, by, reason or f"aborted by {by}")


async def abort_loaded(
    connection: Connection, forest: Forest, jobs: Sequence[Node], by: str | None, reason: str
) -> int:
    stopping = [job for job in jobs if operator_actions.is_open(job)]
    await trees.apply(connection, forest, operator_actions.abort(forest, stopping, by, reason))
    await aborts.record(connection, forest, stopping, "held")
    await leases.revoke(connection, [job.id.root for job in stopping if isinstance(job, Root)])
    return len(stopping)


async def delete(connection: Connection, jobs: Collection[JobId], by: str) -> int:
    """What is unfinished is aborted first.

    A subjob is only hidden: it still counts in its parents, and its row keeps a redelivery from counting twice.
    If it failed, resolving one of its parents clears it.
    """
    forest, nodes = await trees.load_jobs(connection, jobs)
    roots, subjobs = [job for job in nodes if isinstance(job, Root)], [job for job in nodes if job.id.source]
    # A tree that failed with its robot is final, but may have sources that the rollup has yet to read.
    running = [root for root in roots if operator_actions.is_open(root) or root.held or root.unheard_of_latest]
    await abort_loaded(connection, forest, nodes, by, f"deleted by {by}")
    await aborts.record(connection, forest, running, "deleted")
    await _update(connection, subjobs, "deleted = true")
    for root, count in Counter(job.id.root for job in subjobs if job.status in FAILED).items():
        forest.roots[root].note(forest.now, by, f"had {count} failed subjobs deleted, which count until it is resolved")
    await write(connection, node_writes({forest.roots[job.id.root] for job in subjobs}))
    if below := [_below(forest, job) for job in subjobs if job.children]:
        await connection.execute(_HIDE_BELOW, *transpose(below))
    await removed_messages.note(connection, [root.id.root for root in roots], by_key=True)
    await delete_trees(connection, [root.id.root for root in roots])
    return len(nodes)


async def delete_trees(connection: Connection, locked: Sequence[int]) -> None:
    """Without its main job a tree is gone from every view, and its events are rejected. The upkeep does the rest."""
    await leases.revoke(connection, locked)
    await connection.execute(_DELETE_TREES, locked)


async def set_priority(connection: Connection, jobs: Collection[JobId], priority: int, by: str) -> int:
    forest, nodes = await trees.load_jobs(connection, jobs)
    for node in nodes:
        node.note(forest.now, by, f"got priority {priority}")
    await write(connection, node_writes(nodes))
    await _update(connection, nodes, f"priority = {priority:d}")
    return len(nodes)


async def _update(connection: Connection, nodes: Sequence[Node], assignment: str) -> None:
    for kind, key in KEYS.items():
        if wanted := [node.id[: len(key)] for node in nodes if node.id.kind == kind]:
            same = " and ".join(f"job.{column} = new.{column}" for column in key)
            query = f"update anabranch.{_TABLES[kind]} as job set {assignment} from {unnest(key)} where {same}"
            await connection.execute(query, *transpose(wanted))


def _below(forest: Forest, job: Node) -> tuple[int, int, str]:
    """What the paths of all the sources below a subjob begin with."""
    source = forest.sources[JobId(*job.id[:2])]
    step = "" if isinstance(job, SourceNode) else f"{job.id.seq}/{job.id.receiver}/"
    return job.id.root, source.generation, f"{source.path}/{step}"
