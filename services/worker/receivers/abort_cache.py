"""What a worker knows of the jobs that operators have aborted or deleted."""

import asyncio
from time import monotonic

from ....schemas.jobs.ids import JobId, Place
from ....schemas.values.encoding import SECOND
from ....store.database import Database
from ....store.jobs import aborts
from ....store.maintenance import open_transactions
from ..execution.thread_pool import Stopped

# A change is stamped before its transaction commits, so a read goes back to the oldest that was open at the last one.
_MOST_OVERLAP = 60 * SECOND
# For the time that a reply takes, and for a statement of another user that has not written yet.
_MARGIN = 2 * SECOND
# So often they are all read again, which forgets those that the retention has removed.
_FORGET = 86_400 * SECOND


class NothingToReport(Stopped):
    """The message is not to be handled, and its subjob must not change."""


class Dropped(Stopped):
    """An operator's abort covers the message."""


class Aborts:
    """A receiver that has begun to drop an abort's messages drops the rest too, even once the abort is lifted.

    They would otherwise pass the earlier ones of their keys. The platform sends them all again, in order.
    Another worker may get the rest, so `save` must come before a dropped message's offset is committed.
    """

    def __init__(self) -> None:
        self.by_root: dict[int, dict[JobId, dict[int, aborts.Abort]]] = {}
        self._dropping: set[tuple[JobId, str]] = set()
        self._unsaved: set[tuple[JobId, int, str]] = set()
        self._read_at, self._overlap, self._news = 0, 0, False
        self._asked = monotonic()
        self._reading = asyncio.Lock()

    async def refresh(self, database: Database) -> None:
        async with self._reading:
            asked = monotonic()
            now, age = await open_transactions.oldest(database, _MOST_OVERLAP)
            afresh = now // _FORGET != self._read_at // _FORGET
            # PostgreSQL's clock may have been put back since the last read, however long ago that was.
            last_read = min(self._read_at, now - int((monotonic() - self._asked) * SECOND))
            since = last_read - (self._overlap if now >= self._read_at else _MOST_OVERLAP)
            changed = await aborts.changed_since(database, 0 if afresh else since)
            if afresh:
                self.by_root, jobs = {}, {abort.job for abort in changed}
                self._dropping = {each for each in self._dropping if each[0] in jobs}
            for abort in changed:
                known = self.by_root.setdefault(abort.job.root, {}).setdefault(abort.job, {})
                self._news |= abort.state != "lifted" and known.get(abort.generation) != abort
                known[abort.generation] = abort
            self._read_at, self._asked, self._overlap = now, asked, age + _MARGIN

    def take_news(self) -> bool:
        """Whether a new one has been read since the last call."""
        news, self._news = self._news, False
        return news

    async def save(self, database: Database) -> None:
        """Tells the other workers which receivers have begun to drop."""
        unsaved = set(self._unsaved)
        for receiver in {each[2] for each in unsaved}:
            await aborts.add_dropping(database, receiver, [each[:2] for each in unsaved if each[2] == receiver])
        self._unsaved -= unsaved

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
                    return NothingToReport("its tree was deleted")
                if abort.generation >= generation and abort.since // 1000 > since and self._drops(abort, job.receiver):
                    return Dropped("it was aborted")
        return None

    def _drops(self, abort: aborts.Abort, receiver: str) -> bool:
        if abort.state == "held":
            self._dropping.add((abort.job, receiver))
        if receiver in abort.dropping:
            return True
        if begun := (abort.job, receiver) in self._dropping:
            self._unsaved.add((abort.job, abort.generation, receiver))
        return begun
