"""The jobs of a tree, and the rule that gives each its status."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .ids import JobId, Place, RootRef, locate
from .limits import HISTORY_ENTRIES, RUN_MAX
from .status import FINAL, PRECEDENCE, Status, worst
from .tally import EXPECTED, SETTLED, SOURCES, Tally, combined, count
from .values import clip, encode

# Reports from outside carry runs from 0 to RUN_MAX. The platform's own word ranks below or above them all.
PRESUMED = -1
"""What the platform presumes of a main job until its scenario says otherwise."""
RULED = RUN_MAX + 1
"""A verdict on a main job's run, such as a lost lease, that no report can overturn."""
REPORTS_LOST = 0
"""The deadline of a tree that is given up early, because reports that it waits for may never come."""


class Outcome(NamedTuple):
    """What a job's own code was last heard to be doing."""

    run: int
    attempt: int
    """0 is a run that is asked for and has not begun."""
    status: Status
    children: int = 0
    """The sources that a job opened, or the messages that a source published."""
    detail: dict[str, Any] | None = None
    """`error`, `result` and `metadata`. A source's also holds `receivers` and `unsent`."""

    def outranks(self, other: "Outcome") -> bool:
        """A total order, so that reports may come in any order and any number of times."""
        mine = self.run, self.attempt, PRECEDENCE[self.status], self.children
        theirs = other.run, other.attempt, PRECEDENCE[other.status], other.children
        if mine != theirs:
            return mine > theirs
        return self.detail is not None and (other.detail is None or encode(self.detail) > encode(other.detail))

    def __str__(self) -> str:
        if self.attempt == 0 and self.status not in FINAL:
            return "created" if self.status == "new" else "asked to run again"
        error = (self.detail or {}).get("error")
        verb = {"running": "started", "retry": "failed, and will be tried again"}.get(
            self.status, f"ended {self.status}"
        )
        text = f"attempt {self.attempt} {verb}" if self.attempt > 1 else verb
        return f"{text}: {clip(error, 300)}" if error else text


IMPLIED = Outcome(PRESUMED, -1, "running")
"""The outcome of a job that is known only from its children."""

History = list[tuple[int, str | None, str]]
"""The job log: when, who, and what."""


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

    @property
    def descendants(self) -> Tally:
        return combined(self.children, self.deeper)

    @property
    def own_status(self) -> Status:
        return "aborted" if self.held else self.outcome.status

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
class Scenario(Node):
    """A job that runs code and may open sources. Its tallies hold the sources of its latest run alone."""

    @property
    def run(self) -> int:
        return self.outcome.run

    def has_left(self, run: int) -> bool:
        """Whether nobody is left to close the sources of that run."""
        return self.run > run

    @property
    def sources_outstanding(self) -> int:
        """Sources cannot be told from strays by a count, so every known one is waited for."""
        known = self.children.get(SOURCES, {})
        unheard_of = 0 if self.held else max(self.outcome.children - sum(known.values()), 0)
        return unheard_of + known.get("running", 0)

    def derive(self) -> Status:
        if self.own_status not in FINAL:
            return self.own_status
        return "running" if self.sources_outstanding else self._rolled_up()


@dataclass(slots=True, eq=False)
class Root(Scenario):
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

    @property
    def run(self) -> int:
        return self.generation

    @property
    def ref(self) -> RootRef:
        return RootRef(self.id.root, self.generation)

    @property
    def complete(self) -> bool:
        return Scenario.derive(self) in FINAL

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
        deadline = None if self.status in FINAL else self.deadline
        return min((time for time in (self.start_by, self.stop_by, deadline) if time is not None), default=None)

    def has_left(self, run: int) -> bool:
        return self.generation > run or self.outcome.run == RULED or self.overdue

    def derive(self) -> Status:
        return "error" if self.overdue and not self.complete else Scenario.derive(self)


@dataclass(slots=True, eq=False)
class Leaf(Scenario):
    """A receiver subjob."""

    key: bytes | None = None
    position: int | None = None

    @property
    def parent(self) -> JobId:
        return JobId(self.id.root, self.id.source)


@dataclass(slots=True, eq=False)
class Source(Node):
    path: str = ""
    generation: int = 0
    """The run of the main job that it belongs to."""
    parent: JobId = field(default=JobId(0))
    parent_run: int = 0
    channel: str | None = None
    orphaned: bool = False
    """Its publisher is gone. It matters only while the source is not closed."""
    highest: dict[str, int] = field(default_factory=dict[str, int])
    """The highest seq stored for each receiver. A report above it is new without a look at the rows."""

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
        if not self.closed:
            return "its publisher stopped without closing it" if self.orphaned else None
        if self.sent and not self.receivers:
            return f"channel {self.channel!r} has no receiver"
        return None

    def derive(self) -> Status:
        if self.held:
            return self._rolled_up()
        if self.fault:
            return "error"
        if not self.closed or count(self.children, EXPECTED) > count(self.children, SETTLED):
            return "running"
        return self._rolled_up()


def parent_of(node: Node) -> JobId | None:
    return node.parent if isinstance(node, Source | Leaf) else None
