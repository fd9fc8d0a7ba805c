"""A job of a tree in the words of the API."""

from typing import Any

from .changes import name_of
from .controls import is_open
from .jobs import JobInfo, Progress
from .status import FINAL, STATUSES
from .tally import EXPECTED, SETTLED, SOURCES, Tally, count
from .tree import REPORTS_LOST, Leaf, Node, Root, Scenario, Source, parent_of
from .values import SECOND, to_time


def describe_job(node: Node, now: int, *, flow: str, created: int, **stored: Any) -> JobInfo:
    """`stored` holds the fields that come from the main job's row, or the job's own, as they are."""
    detail, below, parent = node.outcome.detail or {}, node.descendants, parent_of(node)
    fields: dict[str, Any] = {
        "attempt": max(node.outcome.attempt, 0),
        "run": max(node.outcome.run, 0),
        "launch": "subjob",
    }
    if isinstance(node, Root):
        fields |= {"run": node.generation, "root": str(node.ref)}
        stored["attempt"] = max(stored["attempt"], fields["attempt"])
    elif isinstance(node, Source):
        fields |= {"channel": node.channel, "messages": node.sent if node.closed else None}
    elif isinstance(node, Leaf):
        fields |= {"seq": node.id.seq, "key": None if node.key is None else node.key.decode()}
    fields |= stored
    fields["metadata"] = stored.get("metadata", {}) | detail.get("metadata", {})
    return JobInfo(
        id=str(node.id),
        parent_id=parent and str(parent),
        root_id=f"{node.id.root:016x}",
        kind=node.id.kind,
        flow=flow,
        name=name_of(node, flow),
        status=node.status,
        version=node.version,
        created_at=to_time(created),
        started_at=None if node.started is None else to_time(node.started),
        finished_at=None if node.finished is None else to_time(node.finished),
        duration=None if node.started is None else max((node.finished or now) - node.started, 0) / SECOND,
        result=detail.get("result"),
        error=_error(node, below),
        counts={status: count(below, status) for status in STATUSES},
        receivers={name: _progress(counts) for name, counts in sorted(below.items()) if name != SOURCES},
        waiting_for=waiting_for(node) if is_open(node) else [],
        **fields,
    )


def waiting_for(node: Node) -> list[str]:
    reasons: list[str] = []
    if node.outcome.status not in FINAL:
        if isinstance(node, Source):
            reasons.append("the source to close")
        elif node.outcome.status == "running":
            reasons.append("its own code to end")
        else:
            reasons.append("a robot to take it" if isinstance(node, Root) else "its next attempt")
    elif isinstance(node, Scenario) and (outstanding := node.sources_outstanding):
        finished = sum(node.children.get(SOURCES, {}).get(status, 0) for status in FINAL)
        reasons.append(f"sources: {finished} of {finished + outstanding}")
    for name, counts in sorted(node.descendants.items()):
        if counts.get(SETTLED, 0) < counts.get(EXPECTED, 0):
            reasons.append(f"{name}: {counts.get(SETTLED, 0)} of {counts[EXPECTED]}")
    return reasons


def _progress(counts: dict[str, int]) -> Progress:
    return Progress(
        counts={status: counts[status] for status in STATUSES if status in counts},
        expected=counts.get(EXPECTED, 0),
        finished=counts.get(SETTLED, 0),
    )


def _error(node: Node, below: Tally) -> str | None:
    if isinstance(node, Root) and node.overdue:
        why = f"past its deadline of {node.allowance / SECOND:g} s"
        if node.deadline == REPORTS_LOST:
            why = "reports were lost: Kafka dropped events before the rollup read them"
        return f"{why}, waiting for {'; '.join(waiting_for(node))}"
    if error := (node.outcome.detail or {}).get("error"):
        return error
    if isinstance(node, Source) and node.fault and not node.held:
        return node.fault
    if node.status != "error":
        return None
    failed = [f"{counts['error']} at {name}" for name, counts in sorted(below.items()) if name and "error" in counts]
    if failed:
        return f"subjobs failed: {', '.join(failed)}"
    return f"sources failed: {count(below, 'error')}" if count(below, "error") else None
