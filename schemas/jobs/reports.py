"""What the fold takes in. Events, robots' reports and operators' changes all become these."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

from ..kafka.events import ReceiverFinished, ScenarioEnd, SourceClosed, SourceCount, TreeEvent
from ..kafka.records import Content
from ..values.encoding import encode, encode_result
from .ids import JobId, Place, RootRef, locate, parse_root
from .tree import Drained, Outcome

SettledRow = tuple[int, bytes | None, int, int, int]
"""seq, key, position, start, end."""


class RootReport(NamedTuple):
    root: RootRef
    outcome: Outcome
    at: int
    started: int | None = None
    by: str | None = None


class SourceReport(NamedTuple):
    root: RootRef
    place: Place
    channel: str
    outcome: Outcome
    at: int
    started: int | None = None
    cursor: bytes | None = None
    """Of a checkpoint, whose outcome is `running` with a count."""


class LeafReport(NamedTuple):
    root: RootRef
    place: Place
    receiver: str
    seq: int
    outcome: Outcome
    at: int
    started: int | None = None
    key: bytes | None = None
    position: int | None = None
    message: Content | None = None
    by: str | None = None
    asked: int | None = None
    """The retry that it is about, or 0 for none. Without it, it is about every retry up to its run."""

    @property
    def id(self) -> JobId:
        return JobId(self.root.id, self.place.id.source, self.receiver, self.seq)


class SettledReport(NamedTuple):
    """Many receiver subjobs that ended `done` or `skipped`, and opened no source."""

    root: RootRef
    place: Place
    receiver: str
    outcome: Outcome
    rows: list[SettledRow]
    details: Mapping[int, bytes] = {}
    """By seq, the JSON of each outcome's `detail` that is not empty."""
    asked: int | None = None

    def single_out(self, row: SettledRow) -> LeafReport:
        seq, key, position, started, ended = row
        outcome = self.outcome._replace(detail=from_json(detail)) if (detail := self.details.get(seq)) else self.outcome
        subjob = self.root, self.place, self.receiver, seq
        return LeafReport(*subjob, outcome, ended, started, key, position, asked=self.asked)


Amends = Literal[
    "hold", "lift", "resolve", "drain", "attach", "overdue", "lose", "extend", "account", "review", "retry"
]
"""`attach` only settles a source anew, and `retry` only writes to the job log.

`account` says that no earlier run has a source that is not known.
"""


class Amendment(NamedTuple):
    """The platform's change to a stored job. Unlike reports, these are made in order, under the tree's lock."""

    root: RootRef
    place: Place | None
    id: JobId
    change: Amends
    by: str | None
    comment: str = ""
    """Of `resolve`."""
    drained: Drained | None = None
    """Of `drain`."""


Report = RootReport | SourceReport | LeafReport | SettledReport | Amendment


def scenario_outcome(end: ScenarioEnd, run: int = 0, attempt: int = 1) -> Outcome:
    detail = _detail(end) if end.state is None else (_detail(end) or {}) | {"state": end.state}
    return Outcome(run, attempt, end.status, end.sources or 0, detail)


def to_report(event: TreeEvent, timestamp: int, default_receivers: Callable[[SourceCount], list[str]]) -> Report:
    """It goes by `type`, since `isinstance` is slow on a pydantic model."""
    root, at = parse_root(event.root), timestamp if event.at is None else event.at
    if event.type == "job.finished":
        return RootReport(root, scenario_outcome(event, event.run, event.attempt), at, event.started)
    place = locate(event.root, event.source)
    if event.type == "receiver.batch":
        details = {seq: b'{"metadata":{"skipped":%b}}' % encode(reason) for seq, reason in event.reasons}
        details |= {seq: b'{"result":%b}' % encode_result(result) for seq, result in event.results}
        outcome = Outcome(event.run, event.attempt, event.status)
        return SettledReport(root, place, event.receiver, outcome, event.done, details, event.asked)
    if event.type == "source.opened":
        return SourceReport(root, place, event.channel, Outcome(event.run, event.attempt, "running"), at, at)
    if event.type == "source.checkpoint":
        detail = _for_whom(event, default_receivers) | {"checkpointed": event.messages}
        outcome = Outcome(event.run, event.attempt, "running", event.messages, detail)
        return SourceReport(root, place, event.channel, outcome, at, cursor=encode(event.cursor))
    if event.type == "source.closed":
        detail = (_detail(event) or {}) | _for_whom(event, default_receivers)
        if unsent := sorted({seq for seq in event.unsent if seq < event.messages}):
            detail["unsent"] = unsent
        outcome = Outcome(event.run, event.attempt, event.status, event.messages, detail)
        return SourceReport(root, place, event.channel, outcome, at, event.started)
    subjob = root, place, event.receiver, event.seq
    if event.type == "receiver.started":
        return LeafReport(*subjob, Outcome(event.run, event.attempt, "running"), at, at, event.key, event.position)
    detail = (_detail(event) or {}) | {"dropped": True} if event.dropped else _detail(event)
    detail = (detail or {}) | {"asked": event.asked} if event.asked else detail
    outcome = Outcome(event.run, event.attempt, event.status, event.sources, detail)
    return LeafReport(*subjob, outcome, at, event.started, event.key, event.position, event.message, asked=event.asked)


def _for_whom(event: SourceCount, default_receivers: Callable[[SourceCount], list[str]]) -> dict[str, Any]:
    named = default_receivers(event) if event.receivers is None else event.receivers
    return {"receivers": sorted(set(named))}


def _detail(event: ScenarioEnd | SourceClosed | ReceiverFinished) -> dict[str, Any] | None:
    fields = {"error": event.error, "result": event.result, "metadata": event.metadata}
    return {name: value for name, value in fields.items() if value is not None} or None
