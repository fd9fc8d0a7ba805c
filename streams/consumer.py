"""A receiver's member of its consumer group: it hands over batches, and commits what has been settled."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import confluent_kafka
from confluent_kafka import KafkaException, TopicPartition

from ..store.receivers import Registration
from . import pulse
from .cluster import TIMEOUT_SECONDS, Cluster
from .window import Window

log = logging.getLogger("anabranch")
Result = TypeVar("Result")
Windows = dict[tuple[str, int], Window]

_BATCH = 2000
_POLL_SECONDS = 0.2
_COMMIT_SECONDS = 1.0
_PATIENCE_SECONDS = 0.2


class Hooks(NamedTuple):
    clock: Callable[[], int]
    deliver: Callable[[list[Any], Windows, int], Awaitable[None]]
    """Takes Kafka messages, their partitions' windows, and a time at which this member surely owned them."""
    drain: Callable[[float], Awaitable[None]]
    """Gives up every delivery, after at most so many seconds for running handlers to end and be settled."""
    vouch: Callable[[int], None]
    """Until this time the partitions are surely this member's, even if its process stands still."""
    missed: Callable[[dict[tuple[str, int], int]], Coroutine[Any, Any, bool]]
    """Kafka has dropped records before these offsets, which may be unread. Returns whether that is on record."""


class GroupConsumer:
    """librdkafka is called from one thread of its own, and only while the loop waits for that call."""

    def __init__(self, cluster: Cluster, receiver: Registration, hooks: Hooks) -> None:
        self._cluster, self._receiver, self._hooks = cluster, receiver, hooks
        self._starts = cluster.starts(receiver)
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, f"consumer-{receiver.name}")
        self._windows: Windows = {}
        self._paused: set[tuple[str, int]] = set()
        self._committed: dict[tuple[str, int], tuple[int, str]] = {}
        self._rebalances = 0
        self._settled = asyncio.Event()
        self._drain_seconds = cluster.settings.poll_interval_seconds * 0.8
        self.assigned = asyncio.Event()

    def notice_settled(self) -> None:
        self._settled.set()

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
        self._consumer: Any = confluent_kafka.Consumer(config)
        try:
            callbacks = {"on_assign": self._on_assign, "on_revoke": self._on_revoke, "on_lost": self._on_lost}
            self._consumer.subscribe(list(self._starts), **callbacks)
            await self._consume()
        finally:
            self._drain_seconds = settings.drain_seconds
            await self._call(self._consumer.close)
            await self._hooks.drain(0)
            self._thread.shutdown(wait=False)

    async def _consume(self) -> None:
        polled = committed = self._hooks.clock()
        sure_for = int(self._cluster.settings.session_seconds * 500_000)
        while True:
            pulse.beat()
            await self._regulate()
            now = self._hooks.clock()
            if now - polled > sure_for:
                # This process stood still. What it fetched before may be someone else's by now, and a report
                # under a later run would outrank theirs. librdkafka notices within a second.
                await asyncio.sleep(min(1.2, self._cluster.settings.session_seconds / 3))
            polled = now
            messages = await self._call(self._fetch, 0.01 if self._paused else _POLL_SECONDS)
            self._hooks.vouch(now + sure_for)
            if messages:
                await self._hooks.deliver(messages, self._windows, now // 1000)
            if now - committed > _COMMIT_SECONDS * 1e6:
                committed = now
                if changed := self._checkpoints():
                    await self._call(self._commit, changed)

    async def _regulate(self) -> None:
        """Holds reading back while a window is full. A pause throws away what is prefetched, so it comes last."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while full := {at for at, window in self._windows.items() if at not in self._paused and window.load >= 1}:
            if (left := deadline - time.monotonic()) <= 0:
                self._paused |= full
                await self._call(self._consumer.pause, [TopicPartition(*at) for at in full])
                break
            self._settled.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._settled.wait()
        if eased := {at for at in self._paused if self._windows[at].load < 0.5}:
            self._paused -= eased
            await self._call(self._consumer.resume, [TopicPartition(*at) for at in eased])

    def _checkpoints(self) -> dict[tuple[str, int], tuple[int, str]]:
        points = {at: window.checkpoint() for at, window in self._windows.items()}
        return {at: point for at, point in points.items() if point != self._committed.get(at)}

    async def _release(self, seconds: float) -> dict[tuple[str, int], tuple[int, str]]:
        await self._hooks.drain(seconds)
        changed, self._windows = self._checkpoints(), {}
        return changed

    async def _call(self, function: Callable[..., Result], *arguments: object) -> Result:
        try:
            return await self._loop.run_in_executor(self._thread, function, *arguments)
        except KafkaException as error:
            raise self._cluster.unreachable(error.args[0].str()) from error

    # The rest runs in the consumer's thread.

    def _fetch(self, seconds: float) -> list[Any]:
        # `consume` waits out its whole timeout unless the batch fills.
        first = self._consumer.poll(seconds)
        if first is None:
            return []
        rebalances = self._rebalances
        messages = [first, *self._consumer.consume(_BATCH, 0)]
        if self._rebalances != rebalances:
            for at, window in self._windows.items():
                self._consumer.seek(TopicPartition(*at, window.checkpoint()[0]))
            return []
        if problems := [*filter(None, map(confluent_kafka.Message.error, messages))]:
            if any(error.fatal() for error in problems):
                raise KafkaException(problems[0])
            log.warning("receiver %s: %s", self._receiver.name, problems[0].str())
            return [message for message in messages if not message.error()]
        return messages

    def _commit(self, points: dict[tuple[str, int], tuple[int, str]]) -> None:
        try:
            if not self._gaps_are_noted(points):
                return
            offsets = [TopicPartition(*at, *point) for at, point in points.items()]
            self._consumer.commit(offsets=offsets, asynchronous=False)
            self._committed |= points
        except KafkaException as error:
            log.info("receiver %s could not commit: %s", self._receiver.name, error.args[0].str())

    def _gaps_are_noted(self, points: dict[tuple[str, int], tuple[int, str]]) -> bool:
        """A commit would hide that Kafka has dropped records beyond the last one."""
        firsts = {at: self._consumer.get_watermark_offsets(TopicPartition(*at), cached=True)[0] for at in points}
        gaps = {at: first for at, first in firsts.items() if first > max(self._committed[at][0], self._floor(*at))}
        return not gaps or asyncio.run_coroutine_threadsafe(self._hooks.missed(gaps), self._loop).result()

    def _floor(self, topic: str, partition: int) -> int:
        """Kafka forgets the offsets of a group that stays empty, so the registration is the floor."""
        starts = self._starts[topic]
        return starts[partition] if partition < len(starts) else 0

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        self._rebalances += 1
        windows: Windows = {}
        for known in consumer.committed(partitions, timeout=TIMEOUT_SECONDS) if partitions else ():
            if known.error:
                raise KafkaException(known.error)
            start = self._floor(known.topic, known.partition)
            at, point = (known.topic, known.partition), max((known.offset, known.metadata or ""), (start, ""))
            windows[at], self._committed[at] = Window(at, *point), (known.offset, known.metadata or "")
        consumer.assign([TopicPartition(*at, window.checkpoint()[0]) for at, window in windows.items()])
        self._windows = windows
        self._loop.call_soon_threadsafe(self.assigned.set)

    def _on_revoke(self, consumer: Any, partitions: list[Any], *, lost: bool = False) -> None:
        self._rebalances += 1
        release = self._release(0 if lost else self._drain_seconds)
        if (changed := asyncio.run_coroutine_threadsafe(release, self._loop).result()) and not lost:
            self._commit(changed)
        if self._paused:  # A pause would outlast the assignment.
            consumer.resume([TopicPartition(*at) for at in self._paused])
            self._paused = set()

    def _on_lost(self, consumer: Any, partitions: list[Any]) -> None:
        self._on_revoke(consumer, partitions, lost=True)
