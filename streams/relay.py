"""Moves the outbox to Kafka."""

import asyncio

from ..schemas.changes import unpack_changes
from ..schemas.records import Content, Record
from ..store import outbox
from ..store.database import Database, Hints
from . import pulse
from .cluster import Cluster
from .producer import Producer
from .topics import count_partitions

_POLL_SECONDS = 1.0
_LINGER_MS = 5
_GATHER_SECONDS = 0.02
"""A change often has others on its heels, which then share a transaction."""
# Below the time that PostgreSQL lets the relay's transaction stay idle.
_SEND_SECONDS = 20


async def relay(cluster: Cluster, database: Database, hints: Hints) -> None:
    """An entry is deleted only once Kafka has acknowledged it, so it is published once or more."""
    producer = Producer(cluster, _SEND_SECONDS, _LINGER_MS)
    try:
        while True:
            pulse.beat()
            async with outbox.take(database) as entries:
                if entries:
                    await _publish(cluster, producer, entries)
            if not outbox.may_have_left_some(entries):
                await hints.wait(_POLL_SECONDS, gather=_GATHER_SECONDS)
    finally:
        producer.close()


async def _publish(cluster: Cluster, producer: Producer, entries: list[outbox.Entry]) -> None:
    # A partition may come from an outside report. One that does not exist would block the outbox for good.
    placed = {entry.topic for entry in entries if entry.partition > 0}
    counts = {topic: await asyncio.to_thread(count_partitions, cluster, cluster.name(topic)) for topic in placed}
    entries = [e._replace(partition=-1) if e.partition >= counts.get(e.topic, 1) else e for e in entries]
    await producer.send_all([record for entry in entries for record in _records(cluster, entry)])


def _records(cluster: Cluster, entry: outbox.Entry) -> list[Record]:
    topic = cluster.name(entry.topic)
    if entry.topic == outbox.CHANGES:
        return [(topic, key, value, None, -1) for key, values in unpack_changes(entry.body) for value in values]
    content = Content.model_validate_json(entry.body)
    return [(topic, content.key, content.value, content.headers, entry.partition)]
