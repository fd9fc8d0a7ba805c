"""Moves the outbox to Kafka."""

import asyncio
from functools import partial

from ...schemas.errors import UnreachableError
from ...schemas.kafka.records import Content, Record
from ...schemas.kafka.status_changes import unpack_changes
from ...store import outbox
from ...store.database import Database
from ..admin.positions import Positions
from ..background import watchdog
from ..background.supervisor import cancel_all, retry_forever
from ..cluster import Cluster
from ..producer import Producer

_POLL_SECONDS = 0.1
_LINGER_MS = 5
# Below the time that PostgreSQL lets the relay's transaction stay idle.
_SEND_SECONDS = 20


class Relay:
    """An entry is deleted only once Kafka has acknowledged it, so it is published once or more.

    Each topic is relayed by a task of its own, so one that is missing or refuses records holds up no other.
    The shards of status changes share one task, which passes over those that another copy is relaying.
    """

    def __init__(self, cluster: Cluster, database: Database) -> None:
        self._cluster, self._database = cluster, database
        self._positions, self._shards = Positions(cluster), list[str]()
        # Each task holds a connection while it sends. Status changes never wait for one, and nor does the rollup.
        self._connections = asyncio.Semaphore(max(cluster.settings.database_connections // 2 - 1, 1))

    async def run(self) -> None:
        self._producer = Producer(self._cluster, _SEND_SECONDS, _LINGER_MS)
        tasks: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                watchdog.tick()
                waiting = await outbox.waiting_topics(self._database)
                self._shards = [topic for topic in waiting if outbox.holds_changes(topic)]
                for topic in {outbox.CHANGES if outbox.holds_changes(topic) else topic for topic in waiting}:
                    if topic not in tasks or tasks[topic].done():
                        relaying = retry_forever("the relay", partial(self._relay, topic))
                        tasks[topic] = asyncio.create_task(relaying, name=f"the relay to {topic}")
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._producer.close()
            await cancel_all(tasks.values())

    async def _relay(self, topic: str) -> None:
        while await (self._send_shards() if topic == outbox.CHANGES else self._send_records(topic)):
            pass

    async def _send_shards(self) -> bool:
        """A portion of each. Returns whether there may be more."""
        shards = [outbox.CHANGES] if outbox.CHANGES in self._shards else self._shards
        return any([await self._send_changes(shard) for shard in shards])

    async def _send_changes(self, shard: str) -> bool:
        """All or none, to keep each tree's order. Returns whether there may be more."""
        watchdog.tick()
        name = self._cluster.name(outbox.CHANGES)
        async with outbox.take(self._database, shard) as taken:
            changes = (each for entry in taken.entries for each in unpack_changes(entry.body))
            if records := [(name, key, value, None, -1) for key, values in changes for value in values]:
                await self._producer.send_all(records)
        return taken.may_have_left_some

    async def _send_records(self, topic: str) -> bool:
        """Those that Kafka took are not sent again with those that it did not. Returns whether there may be more."""
        watchdog.idle()
        name = self._cluster.name(topic)
        partitions = (await asyncio.to_thread(self._positions.metadata, name)).topics[name].partitions
        if not partitions:
            raise UnreachableError(f"Kafka has no topic {name}, so its records wait: run `anabranch migrate`")
        async with self._connections, outbox.take(self._database, topic) as taken:
            watchdog.tick()
            records = [_record(name, entry, len(partitions)) for entry in taken.entries]
            # Without a leader they would only hold the connection until they time out.
            leaderless = {number for number, each in partitions.items() if each.leader < 0}
            failures = {n: "its partition has no leader" for n, each in enumerate(records) if each[4] in leaderless}
            sent = [n for n in range(len(records)) if n not in failures]
            failures |= {sent[n]: why for n, why in (await self._producer.send([records[n] for n in sent])).items()}
            taken.unsent.extend(taken.entries[n] for n in failures)
        if failures:
            raise self._cluster.unreachable(f"it did not take a record for {name}: {next(iter(failures.values()))}")
        return taken.may_have_left_some


def _record(topic: str, entry: outbox.OutboxEntry, partitions: int) -> Record:
    content = Content.model_validate_json(entry.body)
    # A partition may come from an outside report. One that does not exist would block the topic for good.
    return topic, content.key, content.value, content.headers, entry.partition if entry.partition < partitions else -1
