"""The jobs of a tree, and the rule that gives each its status."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .ids import JobId, Place, RootRef, locate
from .limits import RUN_MAX
from .status import FINAL, PRECEDENCE, Status, worst
from .tally import EXPECTED, SETTLED, SOURCES, Tally, combined, count
from .values import encode

LOST = RUN_MAX + 1
"""The `run` of the platform's verdict on a lost lease. It outranks whatever the robot may still report."""


class Outcome(NamedTuple):
    """What a job's own code was last heard to be doing."""

    run: int
    attempt: int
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


IMPLIED = Outcome(0, -1, "running")
"""The outcome of a job that is known only from its children. Attempt 0 is a run that is asked for and not begun."""


@dataclass(slots=True, eq=False)
class Node(ABC):
    id: JobId
    outcome: Outcome = IMPLIED
    status: Status = "new"
    version: int = 0
    """How many statuses the job has had. 0 means that it is not stored yet."""
    started: int | None = None
    finished: int | None = None
    children: Tally = field(default_factory=Tally)
    deeper: Tally = field(default_factory=Tally)

    @property
    def descendants(self) -> Tally:
        return combined(self.children, self.deeper)

    @abstractmethod
    def derive(self) -> Status:
        """The status that follows from its outcome and its children."""

    def _rolled_up(self) -> Status:
        errors, aborts = count(self.children, "error", "expired"), count(self.children, "aborted")
        own = self.outcome.status
        return worst(own, errors=errors > 0, aborts=aborts > 0) if self.children else own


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
        total = sum(known.values())
        return max(self.outcome.children, total) - total + known.get("running", 0)

    def derive(self) -> Status:
        if self.outcome.status not in FINAL:
            return self.outcome.status
        return "running" if self.sources_outstanding else self._rolled_up()


@dataclass(slots=True, eq=False)
class Root(Scenario):
    """A main job."""

    flow: str = ""
    created: int = 0
    generation: int = 0
    """Its run as the platform numbers them: the suffix of the `root` that its scenario is handed."""

    @property
    def run(self) -> int:
        return self.generation

    def has_left(self, run: int) -> bool:
        return self.generation > run or self.outcome.run == LOST


@dataclass(slots=True, eq=False)
class Leaf(Scenario):
    """A receiver subjob."""

    key: bytes | None = None
    position: int | None = None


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
        if self.fault:
            return "error"
        if not self.closed or count(self.children, EXPECTED) > count(self.children, SETTLED):
            return "running"
        return self._rolled_up()
