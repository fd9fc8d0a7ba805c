"""What a worker knows of the jobs that operators have aborted or deleted."""

from ...schemas.ids import JobId, Place
from ...schemas.values import SECOND
from ...store import aborts
from ...store.database import Database
from .threads import Stopped

# A change is stamped before its transaction commits.
_OVERLAP = 60 * SECOND
# So often they are all read again, which forgets those that the retention has removed.
_FORGET = 86_400 * SECOND


class Deleted(Stopped):
    """The tree is gone, so there is nothing to report to."""


class Aborts:
    def __init__(self) -> None:
        self.by_root: dict[int, dict[JobId, dict[int, aborts.Abort]]] = {}
        self._read_at = 0

    async def refresh(self, database: Database, now: int) -> bool:
        """Returns whether there is a new one."""
        news, afresh = False, now // _FORGET != self._read_at // _FORGET
        changed = await aborts.changed_since(database, 0 if afresh else self._read_at - _OVERLAP)
        if afresh:
            self.by_root = {}
        for abort in changed:
            root, job, generation = abort.job.root, abort.job, abort.generation
            if abort.state == "lifted":
                self.by_root.get(root, {}).get(job, {}).pop(generation, None)
            else:
                known = self.by_root.setdefault(root, {}).setdefault(job, {})
                news |= known.get(generation) != abort
                known[generation] = abort
        self._read_at = now
        return news

    def covering(self, job: JobId, place: Place | None, asked: int) -> Stopped | None:
        """`asked` is the run of an operator's retry, which overrides every abort before it."""
        known, generation = self.by_root[job.root], place.root.run if place else 0
        above = [(job, asked)]
        while place:
            above += [(place.id, asked), (place.parent, asked)]
            asked, place = max(asked, place.parent_run if place.above else 0), place.above
        for each, since in reversed(above):
            for abort in known.get(each, {}).values():
                if abort.state == "deleted":
                    return Deleted("its tree was deleted")
                if abort.generation >= generation and abort.changed // 1000 > since:
                    return Stopped("it was aborted")
        return None
