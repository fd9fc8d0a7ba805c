"""The two waits for a run that left no count: for sources not heard of, and for the messages of an unclosed one."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from ...schemas.jobs.ids import JobId
from ...schemas.jobs.operator_actions import amend
from ...schemas.jobs.tree import Drained, SourceNode
from ..database import Database
from . import trees
from .job_rows import read_source

_UNHEARD = "select root, generation from anabranch.main_jobs where unheard_earlier > 0 limit 2000"
_DETACHED = "select root, source from anabranch.sources where root = any($1) and detached"
_DRAINING = """
    select source.*, main.created from anabranch.sources as source join anabranch.main_jobs as main using (root)
    where orphaned and source.status = 'running' and drained is null
"""


class Unclosed(NamedTuple):
    source: SourceNode
    since: int
    """None of its messages is older."""


async def with_unheard_sources(database: Database) -> dict[int, int]:
    """Main jobs whose earlier runs may have sources that are not known, each with the number of its present run."""
    return {row[0]: row[1] for row in await database.fetch_by_index(_UNHEARD)}


async def account_for(database: Database, runs: Mapping[int, int]) -> None:
    """Call it once the rollup has read all that was reported before `with_unheard_sources` gave these."""
    async with database.transaction() as connection:
        forest = await trees.lock(connection, runs)
        same = [root for number, root in forest.roots.items() if root.generation == runs[number]]
        detached = [JobId(*row) for row in await connection.fetch(_DETACHED, [root.id.root for root in same])]
        await trees.load_sources(connection, forest, detached)
        reports = [amend(forest, forest.sources[job], "attach", None) for job in detached]
        await trees.apply(connection, forest, reports + [amend(forest, root, "account", None) for root in same])


async def draining(database: Database) -> list[Unclosed]:
    found = [(read_source(row), row["created"]) for row in await database.fetch_by_index(_DRAINING)]
    return [Unclosed(source, created) for source, created in found if source.draining]


async def end_draining(database: Database, endings: Mapping[JobId, Drained], closed: Container[JobId]) -> None:
    """`closed` are those that had closed when the wait began. One that has closed since may have sent more."""
    async with database.transaction() as connection:
        forest, nodes = await trees.load_only(connection, endings)
        reports = [
            amend(forest, node, "drain", None)._replace(drained=endings[node.id])
            for node in nodes
            if isinstance(node, SourceNode) and node.draining and node.closed == (node.id in closed)
        ]
        await trees.apply(connection, forest, reports)
