"""Moves the outbox to Kafka."""

from ..schemas.changes import unpack_changes
from ..schemas.records import Content, Record
from ..store import outbox
from ..store.database import Database, Hints
from .cluster import Cluster
from .producer import Producer

_POLL_SECONDS = 1.0
# Below the time that PostgreSQL lets the relay's transaction stay idle.
_SEND_SECONDS = 20


async def relay(cluster: Cluster, database: Database, hints: Hints) -> None:
    """An entry is deleted only once Kafka has acknowledged it, so it is published once or more."""
    producer = Producer(cluster, _SEND_SECONDS)
    try:
        while True:
            async with outbox.take(database) as entries:
                if entries:
                    await producer.send_all([record for entry in entries for record in _records(cluster, entry)])
            if not entries:
                await hints.wait(_POLL_SECONDS)
    finally:
        producer.close()


def _records(cluster: Cluster, entry: outbox.Entry) -> list[Record]:
    topic = cluster.name(entry.topic)
    if entry.topic == outbox.CHANGES:
        return [(topic, key, value, None, -1) for key, values in unpack_changes(entry.body) for value in values]
    content = Content.model_validate_json(entry.body)
    return [(topic, content.key, content.value, content.headers, entry.partition)]
