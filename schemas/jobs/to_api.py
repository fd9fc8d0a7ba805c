"""A job of a tree in the words of the API."""

from typing import Any

from ..kafka.status_changes import name_of
from ..values.encoding import SECOND, to_time
from .counters import EXPECTED, RESOLVED, SETTLED, SOURCES, Tally, count
from .ids import hex_id
from .mistakes import warnings
from .models import JobInfo, Progress, ResolutionInfo
from .operator_actions import is_open
from .status import FINAL, STATUSES
from .tree import COMMITTED, REPORTS_LOST, CodeNode, Leaf, Node, Root, SourceNode, parent_of


def describe_job(
    node: Node, now: int, *, flow: str, created: int, awaited_robot: str | None = None, **stored: Any
) -> JobInfo:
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
    elif isinstance(node, SourceNode):
        fields |= {"channel": node.channel, "messages": node.sent if node.closed else None}
    elif isinstance(node, Leaf):
        fields |= {"seq": node.id.seq, "key": None if node.key is None else node.key.decode()}
    fields |= stored
    fields["metadata"] = stored.get("metadata", {}) | detail.get("metadata", {})
    return JobInfo(
        id=str(node.id),
        parent_id=parent and str(parent),
        root_id=hex_id(node.id.root),
        kind=node.id.kind,
        flow=flow,
        name=name_of(node, flow),
        status=node.status,
        version=node.version,
        created_at=to_time(created),
        started_at=None if node.started is None else to_time(node.started),
        finished_at=None if node.finished is None else to_time(node.finished),
        duration=None if node.started is None else max((node.finished or now) - node.started, 0) / SECOND,
        result=COMMITTED if node.outcome.presumed_done else detail.get("result"),
        error=_error(node, below),
        counts={status: count(below, status) for status in STATUSES},
        receivers={name: _progress(counts) for name, counts in sorted(below.items()) if name != SOURCES},
        waiting_for=waiting_for(node, awaited_robot) if is_open(node) else [],
        resolution=(known := node.resolution)
        and ResolutionInfo(by=known.by, at=to_time(known.at), comment=known.comment),
        resolved=count(below, RESOLVED),
        **fields,
    )


def waiting_for(node: Node, awaited_robot: str | None = None) -> list[str]:
    """`awaited_robot` says what kind of robot a main job lacks, if more is known than that none has taken it."""
    reasons = [reason] if (reason := _own_wait(node, awaited_robot)) else []
    for name, counts in sorted(node.descendants.items()):
        if counts.get(SETTLED, 0) < counts.get(EXPECTED, 0):
            reasons.append(f"{name}: {counts.get(SETTLED, 0)} of {counts[EXPECTED]}")
        elif name != SOURCES and (unfinished := counts.get("running", 0) + counts.get("retry", 0)):
            reasons.append(f"{name}: {unfinished} more than were expected")
    return reasons + warnings(node) if isinstance(node, Root) else reasons


def _own_wait(node: Node, awaited_robot: str | None) -> str | None:
    if isinstance(node, SourceNode):
        if node.draining:
            why = "Kafka may have messages that it did not acknowledge" if node.closed else "it was never closed"
            return f"its receivers to pass all that it sent, since {why}"
        return None if node.closed or node.drained else "the source to close"
    if isinstance(node, Leaf) and node.awaits_redelivery:
        return "the dispatcher to send its message again"
    if node.outcome.status == "running":
        return "its own code to end"
    if isinstance(node, Leaf) and node.is_queued and node.outcome.status in FINAL:
        return f"a report with `asked` {node.awaited}, since what has ended was not its latest retry"
    if node.outcome.status not in FINAL:
        return (awaited_robot or "a robot to take it") if isinstance(node, Root) else "its next attempt"
    if isinstance(node, CodeNode) and (outstanding := node.sources_outstanding):
        finished = sum(node.children.get(SOURCES, {}).get(status, 0) for status in FINAL)
        return f"sources: {finished} of {finished + outstanding}"
    if isinstance(node, Root) and node.unheard_earlier:
        return "the dispatcher to see that the rollup has read all that its earlier runs reported"
    if isinstance(node, Root) and node.in_review:
        return "the dispatcher to see whether later messages clear its failures"
    return None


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
    if isinstance(node, SourceNode) and node.fault and not node.held:
        return node.fault
    if node.status != "error":
        return None
    failed = [f"{counts['error']} at {name}" for name, counts in sorted(below.items()) if name and "error" in counts]
    if failed:
        return f"subjobs failed: {', '.join(failed)}"
    return f"sources failed: {count(below, 'error')}" if count(below, "error") else None
