"""What an abort, a retry and the passing of time do to a tree.

Each takes a forest that holds the jobs in question, their parents, and their descendants that are not `done`.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from .fold import Forest
from .ids import JobId
from .reports import Amendment, Amends, Report, RootReport
from .status import FAILED, FINAL
from .tree import RULED, Leaf, Node, Outcome, Root, Scenario, Source, parent_of
from .values import SECOND


def amend(forest: Forest, node: Node, change: Amends, by: str | None) -> Amendment:
    if isinstance(node, Root):
        return Amendment(node.ref, None, node.id, change, by)
    source = forest.sources[JobId(*node.id[:2])]
    return Amendment(source.root, source.place, node.id, change, by)


def abort(forest: Forest, jobs: Iterable[Node], by: str | None, reason: str) -> list[Report]:
    """Holds each unfinished job and its unfinished descendants. Those not yet created inherit the hold."""
    children, reports, seen = _children(forest), list[Report](), set[Node]()
    pending = list(jobs)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += children[node.id]
            if is_open(node):
                reports.append(amend(forest, node, "hold", by))
                if isinstance(node, Root) and node.outcome.status not in FINAL:
                    reports.append(_rule(forest, node, Outcome(RULED, 1, "aborted", 0, {"error": reason}), by))
    return reports


def is_open(node: Node) -> bool:
    return node.status not in FINAL or (isinstance(node, Root) and node.overdue)


class Retry(NamedTuple):
    reruns: list[Scenario]
    """The jobs whose own code must run again."""
    lifts: list[Node]
    """Aborted jobs that need only be let go on."""


def plan_retry(forest: Forest, jobs: Iterable[Node], *, rerun: bool) -> Retry:
    """A source has no code apart from its parent's, so a source that itself failed reruns its parent."""
    children, reruns, lifts, pending = _children(forest), dict[Scenario, None](), dict[Node, None](), list[Node]()
    for job in jobs:
        if isinstance(job, Source) and (rerun or _itself_failed(job)):
            reruns[forest.scenario(job.parent)] = None
        elif isinstance(job, Scenario) and (rerun or not (job.children or job.outcome.children)):
            # A run that is asked for and has not begun needs no second asking.
            if rerun or job.outcome.attempt != 0 or job.status in FAILED:
                reruns[job] = None
        else:
            pending.append(job)
    seen = set[Node]()
    while pending:
        node = pending.pop()
        if node in seen or node in reruns or node.deleted:
            continue
        seen.add(node)
        below = children[node.id]
        if isinstance(node, Scenario):
            below = [child for child in below if isinstance(child, Source) and child.parent_run == node.run]
            stopped = node.held or (isinstance(node, Root) and node.overdue)
            unfinished = stopped and node.outcome.status not in FINAL
            if unfinished or node.outcome.status in FAILED or any(map(_itself_failed, below)):
                reruns[node] = None
                continue
        if node.held:
            lifts[node] = None
        pending += below
    # A main job that runs again publishes everything afresh.
    whole = {node.id.root for node in reruns if isinstance(node, Root)}
    return Retry(
        [node for node in reruns if not (isinstance(node, Leaf) and node.id.root in whole)],
        [node for node in lifts if node.id.root not in whole],
    )


def ring_alarm(forest: Forest, root: Root) -> list[Report]:
    """What becomes of a main job whose time is up, unless that is its `max_run_time`, which aborts it."""
    if root.start_by is not None and root.start_by <= forest.now:
        return [_rule(forest, root, Outcome(RULED, 0, "expired", 0, {"error": "it did not start within `valid_for`"}))]
    if root.status in FINAL or root.deadline > forest.now:
        return []
    if root.own_status in ("new", "retry"):
        error = f"no robot took it before its deadline of {root.allowance / SECOND:g} s"
        return [_rule(forest, root, Outcome(RULED, 0, "error", 0, {"error": error}))]
    return [amend(forest, root, "overdue", None)]


def _rule(forest: Forest, root: Root, outcome: Outcome, by: str | None = None) -> RootReport:
    return RootReport(root.ref, outcome, forest.now, by=by)


def _children(forest: Forest) -> defaultdict[JobId | None, list[Node]]:
    children: defaultdict[JobId | None, list[Node]] = defaultdict(list)
    for node in (*forest.sources.values(), *forest.leaves.values()):
        children[parent_of(node)].append(node)
    return children


def _itself_failed(node: Node) -> bool:
    return isinstance(node, Source) and (node.outcome.status in FAILED or node.fault is not None)
