"""A claimed main job while its code runs, and how it is stopped."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ....store.jobs.leases import Claim
from ..execution.failures import is_teardown
from ..execution.thread_pool import Abandoned, Leftovers, Stopped

Result = TypeVar("Result")


class Run:
    """One claimed job."""

    task: asyncio.Task[None]

    def __init__(self, claim: Claim, leftovers: Leftovers) -> None:
        self.claim, self._leftovers, self._stoppable = claim, leftovers, False
        self._reason: str | None = None
        self.thread: asyncio.Future[None] | None = None
        """Of a plain flow that was stopped: it is done when the flow's thread has returned."""

    async def stoppable(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """The part of a run that `stop` cancels. It then raises Stopped, whatever the work made of that."""
        self._stoppable = True
        try:
            if not self._reason:
                result = await work()
                if not self._reason:
                    return result
            raise Stopped(self._reason)
        except BaseException as error:
            if isinstance(error, Abandoned):
                self.thread = error.thread
                self._leftovers.add(error.thread)
            if self._reason and not is_teardown(error, self.task):
                raise Stopped(self._reason) from None
            raise
        finally:
            self._stoppable = False

    def stop(self, reason: str) -> None:
        if not self._reason:
            self._reason = reason
            if self._stoppable:
                self.task.cancel()
