"""Faust, set up so that PostgreSQL's offsets are the truth and no record can be passed over.

Faust has no public hooks for that, so this module, and no other, reaches into its Kafka driver and into aiokafka.
`tests/unit/platform/test_faust_hooks.py` fails when one of these goes.

| Hook | Why |
| --- | --- |
| `_new_consumer_thread` | Puts our thread in place of the driver's. |
| `_create_worker_consumer`, `_isolation_level` | Events of an aborted transaction must count for nothing. |
| `_fetch_max_wait_ms` | A partition that is left out of a fetch waits for this long. |
| `seek_to_committed`, `_new_topicpartition` | Reading goes on from the offsets in PostgreSQL, not those in Kafka. |
| `_seek_wait`, `on_partitions_revoked` | Tell where reading began, so that a record that was passed over is noticed. |
| `_fetch_records` | Bounds a fetch by decoded bytes, and passes it through Faust as one message. |
| `_fetcher`, its `_records` and `_subscriptions` | Tell whether more records can be taken without waiting or raising. |
| `_add_gap`, `_new_offset`, `_acked`, `_acked_index` | Acknowledge a whole fetch by its last offset. |
| `on_buffer_full` | Keeps Faust from setting a busy partition aside for a second. |
"""

# Faust's driver has no hooks for this, and few types.
# pyright: basic, reportPrivateUsage=false, reportAttributeAccessIssue=false, reportIncompatibleMethodOverride=false

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import faust
from aiokafka.abc import AbstractTokenProvider
from aiokafka.consumer.fetcher import FetchResult
from faust.auth import Credentials, OAuthCredentials, SASLCredentials, SSLCredentials
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from ...schemas.kafka.records import Content
from ...schemas.settings import Settings
from ...store.jobs.apply_events import EventRecord
from ..cluster import Cluster
from ..oauth import Tokens
from ..security import kafka_tokens, tls_context, token_extensions

Ack = Callable[[], object]

_FETCH_BYTES = 2_000_000
_STEP = 4


def _has_records(consumer: Any) -> bool:
    """Whether taking more would neither wait for a rebalance nor raise, and so lose what has been taken."""
    fetcher = consumer._fetcher
    waiting = fetcher._records.values()
    return not fetcher._subscriptions.reassignment_in_progress and all(type(each) is FetchResult for each in waiting)


class _Thread(driver.AIOKafkaConsumerThread):
    """Faust spends longer on a message than the rollup on an event, so a partition's fetch travels as one message."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.positions: dict[int, int] = {}

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        # One fetch is out per broker, so a partition left out of it waits this long.
        consumer._fetch_max_wait_ms = 250
        return consumer

    async def on_partitions_revoked(self, revoked: Any) -> None:
        self.positions.clear()
        await super().on_partitions_revoked(revoked)

    async def _seek_wait(self, consumer: Any, partitions: Any) -> None:
        self.positions.update({where.partition: offset for where, offset in partitions.items()})
        await super()._seek_wait(consumer, partitions)

    async def _fetch_records(self, consumer: Any, partitions: Any, timeout: Any = None, max_records: Any = None) -> Any:
        """aiokafka decompresses records as they are taken, so taking a few at a time bounds the decoded bytes."""
        fetched, count, size = defaultdict[Any, list[Any]](list), 0, 0
        while count < (max_records or 1) and size < _FETCH_BYTES:
            if fetched and not _has_records(consumer):
                break
            if not (more := await super()._fetch_records(consumer, partitions, 0 if fetched else timeout, _STEP)):
                break
            for where, records in more.items():
                fetched[where] += records
                count, size = count + len(records), size + sum(len(each.value or b"") for each in records)
        return {where: [replace(each[-1], value=self._read(each))] for where, each in fetched.items()}

    def _read(self, records: list[Any]) -> list[EventRecord]:
        """Notes the gaps that Kafka itself leaves: transaction markers, and aborted and expired records."""
        partition, fetched = records[0].partition, list[EventRecord]()
        position: int = self.positions.get(partition, int(records[0].offset))
        for record in records:
            content = Content(key=record.key, value=record.value, headers=record.headers or [])
            timestamp = min(max((record.timestamp or 0) * 1000, 0), 2**57 - 1)
            fetched.append(EventRecord(partition, record.offset, min(position, record.offset), timestamp, content))
            position = record.offset + 1
        if partition in self.positions:
            self.positions[partition] = position
        return fetched


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> Any:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def seek_to_committed(self) -> dict[TP, int]:
        stored = await self.app.read_offsets()
        ends = await self.highwaters(*(self._new_topicpartition(*where) for where in self.assignment()))
        # An offset beyond the end is of a log that Kafka has cut short, or has replaced before its id was known.
        offsets = {where: at if (at := stored.get(where.partition, 0)) <= end else 0 for where, end in ends.items()}
        await self.seek_wait(offsets)
        return {TP(*where): offset for where, offset in offsets.items()}

    async def _add_gap(self, *_: object, **__: object) -> None:
        """Offsets are acknowledged in order, so the highest says it all. Kafka gets it only to show the lag."""

    def _new_offset(self, tp: TP) -> int | None:
        self._acked_index.pop(tp, None)
        return max(acked) + 1 if (acked := self._acked.pop(tp, None)) else None

    def on_buffer_full(self, tp: TP) -> None:
        """A full buffer just holds the fetcher back. Faust would set the partition aside for up to a second."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _TokenProvider(AbstractTokenProvider):
    """aiokafka asks at each new connection. A broker closes one whose token has expired."""

    def __init__(self, tokens: Tokens, extensions: dict[str, str]) -> None:
        self._tokens, self._extensions = tokens, extensions

    async def token(self) -> str:
        return (await asyncio.to_thread(self._tokens.get)).value

    def extensions(self) -> dict[str, str]:
        return self._extensions


def credentials(settings: Settings) -> Credentials | None:
    context = tls_context(settings)
    if not settings.kafka_sasl:
        return context and SSLCredentials(context)
    if tokens := kafka_tokens(settings):
        return OAuthCredentials(oauth_cb=_TokenProvider(tokens, token_extensions(settings)), ssl_context=context)
    user, password = settings.kafka_username, settings.kafka_password
    return SASLCredentials(username=user, password=password, ssl_context=context, mechanism=settings.kafka_sasl)


async def run_stream(
    cluster: Cluster,
    folder: str,
    read_offsets: Callable[[], Awaitable[dict[int, int]]],
    deliver: Callable[[list[EventRecord], Ack], Awaitable[None]],
) -> None:
    """Hands every record of the events topic to `deliver`, until Faust stops."""
    session = cluster.settings.session_seconds
    app = faust.App(
        cluster.name("rollup"),
        broker=[f"kafka://{server}" for server in cluster.settings.kafka.split(",")],
        broker_credentials=credentials(cluster.settings),
        loop=asyncio.get_running_loop(),
        datadir=folder,
        store="memory://",
        web_enabled=False,
        topic_disable_leader=True,
        topic_allow_declare=False,
        key_serializer="raw",
        value_serializer="raw",
        table_standby_replicas=0,
        stream_buffer_maxsize=4,
        stream_wait_empty=False,
        stream_recovery_delay=0,
        broker_session_timeout=session,
        broker_heartbeat_interval=session / 10,
        broker_max_poll_records=1000,
    )
    app.read_offsets = read_offsets
    app.transport = _Transport(app.conf.broker_consumer, app, loop=app.loop)

    # `take()` acknowledges batches whose handler raised, so the agent does nothing but pass records on.
    @app.agent(app.topic(cluster.name("events")), name="rollup")
    async def _(stream: Any) -> None:
        async for event in stream.noack().events():
            await deliver(event.message.value, event.ack)

    try:
        await app.start()
        await app.wait_for_stopped()
        raise cluster.unreachable(f"the stream stopped: {app.crash_reason!r}")
    finally:
        await app.stop()
