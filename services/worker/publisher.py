"""A worker's ways out: to Kafka for messages and events, and to PostgreSQL for who receives a channel."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Collection, Sequence
from functools import partial
from typing import Any, Self

from ...schemas.backoff import backoff
from ...schemas.errors import NoReceiverError, UnreachableError
from ...schemas.kafka.records import Record, Writer
from ...schemas.values.encoding import encode
from ...store.database import Database
from ...store.registry import channels, receivers
from ...store.registry.receivers import Destination
from ...streams.background.batcher import Batcher
from ...streams.background.supervisor import retry_forever
from ...streams.cluster import Cluster
from ...streams.consuming.progress import ReadProgress
from ...streams.event_writer import EncodedEvent, Reporter
from ...streams.payloads.formats import Formats
from ...streams.producer import Failures, Producer
from ..observability.tracing import with_context
from ..platform import Platform
from .clock import Clock

log = logging.getLogger("anabranch")

_LONGEST_PAUSE_SECONDS = 10


class KafkaPublisher:
    def __init__(self, cluster: Cluster, database: Database, clock: Clock, departments: Collection[str] = ()) -> None:
        """With `departments`, sources open only on the channels that an app of those may use."""
        self.loop, self.cluster, self.database, self.clock = asyncio.get_running_loop(), cluster, database, clock
        self.progress, self.formats = ReadProgress(cluster, database), Formats(cluster.settings)
        # Two producers, so that a channel in trouble does not hold back every other one's outcomes.
        self._data, self._events = Producer(cluster), Producer(cluster)
        self._reporter = Reporter(cluster, self._events)
        self._lookups = Batcher[str, list[str]](self._look_up)
        self.report_all = Batcher[Sequence[EncodedEvent], None](self._report)
        """Resolves once Kafka has the events, however long that takes."""
        self._lines: deque[EncodedEvent] = deque()
        self._sending_lines = False
        self._departments, self._allowed = departments, set[str]()
        self._destinations: dict[str, Destination] = {}
        self._closed = Batcher[None, dict[str, str]](self._read_closed)

    @classmethod
    async def open(cls, platform: Platform, departments: Collection[str] = ()) -> Self:
        clock = Clock()
        await clock.set(platform.database)
        return cls(platform.cluster, platform.database, clock, departments)

    def now(self) -> int:
        return self.clock.now()

    def topic(self, channel: str) -> str:
        """As of the last call of `receivers`."""
        return self._destinations.get(channel, Destination()).topic or self.cluster.data(channel)

    async def writer(self, channel: str) -> Writer | None:
        """As of the last call of `receivers`. It waits while the schema registry is down."""
        known, failures = self._destinations.get(channel, Destination()), 0
        while True:
            try:
                return await self.formats.writer(self.topic(channel), known.format, known.key_format)
            except UnreachableError as error:
                log.warning("a source waits to open on channel %r: %s", channel, error)
                await asyncio.sleep(min(backoff(0.5, failures := failures + 1), _LONGEST_PAUSE_SECONDS))

    async def receivers(self, channel: str) -> list[str]:
        """Read afresh each time: a receiver missing from a cached list would not be waited for.

        Raises NoReceiverError for another department's channel. One that has been allowed is not checked again.
        """
        names = await self._lookups(channel)
        if names and channel not in self._allowed:
            if owner := (await self._closed(None)).get(channel):
                raise NoReceiverError(channels.why_closed(channel, owner, self._departments))
            self._allowed.add(channel)
        return names

    async def channels(self) -> list[str]:
        known = await retry_forever("reading the receivers", lambda: receivers.current(self.database))
        return sorted({each.channel for each in known} - (await self._closed(None)).keys())

    async def send(self, records: Sequence[Record]) -> Failures:
        try:
            return await self._data.send(with_context(records))
        except Exception as error:
            return dict.fromkeys(range(len(records)), str(error))

    def report(self, root: int, event: dict[str, Any]) -> Awaitable[None]:
        return self.report_all([(root, encode(event))])

    def log(self, root: int, address: dict[str, Any], number: int, level: str, text: str) -> None:
        """Sends a line of an execution log, from any thread."""
        line = {"type": "log", "at": self.now(), "line": number, "level": level, "text": text}
        self._lines.append((root, encode(line | address)))
        if not self._sending_lines:
            self._sending_lines = True
            self.loop.call_soon_threadsafe(self._send_lines)

    def close(self) -> None:
        self._data.close()
        self._events.close()

    def _send_lines(self) -> None:
        self._sending_lines = False
        self.report_all([self._lines.popleft() for _ in range(len(self._lines))])

    async def _report(self, batches: list[Sequence[EncodedEvent]]) -> list[None]:
        events = [event for batch in batches for event in batch]
        await retry_forever("reporting to Kafka", lambda: self._reporter.send(events))
        return [None] * len(batches)

    async def _read_closed(self, askers: list[None]) -> list[dict[str, str]]:
        read = partial(channels.closed_to, self.database, self._departments)
        return [await retry_forever("reading the channels", read) if self._departments else {}] * len(askers)

    async def _look_up(self, channels: list[str]) -> list[list[str]]:
        found = await retry_forever("reading the receivers", partial(receivers.destinations, self.database, channels))
        self._destinations |= found
        return [list(found[channel].receivers) if channel in found else [] for channel in channels]
