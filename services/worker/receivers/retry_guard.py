"""Keeps an operator's retry from writing over a later message of its key.

A retry cuts in at the head of its key's line, and is held there until the rollup has read all that was reported before
it came. The database then knows every later message that had ended, and the guard sees those that end afterwards.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from ....schemas.jobs.counters import count
from ....schemas.jobs.replays import MAYBE_OVERTAKEN
from ....schemas.jobs.status import FAILED
from ....schemas.jobs.tree import NOT_RETRIED, Leaf
from ....schemas.kafka.records import FORCE, POSITION
from ....store.jobs.job_reads import read_rows
from ....store.jobs.job_rows import read_leaf
from ....store.jobs.later_messages import judge_overtaking
from ....streams.background.supervisor import retry_forever
from ..execution.thread_pool import Stopped
from ..publisher import KafkaPublisher
from .abort_cache import NothingToReport
from .delivery import Delivery


class Overtaken(Stopped):
    def __init__(self) -> None:
        super().__init__(
            f"{NOT_RETRIED}: this receiver has started a later message with the same key, "
            "and only `force` overwrites it"
        )


class MaybeOvertaken(Stopped):
    def __init__(self) -> None:
        super().__init__(MAYBE_OVERTAKEN)


class AlreadyHandled(Stopped):
    """The retry was handled before this worker got it again.

    Its outcome is reported again under this delivery's run, because a worker in between may yet report that it began.
    """

    def __init__(self, leaf: Leaf) -> None:
        super().__init__("it was handled before this worker got it again")
        self.leaf = leaf


@dataclass(slots=True)
class _GuardedKey:
    retries: int = 0
    """How many guarded retries of it have not ended."""
    handled: int = -1
    """The highest position that has been `done` meanwhile."""


class RetryGuard:
    """`reported` returns once Kafka has every outcome that is known so far."""

    def __init__(self, publisher: KafkaPublisher, reported: Callable[[], Awaitable[None]]) -> None:
        self._publisher, self._reported = publisher, reported
        self.keys: dict[bytes | None, _GuardedKey] = {}
        """Those that have a guarded retry."""
        self.has_seen_force = False
        """Whether it has admitted a retry that may write over a later message."""
        self._verdicts: dict[Delivery, Stopped | None] = {}
        self._unjudged: list[Delivery] = []
        self._hold = publisher.loop.create_future()
        self._judging: asyncio.Task[None] | None = None

    def admit(self, deliveries: list[Delivery], channel: str) -> None:
        """Call it before the deliveries go to the executor."""
        for retry in (each for each in deliveries if each.urgency and each.key is not None):
            if POSITION in (headers := dict(retry.headers)) and FORCE not in headers:
                self.keys.setdefault(retry.key, _GuardedKey()).retries += 1
                retry.hold, self._verdicts[retry] = self._hold, None
                self._unjudged.append(retry)
            else:
                self.has_seen_force = True
        if self._unjudged and not self._judging:
            self._judging = asyncio.create_task(self._judge_all(channel))

    def clear(self) -> None:
        """Forgets all deliveries, which the executor has given up."""
        if self._judging:
            self._judging.cancel()
        self.keys.clear()
        self._verdicts, self._unjudged, self._judging, self.has_seen_force = {}, [], None, False

    def lets_overwrite(self, task: Delivery) -> bool:
        return task.urgency > 0 and task.key is not None and task not in self._verdicts

    def refusal(self, retry: Delivery) -> Stopped | None:
        if retry not in self._verdicts:
            return None
        overtaken = self.keys[retry.key].handled > _first_position(retry)
        return self._verdicts[retry] or (Overtaken() if overtaken else None)

    def ended(self, task: Delivery, *, done: bool) -> None:
        """Call it for the last attempt of each delivery whose key is among `keys`."""
        key = self.keys[task.key]
        if done:
            key.handled = max(key.handled, _first_position(task))
        if task in self._verdicts:
            del self._verdicts[task]
            key.retries -= 1
            if not key.retries:
                del self.keys[task.key]

    async def _judge_all(self, channel: str) -> None:
        while self._unjudged:
            retries, self._unjudged = self._unjudged, []
            hold, self._hold = self._hold, self._publisher.loop.create_future()
            await self._reported()
            self._verdicts |= await retry_forever("checking retries", partial(self._judge, retries, channel))
            hold.set_result(None)
        self._judging = None

    async def _judge(self, retries: list[Delivery], channel: str) -> dict[Delivery, Stopped]:
        database = self._publisher.database
        await self._publisher.progress.wait_for_rollup()
        rows = await read_rows(database, "receiver", {retry.id for retry in retries})
        leaves = {leaf.id: leaf for leaf in map(read_leaf, rows)}
        receiver = retries[0].route.receiver
        overtaken = await judge_overtaking(database, channel, receiver, list(leaves.values()), queued_too=False)
        verdicts: dict[Delivery, Stopped] = {}
        for retry in retries:
            leaf = leaves.get(retry.id)
            if leaf is None:
                verdicts[retry] = NothingToReport("it is deleted")
            elif leaf.run >= retry.asked and _can_be_restated(leaf):
                # The repeat of a forced retry may undo it, and then a key's latest message must run again too.
                if not self.has_seen_force or leaf.id in overtaken.sure or leaf.id in overtaken.doubtful:
                    verdicts[retry] = AlreadyHandled(leaf)
            elif leaf.id in overtaken.sure:
                verdicts[retry] = Overtaken()
            elif leaf.id in overtaken.doubtful:
                verdicts[retry] = MaybeOvertaken()
        return verdicts


def _can_be_restated(leaf: Leaf) -> bool:
    """A later run would hide a failure of one of its sources, or that one has not been heard of."""
    sound = leaf.latest_sources >= leaf.outcome.children and not count(leaf.children, *FAILED)
    return sound and leaf.outcome.status in ("done", "skipped")


def _first_position(task: Delivery) -> int:
    """Its place in the channel, or -1 for a retry whose place is not known."""
    if task.position is not None:
        return task.position
    written = dict(task.headers).get(POSITION) or b""
    return int(written) if written.isdigit() and len(written) < 20 else -1
