"""What an operator's retry runs again, and how long an automatic one waits."""

import random
from collections import defaultdict

from .changes import parent_of
from .fold import Forest
from .ids import JobId
from .status import FAILED
from .tree import Node, Scenario, Source

BACKOFF_CEILING_SECONDS = 300.0


def backoff(first_seconds: float, failures: int) -> float:
    """Doubles with each failure, less up to a half at random."""
    return min(first_seconds * 2 ** min(failures - 1, 30), BACKOFF_CEILING_SECONDS) * random.uniform(0.5, 1)


def retry_targets(forest: Forest, job: Node, *, rerun: bool) -> list[Scenario]:
    """The jobs whose own code must run again. The forest holds the job's parent and its unsuccessful descendants.

    A source has no code apart from its parent's, so a source that itself failed reruns its parent.
    """
    if isinstance(job, Source):
        if rerun or _itself_failed(job):
            return [forest.scenario(job.parent)]
    elif isinstance(job, Scenario) and (rerun or not (job.children or job.outcome.children)):
        # A run that is asked for and has not begun needs no second asking.
        return [] if job.outcome.attempt == 0 and job.status not in FAILED and not rerun else [job]

    children: defaultdict[JobId | None, list[Node]] = defaultdict(list)
    for node in (*forest.sources.values(), *forest.leaves.values()):
        children[parent_of(node)].append(node)
    targets: list[Scenario] = []
    pending = [job]
    while pending:
        node = pending.pop()
        below = children[node.id]
        if isinstance(node, Scenario):
            sources = [child for child in below if isinstance(child, Source) and child.parent_run == node.run]
            if node.outcome.status in FAILED or any(map(_itself_failed, sources)):
                targets.append(node)
                continue
            below = sources
        pending += below
    return targets


def _itself_failed(source: Source) -> bool:
    return source.outcome.status in FAILED or source.fault is not None
