"""What an abort, a retry, a resolve and the passing of time do to a tree.

Each takes a forest that holds the jobs in question, their parents, and their descendants that are not `done`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..values.encoding import SECOND
from .fold import Forest
from .ids import JobId
from .reports import Amendment, Amends, Report, RootReport
from .status import FAILED, FINAL
from .tree import ASKED_AGAIN, RUN_FINAL_VERDICT, CodeNode, Leaf, Node, Outcome, Root, SourceNode, parent_of

REPEAT_SECONDS = 5
"""For so long after an operator's retry, another of the same job is taken for a second click."""


def amend(forest: Forest, node: Node, change: Amends, by: str | None, comment: str = "") -> Amendment:
    if isinstance(node, Root):
        return Amendment(node.ref, None, node.id, change, by, comment)
    place = forest.sources[node.parent if isinstance(node, Leaf) else node.id].place
    return Amendment(place.root, place, node.id, change, by, comment)


def abort(forest: Forest, jobs: Iterable[Node], by: str | None, reason: str) -> list[Report]:
    """Holds each unfinished job and its unfinished descendants. Those not yet created inherit the hold."""
    reports: list[Report] = []
    for node in filter(is_open, _walk(forest, jobs)):
        reports.append(amend(forest, node, "hold", by))
        if isinstance(node, Root) and node.outcome.status not in FINAL:
            reports.append(_rule(forest, node, Outcome(RUN_FINAL_VERDICT, 1, "aborted", 0, {"error": reason}), by))
    return reports


def is_open(node: Node) -> bool:
    return node.status not in FINAL or (isinstance(node, Root) and node.overdue)


class Retry(NamedTuple):
    reruns: list[CodeNode]
    """The jobs whose own code must run again."""
    holds: list[Node]
    """The aborted jobs that must be let go on."""
    deleted: list[Node]
    """Deleted subjobs that count as failures. Only a resolve reaches them."""


def plan_retry(forest: Forest, jobs: Iterable[Node]) -> Retry:
    """Finds all that has failed at or below the jobs, in any of their runs, and is not resolved."""
    reruns, holds, deleted = dict[CodeNode, None](), list[Node](), list[Node]()
    named = [job for job in jobs if not _is_waiting_to_run(job)]
    for job in named:
        if isinstance(job, CodeNode) and _has_only_its_own_code(job):
            reruns[job] = None
    for node in _walk(forest, named, lambda node: not node.deleted):
        if node.deleted:
            deleted += [node] * (node.status in FAILED)
        elif not node.resolution:
            holds += [node] * node.held
            if isinstance(node, CodeNode) and _own_code_failed(node):
                reruns[node] = None
            elif isinstance(node, SourceNode) and not node.superseded and (node.outcome.status in FAILED or node.fault):
                # A source has no code apart from its parent's.
                reruns[forest.code_node(node.parent)] = None
    return Retry(list(reruns), holds, deleted)


def plan_rerun(forest: Forest, jobs: Iterable[Node]) -> Retry:
    """The jobs' own code runs again, whatever became of it. What an abort holds of their earlier runs stays held."""
    owners = (job if isinstance(job, CodeNode) else forest.code_node(parent_of(job) or job.id) for job in jobs)
    return Retry(list(dict.fromkeys(owners)), [], [])


def find_postponed(plan: Retry) -> set[JobId]:
    """The dropped subjobs that need only their abort lifted, because the dispatcher must choose when to send them.

    Their receiver has retries queued from before the abort, which it may yet drop, and which they must not pass.
    """
    held = [node for node in plan.holds if isinstance(node, Leaf)]
    unsettled = {(leaf.id.root, leaf.id.receiver) for leaf in held if leaf.awaited is not None}
    return {leaf.id for leaf in held if leaf.outcome.dropped and (leaf.id.root, leaf.id.receiver) in unsettled}


def repeats_a_retry(job: CodeNode, now: int) -> bool:
    """Whether an operator's retry of its code was a moment ago, or is still on its way, and nothing has failed since.

    A message that is on its way cannot be called back, so a second would run beside it.
    """
    if job.status in FAILED or job.own_status in FAILED:
        return False
    if isinstance(job, Leaf) and job.is_queued:
        return True
    return any(by and text == ASKED_AGAIN and abs(now - at) < REPEAT_SECONDS * SECOND for at, by, text in job.history)


def needs_no_retry(job: Node) -> bool:
    """Whether it has ended well, or has not failed and has nothing below it that could have."""
    return job.status not in FAILED and (job.status in FINAL or not job.children)


def find_failures(forest: Forest, jobs: Iterable[Node]) -> list[Node]:
    """The jobs and their descendants that have an unresolved failure of their own, parents before their children."""
    return [node for node in _walk(forest, jobs) if node.own_status in FAILED]


def find_earlier_failures(forest: Forest, jobs: Iterable[Node]) -> list[Node]:
    """`find_failures` in what the jobs' earlier runs published."""
    runs = {job.id: job.run for job in jobs if isinstance(job, CodeNode)}
    earlier = [each for each in forest.sources.values() if each.parent_run < runs.get(each.parent, 0)]
    return find_failures(forest, earlier)


def _is_waiting_to_run(job: Node) -> bool:
    """A run that is asked for and has not begun needs no second asking."""
    return job.outcome.attempt == 0 and job.status not in FINAL and not job.children


def _has_only_its_own_code(job: CodeNode) -> bool:
    """Then a retry can only mean that code, even if it is `done` or hangs."""
    hangs = job.outcome.status == "running" and not job.latest_sources
    return hangs or not (job.children or job.outcome.children)


def _own_code_failed(job: CodeNode) -> bool:
    """A subjob that is aborted and has not ended needs no second delivery: its worker still has the first."""
    if isinstance(job, Root) and job.overdue and job.outcome.status not in FINAL:
        return True
    return job.outcome.status in FAILED and not (isinstance(job, Leaf) and job.is_queued)


def enforce_deadline(forest: Forest, root: Root) -> list[Report]:
    """What becomes of a main job whose time is up, unless that is its `max_run_time`, which aborts it."""
    if root.start_by is not None and root.start_by <= forest.now:
        error = "it did not start within `valid_for`"
        return [_rule(forest, root, Outcome(RUN_FINAL_VERDICT, 0, "expired", 0, {"error": error}))]
    if root.status in FINAL or root.waits_for_turn or root.deadline > forest.now:
        return []
    if root.own_status in ("new", "retry"):
        error = f"no robot took it before its deadline of {root.allowance / SECOND:g} s"
        return [_rule(forest, root, Outcome(RUN_FINAL_VERDICT, 0, "error", 0, {"error": error}))]
    return [amend(forest, root, "overdue", None)]


def _rule(forest: Forest, root: Root, outcome: Outcome, by: str | None = None) -> RootReport:
    return RootReport(root.ref, outcome, forest.now, by=by)


def _walk(forest: Forest, jobs: Iterable[Node], enters: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The jobs and their loaded descendants, each once, level by level."""
    children: defaultdict[JobId | None, list[Node]] = defaultdict(list)
    for node in (*forest.sources.values(), *forest.leaves.values()):
        children[parent_of(node)].append(node)
    found = list(seen := dict.fromkeys(jobs))
    for node in found:
        if node.id in children and enters(node):
            found += (child for child in children[node.id] if child not in seen)
    return found
