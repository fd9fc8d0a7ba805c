"""What the status topic remembers that a restored database does not."""

from dataclasses import dataclass, field

from .ids import JobId
from .status import FINAL, Status
from .tree import RUN_FINAL_VERDICT, RUN_PROVISIONAL, Outcome, Root

_FORGOTTEN = "the database was restored from a backup, and how its own code ended was lost"


@dataclass
class PublishedTree:
    flow: str
    jobs: dict[JobId, tuple[int, Status]] = field(default_factory=dict[JobId, tuple[int, Status]])
    """The highest version of each job."""
    sources: set[JobId] = field(default_factory=set[JobId])
    """Those that the main job itself opened."""
    rerun_at: int = 0
    """The main job's highest version that was `retry`."""

    def ending(self, root: Root, stored_sources: set[JobId], *, esb: bool) -> Outcome | None:
        """A robot reports to PostgreSQL and not to Kafka, so only the tree's status tells how its code ended.

        None leaves the job as it is: it had ended, or never began, or is left to lose its lease.
        """
        version, status = self.jobs.get(root.id, (0, "new"))
        began = root.own_status == "new" and bool(root.children)
        if root.outcome.status in FINAL or not (version > root.version or began) or status == "expired":
            return None
        if status in ("done", "skipped") and root.own_status != "retry" and self.rerun_at <= root.version:
            return Outcome(0, 1, status, len(self.sources | stored_sources))
        if status == "aborted":
            error = "it was aborted before the database was restored"
            return Outcome(RUN_FINAL_VERDICT, 1, "aborted", 0, {"error": error})
        # An ESB's scenario may still report by itself.
        return Outcome(RUN_PROVISIONAL if esb else RUN_FINAL_VERDICT, 1, "error", 0, {"error": _FORGOTTEN})


@dataclass
class Recovery:
    trees: int = 0
    """The known trees that had changed since the backup."""
    republished: int = 0
    losses: list[str] = field(default_factory=list[str])
    """What could not be recovered, a line each."""
