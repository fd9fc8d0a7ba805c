"""Keeps an operator's retry from writing over a later message of its key.

A retry cuts in at the head of its key's line, and is held there until the rollup has read all that was reported before
it came. The database then knows every later message that had ended, and the guard sees those that end afterwards.
A forced retry is let through until it has run to its end. Its repeat after a crash is guarded like any other.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from ....schemas.jobs.counters import count
from ....schemas.jobs.ids import JobId
from ....schemas.jobs.replays import MAYBE_OVERTAKEN
from ....schemas.jobs.status import FAILED, FINAL
from ....schemas.jobs.tree import NOT_RETRIED, Leaf
from ....schemas.kafka.records import POSITION
from ....store.jobs.job_reads import read_rows
from ....store.jobs.job_rows import read_leaf
from ....store.jobs.later_messages import judge_overtaking
from ....store.kafka.stored_messages import find_mended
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
    It keeps its own run if a later one would hide something.
    """

    def __init__(self, leaf: Leaf) -> None:
        super().__init__("it was handled before this worker got it again")
        self.leaf = leaf
        self.keeps_its_run = not _can_take_later_run(leaf)
        self.is_overwritten = False


@dataclass(slots=True)
class _GuardedKey:
    retries: int = 0
    """How many guarded retries of it have not ended."""
    handled: int = -1
    """The highest position that has been `done` meanwhile."""
    overwritten: set[tuple[JobId, int]] = field(default_factory=set[tuple[JobId, int]])
    """Subjobs and their runs that a hung thread has undone meanwhile. The guard may have read them as `done`."""


class RetryGuard:
    """`reported` returns once Kafka has every outcome that is known so far."""

    def __init__(self, publisher: KafkaPublisher, reported: Callable[[], Awaitable[None]]) -> None:
        self._publisher, self._reported = publisher, reported
        self.keys: dict[bytes | None, _GuardedKey] = {}
        """Those that have a guarded retry."""
        self._verdicts: dict[Delivery, Stopped | None] = {}
        self._unjudged: list[Delivery] = []
        self._hold = publisher.loop.create_future()
        self._judging: asyncio.Task[None] | None = None

    def admit(self, deliveries: list[Delivery], channel: str) -> None:
        """Call it before the deliveries go to the executor."""
        for retry in (each for each in deliveries if each.urgency and each.key is not None):
            if POSITION in dict(retry.headers):
                self.keys.setdefault(retry.key, _GuardedKey()).retries += 1
                retry.hold, self._verdicts[retry] = self._hold, None
                self._unjudged.append(retry)
        if self._unjudged and not self._judging:
            self._judging = asyncio.create_task(self._judge_all(channel))

    def clear(self) -> None:
        """Forgets all deliveries, which the executor has given up."""
        if self._judging:
            self._judging.cancel()
        self.keys.clear()
        self._verdicts, self._unjudged, self._judging = {}, [], None

    def refusal(self, retry: Delivery) -> Stopped | None:
        if retry not in self._verdicts:
            return None
        key, verdict = self.keys[retry.key], self._verdicts[retry]
        if isinstance(verdict, AlreadyHandled):
            verdict.is_overwritten = (retry.id, verdict.leaf.run) in key.overwritten
        return verdict or (Overtaken() if key.handled > retry.first_position else None)

    def overwritten(self, task: Delivery) -> None:
        """A retry that comes later is judged only after the rollup has read of this."""
        if key := self.keys.get(task.key):
            key.overwritten.add((task.id, task.run))

    def ended(self, task: Delivery, *, done: bool) -> None:
        """Call it for the last attempt of each delivery whose key is among `keys`."""
        key = self.keys[task.key]
        if done:
            key.handled = max(key.handled, task.first_position)
        if task in self._verdicts:
            self._release(task)

    def _release(self, retry: Delivery) -> None:
        del self._verdicts[retry]
        self.keys[retry.key].retries -= 1
        if not self.keys[retry.key].retries:
            del self.keys[retry.key]

    async def _judge_all(self, channel: str) -> None:
        while self._unjudged:
            retries, self._unjudged = self._unjudged, []
            hold, self._hold = self._hold, self._publisher.loop.create_future()
            await self._reported()
            refusals, unguarded = await retry_forever("checking retries", partial(self._judge, retries, channel))
            self._verdicts |= refusals
            for retry in unguarded:
                self._release(retry)
            hold.set_result(None)
        self._judging = None

    async def _judge(self, retries: list[Delivery], channel: str) -> tuple[dict[Delivery, Stopped], set[Delivery]]:
        """Why some are refused, and which are forced and have yet to run."""
        database = self._publisher.database
        await self._publisher.progress.wait_for_rollup()
        rows = await read_rows(database, "receiver", {retry.id for retry in retries})
        leaves = {leaf.id: leaf for leaf in map(read_leaf, rows)}
        unguarded = {each for each in retries if each.is_forced and not _has_ended(each, leaves.get(each.id))}
        guarded = [each for each in retries if each not in unguarded]
        judged = [leaves[each.id] for each in guarded if each.id in leaves]
        overtaken = await judge_overtaking(database, channel, retries[0].route.receiver, judged, queued_too=False)
        mended = await find_mended(database, [leaf.id for leaf in judged if leaf.outcome.status in FINAL])
        verdicts: dict[Delivery, Stopped] = {}
        for retry in guarded:
            leaf = leaves.get(retry.id)
            if leaf is None:
                verdicts[retry] = NothingToReport("it is deleted")
            elif _is_handled(retry, leaf, is_mended=leaf.id in mended) and (
                _can_take_later_run(leaf) or leaf.id in overtaken.sure or leaf.id in overtaken.doubtful
            ):
                verdicts[retry] = AlreadyHandled(leaf)
            elif leaf.id in overtaken.sure:
                verdicts[retry] = Overtaken()
            elif leaf.id in overtaken.doubtful:
                verdicts[retry] = MaybeOvertaken()
        return verdicts, unguarded


def _has_ended(retry: Delivery, leaf: Leaf | None) -> bool:
    """The run would not tell: an earlier retry of the subjob, with another payload, may have run since."""
    return (
        leaf is not None and leaf.outcome.status in FINAL and (leaf.outcome.detail or {}).get("asked", 0) >= retry.asked
    )


def _is_handled(retry: Delivery, leaf: Leaf, *, is_mended: bool) -> bool:
    """The channel's own repeat does the work of a retry that was asked for before it, if it had the same payload."""
    if "asked" in (leaf.outcome.detail or ()):
        return _has_ended(retry, leaf) and leaf.outcome.status != "aborted"
    has_the_payload = not is_mended or leaf.awaited is None
    return has_the_payload and leaf.run >= retry.asked and leaf.outcome.status in ("done", "skipped")


def _can_take_later_run(leaf: Leaf) -> bool:
    """A later run would hide a failure of one of its sources, or that one has not been heard of."""
    return leaf.latest_sources >= leaf.outcome.children and not count(leaf.children, *FAILED)
