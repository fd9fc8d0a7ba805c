"""Lets any number of requests wait: for jobs to become final, on one query at a time, or for jobs to take."""

import asyncio
import contextlib
import time
from collections.abc import Generator

from ....schemas.jobs.ids import JobId
from ....schemas.jobs.models import JobInfo
from ....store.database import Database, NotifyListener
from ....store.jobs.job_reads import read_jobs
from ....streams.background import watchdog

_POLL_SECONDS = 1.0
_SUBJOB_POLL_SECONDS = 0.1
"""Only the end of a whole tree is notified."""


class Waiters(NotifyListener):
    """A notification names the trees that ended, and only those are read."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "anabranch_ended")
        self._database, self._due, self._subjobs = database, set[JobId](), set[JobId]()
        self._waiting: dict[JobId, set[asyncio.Future[JobInfo | None]]] = {}

    def hear(self, payload: str) -> None:
        self._due |= self._waiting.keys() & ({JobId(int(root)) for root in payload.split()} or self._waiting.keys())
        if self._due:
            self.wake()

    @contextlib.contextmanager
    def watching(self, job: JobId) -> Generator[asyncio.Future[JobInfo | None]]:
        """The future gets the job once it is final. Enter before reading the job, so that no notification is missed."""
        future: asyncio.Future[JobInfo | None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(job, set()).add(future)
        if job.source:
            if not self._subjobs:
                self.wake()
            self._subjobs.add(job)
        try:
            yield future
        finally:
            self._waiting[job].discard(future)
            if not self._waiting[job]:
                del self._waiting[job]
                self._subjobs.discard(job)

    def release(self) -> None:
        """Ends every wait as if its time were up."""
        for job in self._waiting:
            self._answer(job, None)

    async def run(self) -> None:
        next_poll = 0.0
        while True:
            watchdog.tick()
            await self.wait(_SUBJOB_POLL_SECONDS if self._subjobs else max(next_poll - time.monotonic(), 0.001))
            due, self._due = self._due | self._subjobs, set[JobId]()
            if time.monotonic() >= next_poll:
                due, next_poll = set(self._waiting), time.monotonic() + _POLL_SECONDS
            for job, info in (await read_jobs(self._database, due, only_final=True)).items():
                self._answer(job, info)

    def _answer(self, job: JobId, info: JobInfo | None) -> None:
        for future in self._waiting.get(job, ()):
            if not future.done():
                future.set_result(info)


class ReadyNews:
    """Wakes every waiting robot when there may be a job for it."""

    def __init__(self, database: Database) -> None:
        self.listener, self._event = NotifyListener(database, "anabranch_ready"), asyncio.Event()

    def next(self) -> asyncio.Event:
        """Take it before looking for jobs, so that no news is missed in between."""
        return self._event

    async def wait(self, news: asyncio.Event, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await news.wait()

    async def run(self) -> None:
        while True:
            await self.listener.wait(_POLL_SECONDS)
            self._event.set()
            self._event = asyncio.Event()
