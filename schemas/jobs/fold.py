"""The fold: reports in, changed jobs out. The same reports give the same tree in any order and any number of times."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..values.encoding import clip
from .counters import EARLIER, EXPECTED, RESOLVED, SETTLED, SOURCES, Tally, bump, merge
from .ids import JobId, Place
from .mistakes import miscounted, warn
from .reports import Amendment, LeafReport, Report, RootReport, SettledReport, SettledRow, SourceReport
from .status import FAILED, FINAL, Status
from .tree import IMPLIED, REPORTS_LOST, UNCOUNTED, CodeNode, Leaf, Node, Outcome, Resolution, Root, SourceNode

_AMENDED = {
    "hold": "aborted",
    "lift": "let go on",
    "drain": "has no sure count, and its receivers have passed all that it sent",
    "overdue": "passed its deadline",
    "lose": "may have lost reports, which Kafka dropped unread",
    "extend": "got a new deadline",
    "retry": "retried what had failed below it",
}


@dataclass(slots=True)
class Forest:
    """Some trees, or as much of them as a batch of reports needs.

    That is: each job that a report names, and its ancestors; the unsuccessful sources of a job that
    leaves its run; and, for a source that closes, its subjobs outside the seqs that it expects.
    """

    now: int = 0
    roots: dict[int, Root] = field(default_factory=dict[int, Root])
    sources: dict[JobId, SourceNode] = field(default_factory=dict[JobId, SourceNode])
    leaves: dict[JobId, Leaf] = field(default_factory=dict[JobId, Leaf])
    latest_wins: frozenset[str] = frozenset()
    """The receivers of the channels that are set so. It may be left empty while nothing has failed."""

    def find(self, job: JobId) -> Node | None:
        return (
            self.leaves.get(job) if job.receiver else self.sources.get(job) if job.source else self.roots.get(job.root)
        )

    def code_node(self, job: JobId) -> CodeNode:
        return self.leaves[job] if job.receiver else self.roots[job.root]


class NodeChange(NamedTuple):
    node: Node
    previous: Status | None


class Folded(NamedTuple):
    """Children come before their parents throughout."""

    fresh: list[SettledReport]
    """Subjobs first heard of as `done` or `skipped`. They are the bulk of all work, so they never become nodes."""
    touched: list[NodeChange]
    """Every other job that must be written. Its status has changed unless it equals `previous`."""


class _Before(NamedTuple):
    outcome: Outcome
    descendants: Tally | None
    resolved: bool
    depth: int


def fold(forest: Forest, reports: Iterable[Report]) -> Folded:
    """Applies the reports to the forest, in place. Their roots must be in it."""
    return _Fold(forest).run(list(reports))


class _Fold:
    """First every job takes its highest outcome. Then statuses and tallies are settled from the bottom up."""

    def __init__(self, forest: Forest) -> None:
        self.forest, self.now = forest, forest.now
        self.before: dict[Node, _Before] = {}
        self.ended: dict[Node, int] = {}
        self.reviewed: set[Node] = set()
        self.gaps: dict[SourceNode, frozenset[int]] = {}

    def run(self, reports: Sequence[Report]) -> Folded:
        batches: list[SettledReport] = []
        # A subjob that also has a report of its own takes its reports in their order, so that its job log is right.
        single: defaultdict[tuple[JobId, str], set[int]] = defaultdict(set)
        for report in reports:
            if isinstance(report, LeafReport):
                single[report.place.id, report.id.receiver].add(report.id.seq)
        for report in reports:
            if isinstance(report, SettledReport):
                self._source(report.place)
                seqs = single.get((report.place.id, report.receiver))
                batches.append(self._single_out(report, seqs) if seqs else report)
            elif isinstance(report, LeafReport):
                self._report_leaf(report)
            elif isinstance(report, SourceReport):
                self._report_source(report)
            elif isinstance(report, RootReport):
                self._report_root(report)
            else:
                self._amend(report)
        fresh = self._sift(batches)
        self._mark_sources_left_behind()
        self._reset_expectations()
        for report in fresh:
            self._count_fresh(report)
        deepest_first = sorted(self.before.items(), key=lambda item: -item[1].depth)
        return Folded(fresh, [self._settle(node, before) for node, before in deepest_first])

    def _touch(self, node: Node, depth: int) -> None:
        if node not in self.before:
            descendants = node.descendants if node.children else None
            self.before[node] = _Before(node.outcome, descendants, node.resolution is not None, depth)

    def _root(self, root: int, generation: int) -> Root:
        node = self.forest.roots[root]
        self._touch(node, 0)
        if generation > node.generation:
            node.unheard_earlier = min(node.unheard_earlier + node.unheard_of_latest, UNCOUNTED)
            _leave_run(node)
            node.generation, node.outcome, node.started = generation, IMPLIED, None
            node.held, node.overdue, node.resolution = False, False, None
            node.deadline = self.now + node.allowance
        return node

    def _source(self, place: Place) -> SourceNode:
        node = self.forest.sources.get(place.id)
        if node is not None and node in self.before:
            return node
        unseen: list[Place] = []
        step: Place | None = place
        while step and self.forest.sources.get(step.id) not in self.before:
            unseen.append(step)
            step = step.above
        for step in reversed(unseen):
            # A source shows that its parent has begun that run.
            if step.above is None:
                parent = self._root(step.id.root, step.parent_run)
            else:
                parent = self._leaf(step.above, step.parent)
                self._offer(parent, IMPLIED._replace(run=step.parent_run), self.now, None)
            if step.id not in self.forest.sources:
                node = self.forest.sources[step.id] = SourceNode(step.id, started=self.now, path=step.path)
                node.generation, node.parent, node.parent_run = step.root.run, step.parent, step.parent_run
                self._add(node, parent, 2 * step.depth + 1)
            self._touch(self.forest.sources[step.id], 2 * step.depth + 1)
        return self.forest.sources[place.id]

    def _leaf(self, place: Place, job: JobId) -> Leaf:
        node = self.forest.leaves.get(job)
        if node is None:
            source = self.forest.sources[place.id]
            node = self.forest.leaves[job] = Leaf(job)
            self._add(node, source, 2 * place.depth + 2)
            _note_highest(source, job.receiver, job.seq)
        self._touch(node, 2 * place.depth + 2)
        return node

    def _add(self, node: Node, parent: Node, depth: int) -> None:
        """An abort covers the jobs that appear below it later, and so does the resolution of that abort."""
        self._touch(node, depth)
        if parent.held:
            node.held, node.resolution = True, parent.resolution

    def _offer(self, node: Node, outcome: Outcome, at: int, started: int | None, by: str | None = None) -> bool:
        old = node.outcome
        if isinstance(node, Leaf):
            node.note_repeat(outcome, at, started, self.ended.get(node, node.finished))
        if not outcome.outranks(old):
            if started is not None and node.started is not None and outcome[:2] == old[:2]:
                node.started = min(node.started, started)
            return False
        if isinstance(node, Leaf):
            if outcome.run > old.run:
                _leave_run(node)
            if by and node.history and node.started is not None and node.started < node.history[0][0]:
                node.history.insert(0, (node.started, None, "started"))  # Its time of creation, which a retry keeps.
            if outcome[:2] != old[:2]:
                node.started = at
        if node.resolution and not node.held and outcome[:3] != old[:3] and not outcome.restates(old):
            node.resolution = None
        if started is not None:
            node.started = started
        node.outcome, self.ended[node] = outcome, at
        if outcome.attempt >= 0 and outcome[:3] != old[:3]:
            node.note(at, by, str(outcome))
        return True

    def _amend(self, amendment: Amendment) -> None:
        root, change = self._root(amendment.root.id, 0), amendment.change
        node: Node = root
        if amendment.place:
            node = self._source(amendment.place)
            node = self._leaf(amendment.place, amendment.id) if amendment.id.receiver else node
        text = _AMENDED.get(change)
        if change == "lose":
            root.overdue, root.deadline = True, REPORTS_LOST
        elif change in ("overdue", "extend"):
            root.overdue = change == "overdue"
            root.deadline = root.deadline if root.overdue else self.now + root.allowance
        elif change == "account":
            root.unheard_earlier = 0
        elif change == "review":
            self.reviewed.add(root)
        elif change in ("hold", "lift"):
            node.held, node.resolution = change == "hold", None
        elif change == "resolve":
            node.resolution = Resolution(amendment.by or "", self.now, amendment.comment)
            text = f"resolved: {clip(amendment.comment, 300)}"
        elif change == "drain" and isinstance(node, SourceNode) and (drained := amendment.drained):
            node.drained, text = drained, drained.error or text
            node.resolution = None if drained.error else node.resolution
        if text:
            node.note(self.now, amendment.by, text)

    def _report_root(self, report: RootReport) -> None:
        root = self._root(report.root.id, report.root.run)
        if root.generation == report.root.run:
            self._offer(root, report.outcome, report.at, report.started, report.by)

    def _report_source(self, report: SourceReport) -> None:
        source = self._source(report.place)
        if source.outcome.attempt < 0 and report.outcome.status in FINAL and report.started is not None:
            source.note(report.started, None, "started")
        checkpointed = max(source.outcome.checkpointed, report.outcome.checkpointed)
        same_attempt, was_closed = source.outcome[:2] == report.outcome[:2], source.closed
        if self._offer(source, report.outcome, report.at, report.started):
            source.channel, source.orphaned = report.channel, source.orphaned or bool(source.unsent)
            if source.unsent and not was_closed:  # A publisher that outlived its run may have sent since its drain.
                source.drained = None
        if same_attempt and (outcome := source.outcome).checkpointed < checkpointed:
            # The next attempt resumes after these messages, so a close that counts fewer must not end their wait.
            detail = (outcome.detail or {}) | {"checkpointed": checkpointed}
            source.outcome = outcome._replace(children=max(outcome.children, checkpointed), detail=detail)

    def _report_leaf(self, report: LeafReport) -> None:
        source = self._source(report.place)
        leaf = self._leaf(report.place, report.id)
        outcome, answered = report.outcome, report.outcome.run if report.asked is None else report.asked
        if self._offer(leaf, outcome, report.at, report.started, report.by) and outcome.is_asking:
            leaf.awaited = outcome.run
        elif leaf.awaited is not None and outcome.status in FINAL and answered >= leaf.awaited:
            leaf.awaited = None
        if leaf.outcome.dropped and (source.held or source.deleted or leaf.deleted):
            # It had ended before the abort, and its message came a second time. A repeat of an earlier message may have
            # undone it, which nobody knew when they resolved the abort, so it does not take that resolution.
            # A deleted one is never sent again, so its tree would wait for ever.
            leaf.held = True
        if leaf.key is None:
            leaf.key = report.key
        if leaf.position is None:
            leaf.position = report.position

    def _sift(self, batches: list[SettledReport]) -> list[SettledReport]:
        """Keeps the rows that are news. The others go the way of any other report, as does a subjob that ran twice."""
        known: defaultdict[tuple[JobId, str], set[int]] = defaultdict(set)
        for job, leaf in self.forest.leaves.items() if batches else ():
            known[leaf.parent, job.receiver].add(job.seq)
        seen: defaultdict[tuple[JobId, str], set[int]] = defaultdict(set)
        named = [(batch, (batch.place.id, batch.receiver), {row[0] for row in batch.rows}) for batch in batches]
        for _, address, seqs in named:
            known[address] |= seqs & seen[address]
            seen[address] |= seqs
        fresh: list[SettledReport] = []
        for batch, address, seqs in named:
            held = self.forest.sources[batch.place.id].held
            if held or len(seqs) < len(batch.rows) or not seqs.isdisjoint(known[address]):
                batch = self._single_out(batch, seqs if held else known[address])
            if batch.rows:
                fresh.append(batch)
        return fresh

    def _single_out(self, batch: SettledReport, seqs: Container[int]) -> SettledReport:
        """Folds the rows with these seqs one by one. Returns a batch of the others, each of them once."""
        rows = list[SettledRow]()
        for seq, row in {row[0]: row for row in batch.rows}.items():
            if seq in seqs:
                self._report_leaf(batch.single_out(row))
            else:
                rows.append(row)
        kept = {row[0]: batch.details[row[0]] for row in rows if row[0] in batch.details}
        return batch._replace(rows=rows, details=kept)

    def _mark_sources_left_behind(self) -> None:
        for source in self.forest.sources.values():
            if source.superseded or not isinstance(parent := self.forest.find(source.parent), CodeNode):
                continue
            superseded = parent.run > source.parent_run
            orphaned = not (source.closed or source.orphaned) and parent.has_left(source.parent_run)
            if (superseded or orphaned) and parent in self.before:
                self._touch(source, self.before[parent].depth + 1)
                source.superseded, source.orphaned = superseded, source.orphaned or orphaned

    def _reset_expectations(self) -> None:
        """When a source closes, all its final subjobs so far count towards it, except for the strays."""
        closing = {
            node.id: node
            for node, before in self.before.items()
            if isinstance(node, SourceNode) and node.outcome is not before.outcome
        }
        for source in closing.values():
            for receiver, counts in list(source.children.items()):
                bump(source.children, receiver, SETTLED, -counts.get(SETTLED, 0))
                bump(source.children, receiver, EXPECTED, -counts.get(EXPECTED, 0))
            for receiver in source.receivers:
                counts = source.children.get(receiver, {})
                bump(source.children, receiver, SETTLED, sum(counts.get(status, 0) for status in FINAL))
                bump(source.children, receiver, EXPECTED, source.sent)
        for job, leaf in self.forest.leaves.items() if closing else ():
            source = closing.get(leaf.parent)
            if source and leaf.status in FINAL and job.receiver in source.receivers:
                bump(source.children, job.receiver, SETTLED, self._expected(source, job.receiver, [job.seq]) - 1)

    def _expected(self, source: SourceNode, receiver: str, seqs: list[int]) -> int:
        """How many of these seqs the source expects at that receiver."""
        if receiver not in source.receivers:
            return 0
        messages = source.outcome.children
        if not source.unsent and max(seqs) < messages:
            return len(seqs)
        if source not in self.gaps:
            self.gaps[source] = frozenset(source.unsent)
        return sum(seq < messages and seq not in self.gaps[source] for seq in seqs)

    def _count_fresh(self, report: SettledReport) -> None:
        source, seqs = self.forest.sources[report.place.id], [row[0] for row in report.rows]
        bump(source.children, report.receiver, report.outcome.status, len(seqs))
        bump(source.children, report.receiver, SETTLED, self._expected(source, report.receiver, seqs))
        _note_highest(source, report.receiver, max(seqs))

    def _settle(self, node: Node, before: _Before) -> NodeChange:
        previous, status = node.status if node.version else None, node.derive()
        if isinstance(node, Root):
            node.in_review = previous == "running" and status in FAILED and self._needs_review(node)
            status = "running" if node.in_review else status
        if status != previous:
            node.status, node.version = status, node.version + 1
            if (node.children or status != node.own_status) and (status in FINAL or previous in FINAL):
                node.note(self.now, None, f"became {status}")
        if isinstance(node, Root):
            node.overdue = node.overdue and not node.complete
            if previous in FINAL and status not in FINAL:
                node.deadline = self.now + node.allowance
        if status not in FINAL:
            node.finished = None
        elif status != previous or node.outcome is not before.outcome:
            node.finished = self.now if node.children else self.ended.get(node, self.now)

        if isinstance(node, Leaf):
            parent, group = self.forest.sources[node.parent], node.id.receiver
            if settled := (status in FINAL) - (previous in FINAL):
                bump(parent.children, group, SETTLED, settled * self._expected(parent, group, [node.id.seq]))
            _count_in(parent, group, node, previous, before)
        elif isinstance(node, SourceNode):
            self._count_source(node, previous, before)
            if status == "running" and not node.superseded and (mistake := miscounted(node)):
                warn(self.forest.roots[node.id.root], self.now, mistake)
        return NodeChange(node, previous)

    def _count_source(self, source: SourceNode, previous: Status | None, before: _Before) -> None:
        parent = self.forest.code_node(source.parent)
        if source.detached:
            source.detached, previous, before = False, None, before._replace(descendants=None)
        if previous is None and source.parent_run < parent.run:
            bump(parent.children, SOURCES, EARLIER, 1)
            if isinstance(parent, Root) and 0 < parent.unheard_earlier < UNCOUNTED:
                parent.unheard_earlier -= 1
        _count_in(parent, SOURCES, source, previous, before)

    def _needs_review(self, root: Root) -> bool:
        """Whether it would end with failures that a later message may clear. Nobody should see it fail for those."""
        if root in self.reviewed or root.overdue or root.own_status in FAILED:
            return False
        below = root.descendants
        failing = {name for name, counts in below.items() if name != SOURCES and not FAILED.isdisjoint(counts)}
        return bool(failing) and (EARLIER in below[SOURCES] or not failing.isdisjoint(self.forest.latest_wins))


def _count_in(parent: Node, group: str, node: Node, previous: Status | None, before: _Before) -> None:
    if node.status != previous:
        bump(parent.children, group, node.status, 1)
        if previous:
            bump(parent.children, group, previous, -1)
    if resolved := (node.resolution is not None) - before.resolved:
        bump(parent.children, group, RESOLVED, resolved)
    if before.descendants:
        merge(parent.deeper, before.descendants, -1)
    merge(parent.deeper, node.children)
    merge(parent.deeper, node.deeper)


def _leave_run(job: CodeNode) -> None:
    if latest := job.latest_sources:
        bump(job.children, SOURCES, EARLIER, latest)


def _note_highest(source: SourceNode, receiver: str, seq: int) -> None:
    if seq > source.highest.get(receiver, -1):
        source.highest[receiver] = seq
