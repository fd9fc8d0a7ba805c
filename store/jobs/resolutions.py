"""Resolves failures, so that they stop counting against their trees."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from ...schemas.jobs.fold import Forest
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.operator_actions import amend
from ...schemas.jobs.status import FAILED
from ...schemas.jobs.tree import Leaf, Node, Outcome, Root
from ..database import Connection, Database
from . import trees

_PORTION = 5000

Finder = Callable[[Forest, Iterable[Node]], list[Node]]


async def resolve_below(database: Database, jobs: Collection[JobId], find: Finder, by: str, comment: str) -> int:
    """Resolves the failures that `find` picks at and below the jobs, and returns their number."""
    async with database.transaction() as connection:
        forest, nodes = await trees.load_jobs(connection, jobs)
        # An aborted source passes its resolution on to subjobs that appear later, so none may appear before it has one.
        failures = sorted(find(forest, nodes), key=lambda node: isinstance(node, Leaf))
        first = max(_PORTION, sum(not isinstance(node, Leaf) for node in failures))
        await _resolve(connection, forest, failures[:first], by, comment)
    return len(failures[:first]) + await resolve_seen(database, failures[first:], by, comment)


async def resolve_seen(database: Database, seen: Sequence[Node], by: str, comment: str) -> int:
    """Resolves those of the jobs that still have the failure that they were read with, a portion at a time."""
    resolved = 0
    for first in range(0, len(seen), _PORTION):
        outcomes: Mapping[JobId, Outcome] = {node.id: node.outcome for node in seen[first : first + _PORTION]}
        async with database.transaction() as connection:
            forest, nodes = await trees.load_only(connection, outcomes)
            same = [node for node in nodes if node.own_status in FAILED and node.outcome[:3] == outcomes[node.id][:3]]
            await _resolve(connection, forest, same, by, comment)
        resolved += len(same)
    return resolved


async def trees_in_review(database: Database) -> list[JobId]:
    """Some of them, at random, so that those whose review fails cannot keep the others out."""
    query = "select root from anabranch.main_jobs where in_review order by random() limit 200"
    return [JobId(row[0]) for row in await database.fetch_by_index(query)]


async def end_review(database: Database, seen: Root) -> None:
    """Lets the tree take its true status, unless its status has changed since it was read."""
    async with database.transaction() as connection:
        forest = await trees.lock(connection, [seen.id.root])
        same = [root for root in forest.roots.values() if root.version == seen.version]
        await trees.apply(connection, forest, [amend(forest, root, "review", None) for root in same])


async def _resolve(connection: Connection, forest: Forest, nodes: Sequence[Node], by: str, comment: str) -> None:
    await trees.apply(connection, forest, [amend(forest, node, "resolve", by, comment) for node in nodes])
