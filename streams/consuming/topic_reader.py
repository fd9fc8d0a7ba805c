"""Reads any topic from offsets that the caller keeps. It joins no group and commits nothing."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import confluent_kafka
from confluent_kafka import KafkaException, TopicPartition

from ...store.triggers.polled_triggers import Arrival
from ..admin.existing import partitions_of
from ..cluster import TIMEOUT_SECONDS, Cluster
from .read_by_offset import fetch_waiting

Result = TypeVar("Result")
Offsets = dict[int, int]
"""The next offset of each partition. One that is not listed is read from its beginning."""

_BATCH = 200
_POLL_SECONDS = 0.5
_LOOK_SECONDS = 5
"""Between two looks for new partitions."""


class TopicReader:
    """A consumer of one topic that joins no group. librdkafka is called from one thread of its own."""

    def __init__(self, cluster: Cluster, topic: str, group: str, options: Mapping[str, object]) -> None:
        self._cluster, self._topic, self._thread = cluster, topic, ThreadPoolExecutor(1, group)
        config = cluster.consumer_config(cluster.name(group)) | dict(options)
        self._opening = self._thread.submit(confluent_kafka.Consumer, config)

    @property
    def _consumer(self) -> Any:
        return self._opening.result()

    def close(self) -> None:
        """Returns at once. The consumer closes when the call that is under way has ended."""
        self._thread.submit(lambda: self._consumer.close())
        self._thread.shutdown(wait=False)

    async def _call(self, function: Callable[[], Result]) -> Result:
        with self._cluster.asking():
            return await asyncio.wrap_future(self._thread.submit(function))


class Tail(TopicReader):
    def __init__(self, cluster: Cluster, topic: str) -> None:
        options = {"queued.min.messages": 1000, "queued.max.messages.kbytes": 1024, "fetch.wait.max.ms": 500}
        super().__init__(cluster, topic, "triggers", options)
        self._assigned, self._looked = set[int](), -float("inf")

    async def ends(self) -> Offsets:
        return await self._call(self._ends)

    async def read(self, offsets: Offsets) -> tuple[list[Arrival], Offsets]:
        """The next records, if any come soon, and the offsets after them. Pass those to the next call."""
        messages = await self._call(lambda: self._fetch(offsets))
        arrivals = [
            Arrival(f"the record at offset {each.offset()} of partition {each.partition()}", each.value())
            for each in messages
            if each.value() is not None
        ]
        return arrivals, offsets | {each.partition(): each.offset() + 1 for each in messages}

    def _ends(self) -> Offsets:
        marks, partitions = self._consumer.get_watermark_offsets, partitions_of(self._consumer, self._topic)
        return {each: marks(TopicPartition(self._topic, each), TIMEOUT_SECONDS)[1] for each in partitions}

    def _fetch(self, offsets: Offsets) -> list[Any]:
        if time.monotonic() > self._looked + _LOOK_SECONDS:
            if new := set(partitions_of(self._consumer, self._topic)) - self._assigned:
                self._consumer.incremental_assign([TopicPartition(self._topic, n, offsets.get(n, 0)) for n in new])
            self._assigned, self._looked = self._assigned | new, time.monotonic()
        messages = fetch_waiting(self._consumer, _POLL_SECONDS, _BATCH)
        for message in messages:
            if message.error():
                raise KafkaException(message.error())
        return messages
