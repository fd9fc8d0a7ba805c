"""The jobs of a tree, and the rule that gives each its status."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..limits import HISTORY_ENTRIES, RUN_MAX
from ..values.encoding import clip, encode
from .counters import EARLIER, EXPECTED, SETTLED, SOURCES, Tally, combined, count
from .ids import JobId, Place, RootRef, locate
from .status import FAILED, FINAL, PRECEDENCE, STATUSES, Status, worst

# Reports from outside carry runs from 0 to RUN_MAX. The platform's own word ranks below or above them all.
RUN_PROVISIONAL = -1
"""What the platform presumes of a main job until its scenario says otherwise."""
RUN_FINAL_VERDICT = RUN_MAX + 1
"""A verdict on a main job's run, such as a lost lease, that no report can overturn."""
REPORTS_LOST = 0
"""The deadline of a tree that is given up early, because reports that it waits for may never come."""
COMMITTED = "committed by its group"
"""All that is known of a subjob that is `done` at an observed receiver."""
ASKED_AGAIN = "asked to run again"
"""The job log's entry for a run that has not begun."""
DELIVERED_AGAIN = "was delivered again"
"""The job log's entry for a run that nobody asked for, as after a crash. It is part of the stored format."""
NOT_RETRIED = "not retried"
"""Begins the error of a retry that was refused before it reached the handler. It is part of the stored format."""
UNCOUNTED = 2**31 - 1
"""Stands for the number of sources of a run that ended without stating it."""


class Outcome(NamedTuple):
    """What a job's own code was last heard to be doing."""

    run: int
    attempt: int
    """0 is a run that is asked for and has not begun."""
    status: Status
    children: int = 0
    """The sources that a job opened, or the messages that a source published."""
    detail: dict[str, Any] | None = None
    """`error`, `result` and `metadata`. A source's also holds `receivers` and `unsent`, a subjob's `dropped` and
    `asked`, and a main job's `state`."""

    @property
    def checkpointed(self) -> int:
        """Of a source: how many messages lie before its last checkpoint."""
        return self.detail.get("checkpointed", 0) if self.detail else 0

    @property
    def dropped(self) -> bool:
        """Whether a worker gave the message up because of an operator's abort."""
        return self.status == "aborted" and "dropped" in (self.detail or ())

    @property
    def presumed_done(self) -> bool:
        """Only an observed receiver's subjob is `done` without a report."""
        return self.run == RUN_PROVISIONAL and self.status == "done"

    @property
    def is_asking(self) -> bool:
        """Of a subjob: it asks for a retry, which its `run` names."""
        return self.attempt == 0 and self.status == "retry"

    def restates(self, other: "Outcome") -> bool:
        """Whether both are the same end of one retry, which a worker reports anew when it gets the retry again."""
        return "asked" in (self.detail or ()) and (self.status, self.detail) == (other.status, other.detail)

    def outranks(self, other: "Outcome") -> bool:
        """A total order, so that reports may come in any order and any number of times."""
        mine = self.run, self.attempt, PRECEDENCE[self.status], self.children
        theirs = other.run, other.attempt, PRECEDENCE[other.status], other.children
        if mine != theirs:
            return mine > theirs
        return self.detail is not None and (other.detail is None or encode(self.detail) > encode(other.detail))

    def __str__(self) -> str:
        if self.attempt == 0 and self.status not in FINAL:
            return "created" if self.status == "new" else ASKED_AGAIN
        if self.presumed_done:
            return COMMITTED
        error = (self.detail or {}).get("error")
        verbs = {"running": "started", "retry": "failed, and will be tried again"}
        verb = verbs.get(self.status, f"ended {self.status}")
        text = f"attempt {self.attempt} {verb}" if self.attempt > 1 else verb
        return f"{text}: {clip(error, 300)}" if error else text


IMPLIED = Outcome(RUN_PROVISIONAL, -1, "running")
"""The outcome of a job that is known only from its children."""

History = list[tuple[int, str | None, str]]
"""The job log: when, who, and what."""


class Resolution(NamedTuple):
    """Why a job's own failure no longer counts. It lasts until the job's outcome changes."""

    by: str
    at: int
    comment: str


class Drained(NamedTuple):
    """How the wait ended for the messages of a source that has no sure count."""

    status: Status = "skipped"
    error: str | None = None


@dataclass(slots=True, eq=False)
class Node:
    """Not an ABC, which would slow every `isinstance`."""

    id: JobId
    outcome: Outcome = IMPLIED
    status: Status = "new"
    version: int = 0
    """How many statuses the job has had. 0 means that it is not stored yet."""
    started: int | None = None
    finished: int | None = None
    held: bool = False
    """An operator aborted it. Reports are still kept, but do not show until an operator retries."""
    history: History = field(default_factory=History)
    children: Tally = field(default_factory=Tally)
    deeper: Tally = field(default_factory=Tally)
    deleted: bool = False
    resolution: Resolution | None = None

    @property
    def descendants(self) -> Tally:
        return combined(self.children, self.deeper)

    @property
    def own_status(self) -> Status:
        """Its status if it had no children."""
        status = "aborted" if self.held else self._reported_status()
        return "skipped" if self.resolution and status in FAILED else status

    def _reported_status(self) -> Status:
        return self.outcome.status

    def note(self, at: int, by: str | None, text: str) -> None:
        self.history.append((at, by, text))
        del self.history[1 : 1 - HISTORY_ENTRIES]

    def derive(self) -> Status:
        """The status that follows from its outcome and its children."""
        raise NotImplementedError

    def _rolled_up(self) -> Status:
        if not self.children:
            return self.own_status
        errors, aborts = count(self.children, "error", "expired"), count(self.children, "aborted")
        return worst(self.own_status, errors=errors > 0, aborts=aborts > 0)


@dataclass(slots=True, eq=False)
class CodeNode(Node):
    """A job that runs code and may open sources. Its tallies hold the sources of all its runs."""

    @property
    def run(self) -> int:
        return self.outcome.run

    def has_left(self, run: int) -> bool:
        """Whether nobody is left to close the sources of that run."""
        return self.run > run

    @property
    def latest_sources(self) -> int:
        """How many sources of its latest run are known."""
        known = self.children.get(SOURCES)
        return sum(known.get(status, 0) for status in STATUSES) - known.get(EARLIER, 0) if known else 0

    @property
    def sources_outstanding(self) -> int:
        """Sources cannot be told from strays by a count, so every known one is waited for."""
        unheard_of = 0 if self.held else max(self.outcome.children - self.latest_sources, 0)
        return unheard_of + self.children.get(SOURCES, {}).get("running", 0)

    def derive(self) -> Status:
        if self.own_status not in FINAL:
            return self.own_status
        return "running" if self.sources_outstanding else self._rolled_up()


@dataclass(slots=True, eq=False)
class Root(CodeNode):
    """A main job."""

    flow: str = ""
    department: str = ""
    created: int = 0
    generation: int = 0
    """Its run as the platform numbers them: the suffix of the `root` that its scenario is handed."""
    expires: int | None = None
    max_run_time: int | None = None
    allowance: int = 0
    """How long the tree may stay open. It counts afresh whenever the tree opens again."""
    deadline: int = 0
    overdue: bool = False
    unheard_earlier: int = 0
    """How many sources its earlier runs may have opened that are not known yet.

    A robot reports to PostgreSQL, so a later run's end can overtake the events of an earlier one.
    """
    in_review: bool = False
    """It is complete, and stays `running` until the dispatcher has seen whether later messages clear its failures."""
    concurrency_key: str = ""
    takes_turns: bool = False
    queued: bool = False
    """Its code may not run until it is given a turn."""

    @property
    def waits_for_turn(self) -> bool:
        """Its deadline does not run meanwhile."""
        return self.queued and self.own_status in ("new", "retry")

    @property
    def run(self) -> int:
        return self.generation

    @property
    def ref(self) -> RootRef:
        return RootRef(self.id.root, self.generation)

    @property
    def complete(self) -> bool:
        return CodeNode.derive(self) in FINAL and (self.held or not self.unheard_earlier)

    @property
    def unheard_of_latest(self) -> int:
        """How many sources its latest run may have opened that are not known yet."""
        run, _, status, stated, _ = self.outcome
        if 0 <= run < RUN_FINAL_VERDICT and (stated or status in ("done", "skipped")):
            return max(stated - self.latest_sources, 0)
        return 0 if self.started is None else UNCOUNTED

    @property
    def start_by(self) -> int | None:
        return self.expires if self.own_status == "new" else None

    @property
    def stop_by(self) -> int | None:
        running = self.own_status == "running"
        return self.started + self.max_run_time if running and self.started and self.max_run_time else None

    @property
    def alarm(self) -> int | None:
        """When the upkeep must next look at it."""
        deadline = None if self.status in FINAL or self.waits_for_turn else self.deadline
        return min((time for time in (self.start_by, self.stop_by, deadline) if time is not None), default=None)

    def has_left(self, run: int) -> bool:
        return self.generation > run or self.outcome.run == RUN_FINAL_VERDICT or self.overdue

    def derive(self) -> Status:
        status = CodeNode.derive(self)
        if status in FINAL and self.unheard_earlier and not self.held:
            status = "running"
        return "error" if self.overdue and status not in FINAL else status


@dataclass(slots=True, eq=False)
class Leaf(CodeNode):
    """A receiver subjob."""

    key: bytes | None = None
    position: int | None = None
    priority: int | None = None
    """Its own, if an operator has given it one."""
    awaited: int | None = None
    """The latest retry, until that has ended. An earlier retry, or a repeat from the channel, can end after it was
    asked for, and so under a higher run."""
    parent: JobId = field(init=False)

    def __post_init__(self) -> None:
        self.parent = JobId(self.id.root, self.id.source)

    @property
    def is_queued(self) -> bool:
        """Its message is on its way to its receiver again, and has not begun."""
        return self.outcome.is_asking or (self.awaited is not None and self.outcome.status in FINAL)

    @property
    def awaits_redelivery(self) -> bool:
        """Its message was dropped for an abort that has since been lifted."""
        return self.outcome.dropped and not self.held and self.awaited is None

    def note(self, at: int, by: str | None, text: str) -> None:
        """Why it ran again, and what first came of a retry, is forgotten last, however many attempts follow."""
        log = self.history
        log.append((at, by, text))
        while len(log) > HISTORY_ENTRIES:
            older = (n for n in range(1, len(log) // 2) if log[n - 1][2] != ASKED_AGAIN)
            del log[next((n for n in older if log[n][2] not in (ASKED_AGAIN, DELIVERED_AGAIN)), 1)]

    def note_repeat(self, outcome: Outcome, at: int, started: int | None, ended: int | None) -> None:
        """Notes a second delivery in the job log, if the report shows one.

        The report's outcome must not be taken yet. `ended` is the time of the outcome that the subjob has so far.
        """
        old, began = self.outcome, at if started is None else started
        if outcome.run < old.run:
            if outcome.run >= 0 and outcome.status in FINAL:
                self._note_earlier_end(at, str(outcome), ended)
        elif old.attempt < 0:
            # A repeat that was known only from its source has the time at which that was folded.
            for n, (noted, _, text) in enumerate(self.history):
                if text == DELIVERED_AGAIN and noted > began:
                    self.history[n] = began, None, text
        elif (
            outcome.run > old.run >= 0
            and old.attempt
            and old.status != "retry"
            and _reached_handler(outcome, started, at)
        ):
            self.note(began, None, DELIVERED_AGAIN)

    def _note_earlier_end(self, at: int, text: str, ended: int | None) -> None:
        """For the end of a run that is heard of after the run that followed it."""
        since = [each for noted, _, each in self.history if noted >= at]
        if self.started is None or self.started <= at or {ASKED_AGAIN, DELIVERED_AGAIN}.intersection(since):
            return
        if _reached_handler(self.outcome, self.started, ended):
            self.note(at, None, text)
            self.note(self.started, None, DELIVERED_AGAIN)
            self.history.sort(key=lambda entry: (entry[0], entry[2] != DELIVERED_AGAIN))

    def _reported_status(self) -> Status:
        return "retry" if self.outcome.dropped or self.is_queued else self.outcome.status


@dataclass(slots=True, eq=False)
class SourceNode(Node):
    path: str = ""
    generation: int = 0
    """The run of the main job that it belongs to."""
    parent: JobId = field(default=JobId(0))
    parent_run: int = 0
    channel: str | None = None
    orphaned: bool = False
    """Nobody can count its messages: its publisher is gone, or has closed it with `unsent` ones."""
    highest: dict[str, int] = field(default_factory=dict[str, int])
    """The highest seq stored for each receiver. A report above it is new without a look at the rows."""
    superseded: bool = False
    """Its parent has run again. Its own failure is forgotten, and its messages still count."""
    drained: Drained | None = None
    detached: bool = False
    """It is missing from its parent's tallies, as 0.1.0 stored the sources of an earlier run."""

    @property
    def root(self) -> RootRef:
        return RootRef(self.id.root, self.generation)

    @property
    def place(self) -> Place:
        return locate(str(self.root), self.path)

    @property
    def closed(self) -> bool:
        return self.outcome.status in FINAL

    @property
    def receivers(self) -> list[str]:
        return (self.outcome.detail or {}).get("receivers", [])

    @property
    def unsent(self) -> list[int]:
        return (self.outcome.detail or {}).get("unsent", [])

    @property
    def sent(self) -> int:
        return self.outcome.children - len(self.unsent)

    @property
    def fault(self) -> str | None:
        """Why the platform fails this source, whatever it says of itself."""
        if not self.closed and self.drained:
            return self.drained.error
        if self.superseded:
            return None
        if not self.closed:
            return "its publisher stopped without closing it" if self.orphaned else None
        if self.sent and not self.receivers:
            return f"channel {self.channel!r} has no receiver"
        return None

    @property
    def draining(self) -> bool:
        """It has no sure count and no failure to show, so it waits until its receivers have passed all that it sent.

        Kafka may have a message that it never acknowledged.
        """
        has_count = self.closed and not (self.orphaned and self.unsent)
        return not (has_count or self.held or self.drained) and (self.superseded or self.resolution is not None)

    def _reported_status(self) -> Status:
        if self.closed and self.superseded and (self.outcome.status in FAILED or (self.sent and not self.receivers)):
            return "skipped"
        if not self.closed and self.drained:
            return self.drained.status
        return "error" if self.fault and not self.draining else self.outcome.status

    def derive(self) -> Status:
        own = self.own_status
        if own in FAILED and (self.held or self.fault):
            return self._rolled_up()
        awaited = not self.held and count(self.children, EXPECTED) > count(self.children, SETTLED)
        if own not in FINAL or awaited or self.draining or count(self.children, "running", "retry"):
            return "running"
        return self._rolled_up()


def turned_away(outcome: Outcome, started: int | None, ended: int | None) -> bool:
    """A message that is filtered out, unreadable or refused as overtaken is reported to end as it starts."""
    return outcome.status in ("skipped", "error") and started == ended


def _reached_handler(outcome: Outcome, started: int | None, ended: int | None) -> bool:
    return outcome.attempt != 0 and not (outcome.dropped or turned_away(outcome, started, ended))


def parent_of(node: Node) -> JobId | None:
    return node.parent if isinstance(node, SourceNode | Leaf) else None
