"""A receiver's member of its consumer group: it hands over batches, and commits what has been settled."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from ...schemas.errors import UnreachableError
from ...store.registry.receivers import Registration
from ..admin.positions import read_commits
from ..background import watchdog
from ..cluster import TIMEOUT_SECONDS, Cluster
from .commits import Commit
from .offset_window import Window, byte_limit
from .progress import ReadProgress

log = logging.getLogger("anabranch")
Result = TypeVar("Result")
Windows = dict[tuple[str, int], Window]

_BATCH = 2000
_BATCH_BYTES = 2_000_000
_POLL_SECONDS = 0.2
_COMMIT_SECONDS = 1.0
_PATIENCE_SECONDS = 0.2
_COPY_SECONDS = 2
"""How long a member that leaves waits for PostgreSQL to take its last commits."""
_SAME_TOPIC_SECONDS = 0.25
"""No topic is deleted, made again, filled and fetched from in less."""
_ASK_SECONDS = 1
_CLOSE_SECONDS = 10

_holding: dict[object, int] = {}
"""The bytes in the windows of each of this process's consumers."""


class Hooks(NamedTuple):
    clock: Callable[[], int]
    deliver: Callable[[list[Any], Windows, int], Awaitable[None]]
    """Takes Kafka messages, their partitions' windows, and a time at which this member surely owned them."""
    drain: Callable[[float], Awaitable[None]]
    """Gives up every delivery, after at most so many seconds for running handlers to end and be settled."""
    confirm_ownership: Callable[[int], None]
    """Until this time the partitions are surely this member's, even if its process stands still."""
    missed: Callable[[dict[tuple[str, int], int]], Coroutine[Any, Any, bool]]
    """Kafka has dropped records before these offsets, which may be unread. Returns whether that is on record."""


def _raising_properly(function: Callable[..., Result], *arguments: object) -> Result:
    """What a rebalance callback lets through can come out as a bare `KafkaError`.

    That is no `BaseException`, so it would end the pool's thread, and the call would never be answered.
    """
    try:
        return function(*arguments)
    except KafkaError as error:  # pyright: ignore[reportGeneralTypeIssues]
        failure = KafkaException(error)
    raise failure


def _made_again(topic: str) -> UnreachableError:
    """It ends the run, and the next has a new client."""
    return UnreachableError(f"the topic {topic} was made again, so it is read from its start")


def close_member(consumer: Any) -> None:
    """`close` may never return if it meets an assignment that was not polled (librdkafka issue 4884)."""
    closing = threading.Thread(target=consumer.close, name="closing", daemon=True)
    closing.start()
    closing.join(_CLOSE_SECONDS)
    if closing.is_alive():
        log.warning("a Kafka consumer has not closed in %g s, and is left behind", _CLOSE_SECONDS)


class GroupConsumer:
    """librdkafka is called from one thread of its own, and only while the loop waits for that call."""

    def __init__(self, cluster: Cluster, progress: ReadProgress, receiver: Registration, hooks: Hooks) -> None:
        self._cluster, self._progress, self._receiver, self._hooks = cluster, progress, receiver, hooks
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, f"consumer-{receiver.name}")
        self._windows: Windows = {}
        self._paused: set[tuple[str, int]] = set()
        self._topic_ids: dict[str, str] = {}
        self._committed: dict[tuple[str, int], Commit] = {}
        self._uncopied: dict[tuple[str, int], Commit] = {}
        self._record_bytes = 1
        self._rebalances = self._assigned_at = 0
        self._topics_seen, self._has_left = 0.0, False
        self._settled = asyncio.Event()
        self._drain_seconds = cluster.settings.poll_interval_seconds * 0.8

    def notice_settled(self) -> None:
        self._settled.set()

    def end_of(self, at: tuple[str, int]) -> int:
        """Where the partition ended when it was last fetched from. This asks nobody."""
        return self._consumer.get_watermark_offsets(TopicPartition(*at), cached=True)[1]

    async def run(self) -> None:
        """Runs until it is cancelled, and then leaves the group in good order."""
        settings = self._cluster.settings
        config = self._cluster.consumer_config(self._cluster.group(self._receiver.name)) | {
            # It gives partition n of the channel and of the retries to the same member, and so each key to one.
            "partition.assignment.strategy": "range",
            "session.timeout.ms": int(settings.session_seconds * 1000),
            "heartbeat.interval.ms": int(settings.session_seconds * 100),
            "max.poll.interval.ms": int(settings.poll_interval_seconds * 1000),
        }
        # Before the client learns anything of them. One that knew a topic may never fetch from its successor.
        self._topic_ids |= await self._progress.topic_ids(self._cluster.starts(self._receiver))
        self._consumer: Any = await self._call(confluent_kafka.Consumer, config)
        watching = asyncio.create_task(self._progress.wait_for_new_topic(self._topic_ids))
        copying = asyncio.create_task(self._keep_copying())
        try:
            callbacks = {"on_assign": self._on_assign, "on_revoke": self._on_revoke, "on_lost": self._on_lost}
            self._consumer.subscribe(list(self._cluster.starts(self._receiver)), **callbacks)
            raise _made_again(await self._consume(until=watching))
        finally:
            watching.cancel()
            copying.cancel()
            _holding.pop(self, None)
            self._drain_seconds = min(self._drain_seconds, settings.drain_seconds)
            await self._call(self._leave)
            await self._hooks.drain(0)
            self._thread.shutdown(wait=False)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._copy(), _COPY_SECONDS)

    async def _consume(self, until: asyncio.Task[str]) -> str:
        """Returns the name of a topic that has been made again."""
        polled, committed, in_doubt = self._hooks.clock(), time.monotonic(), False
        sure_for = int(self._cluster.settings.session_seconds * 500_000)
        while not until.done():
            watchdog.tick()
            await self._regulate()
            now = self._hooks.clock()
            # If this process stood still, what it fetched before may be someone else's by now. A report under a later
            # run would outrank theirs, and one that is not final would then stand for ever.
            in_doubt, polled = in_doubt or now - polled > sure_for, now
            messages = await self._call(self._fetch, 0.01 if self._paused else _POLL_SECONDS)
            if in_doubt and (in_doubt := not await self._is_member()):
                if messages:
                    await self._call(self._rewind)
                continue
            self._hooks.confirm_ownership(now + sure_for)
            if messages:
                if renewed := await self._renewed_topic():
                    return renewed
                await self._hooks.deliver(messages, self._windows, max(now, self._assigned_at) // 1000)
            if time.monotonic() - committed > _COMMIT_SECONDS:
                committed = time.monotonic()
                if changed := self._checkpoints():
                    await self._call(self._commit, changed)
        return until.result()

    async def _is_member(self) -> bool:
        """Kafka takes a commit only from the present owner of the partitions."""
        return not self._windows or await self._call(self._commit, self._checkpoints(unchanged_too=True))

    async def _renewed_topic(self) -> str | None:
        """librdkafka reads a topic that was made again from the old one's offsets, which breaks the keys' order."""
        if time.monotonic() - self._topics_seen < _SAME_TOPIC_SECONDS:
            return None
        known = present = dict(self._topic_ids)
        with contextlib.suppress(UnreachableError, TimeoutError):
            async with asyncio.timeout(_ASK_SECONDS):
                present = await self._progress.topic_ids(known)
        self._topics_seen = time.monotonic()
        return next((name for name in present if present[name] != known[name]), None)

    async def _keep_copying(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_SECONDS)
            await self._copy()

    async def _copy(self) -> None:
        """Copies commits to PostgreSQL, or leaves them for the next call. Receivers work on without it."""
        if commits := self._uncopied.copy():
            with contextlib.suppress(UnreachableError):
                await self._progress.copy_commits(self._receiver, commits)
                for at, commit in commits.items():
                    if self._uncopied[at] is commit:
                        del self._uncopied[at]

    async def _regulate(self) -> None:
        """Holds reading back while a window is full. A pause throws away what is prefetched, so it comes last."""
        _holding[self] = sum(window.bytes for window in self._windows.values())
        deadline, limit = time.monotonic() + _PATIENCE_SECONDS, byte_limit(sum(_holding.values()))
        while full := {at for at, each in self._windows.items() if at not in self._paused and each.load(limit) >= 1}:
            if (left := deadline - time.monotonic()) <= 0:
                self._paused |= full
                await self._call(self._consumer.pause, [TopicPartition(*at) for at in full])
                break
            self._settled.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._settled.wait()
        if eased := {at for at in self._paused if self._windows[at].load(limit) < 0.5}:
            self._paused -= eased
            await self._call(self._consumer.resume, [TopicPartition(*at) for at in eased])

    def _checkpoints(self, *, unchanged_too: bool = False) -> dict[tuple[str, int], Commit]:
        points = {at: Commit(*each.checkpoint()).signed(self._topic_ids[at[0]]) for at, each in self._windows.items()}
        return {at: point for at, point in points.items() if unchanged_too or point != self._committed.get(at)}

    async def _release(self, seconds: float) -> dict[tuple[str, int], Commit]:
        await self._hooks.drain(seconds)
        changed, self._windows = self._checkpoints(), {}
        return changed

    async def _call(self, function: Callable[..., Result], *arguments: object) -> Result:
        with self._cluster.asking():
            return await self._loop.run_in_executor(self._thread, _raising_properly, function, *arguments)

    # The rest runs in the consumer's thread.

    def _fetch(self, seconds: float) -> list[Any]:
        # `consume` waits out its whole timeout unless the batch fills.
        first = self._consumer.poll(seconds)
        if first is None:
            return []
        rebalances = self._rebalances
        most = min(_BATCH_BYTES // max(len(first), self._record_bytes), _BATCH)
        messages = [first, *self._consumer.consume(most, 0)]
        self._record_bytes = sum(map(len, messages)) // len(messages) + 1
        if self._rebalances != rebalances:
            self._rewind()
            return []
        if problems := [*filter(None, map(confluent_kafka.Message.error, messages))]:
            if any(error.fatal() for error in problems):
                raise KafkaException(problems[0])
            log.warning("receiver %s: %s", self._receiver.name, problems[0].str())
            return [message for message in messages if not message.error()]
        return messages

    def _leave(self) -> None:
        """`close` would revoke too, but if a rebalance has just begun it leaves the group before that can commit."""
        try:
            self._on_revoke(self._consumer, [])
        finally:
            self._has_left = True  # A callback of a slow `close` must not touch the next member's work.
            close_member(self._consumer)

    def _rewind(self) -> None:
        """Fetches again whatever has not been delivered."""
        for at, window in self._windows.items():
            self._consumer.seek(TopicPartition(*at, window.next))

    def _commit(self, points: dict[tuple[str, int], Commit]) -> bool:
        try:
            if not self._gaps_are_noted(points):
                return False
            offsets = [TopicPartition(*at, *point) for at, point in points.items()]
            self._consumer.commit(offsets=offsets, asynchronous=False)
            self._committed |= points
            self._loop.call_soon_threadsafe(self._uncopied.update, points)
        except KafkaException as error:
            log.info("receiver %s could not commit: %s", self._receiver.name, error.args[0].str())
            return False
        return True

    def _gaps_are_noted(self, points: dict[tuple[str, int], Commit]) -> bool:
        """A commit would hide that Kafka has dropped records beyond the last one."""
        firsts = {at: self._consumer.get_watermark_offsets(TopicPartition(*at), cached=True)[0] for at in points}
        gaps = {at: first for at, first in firsts.items() if first > self._committed[at].offset}
        return not gaps or asyncio.run_coroutine_threadsafe(self._hooks.missed(gaps), self._loop).result()

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        if self._has_left:
            return
        self._rebalances += 1
        self._assigned_at = self._hooks.clock()
        resuming = self._progress.resume(self._receiver, read_commits(consumer, partitions, TIMEOUT_SECONDS))
        windows: Windows = {}
        for at, found in asyncio.run_coroutine_threadsafe(resuming, self._loop).result().items():
            if self._topic_ids.setdefault(at[0], found.topic_id) != found.topic_id:
                raise _made_again(at[0])
            windows[at] = Window(at, *found.commit.unsigned(), topic_id=found.topic_id)
            self._committed[at] = found.commit.unsigned() if found.forgotten else found.commit
        consumer.assign([TopicPartition(*at, window.checkpoint()[0]) for at, window in windows.items()])
        self._windows = windows

    def _on_revoke(self, consumer: Any, partitions: list[Any], *, lost: bool = False) -> None:
        if self._has_left:
            return
        self._rebalances += 1
        release = self._release(0 if lost else self._drain_seconds)
        if (changed := asyncio.run_coroutine_threadsafe(release, self._loop).result()) and not lost:
            self._commit(changed)
        if self._paused:  # A pause would outlast the assignment.
            consumer.resume([TopicPartition(*at) for at in self._paused])
            self._paused = set()

    def _on_lost(self, consumer: Any, partitions: list[Any]) -> None:
        self._on_revoke(consumer, partitions, lost=True)
