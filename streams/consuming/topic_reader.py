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
"""The next offset of each partition. One that is not listed is new, and none of its records has been read."""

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

    async def starts(self) -> Offsets:
        return await self._call(lambda: self._edges(0))

    async def ends(self) -> Offsets:
        return await self._call(lambda: self._edges(1))

    async def read(self, offsets: Offsets) -> tuple[list[Arrival], Offsets]:
        """The next records, if any come soon, and the offsets after them. Pass those to the next call."""
        return await self._call(lambda: self._read(offsets))

    def _read(self, offsets: Offsets) -> tuple[list[Arrival], Offsets]:
        starts, messages = self._assign_new(offsets), self._fetch()
        # Past the markers of transactions too, or they would look like lost records once Kafka drops them.
        places = self._consumer.position([TopicPartition(self._topic, each) for each in self._assigned])
        after = starts | {each.partition: each.offset for each in places if each.offset >= 0}
        firsts = after | {each.partition(): each.offset() for each in reversed(messages)}
        arrivals = list[Arrival]()
        for partition, first in firsts.items():
            wanted = offsets.get(partition, 0)
            if first > wanted and (kept := min(first, self._marks(partition)[0])) > wanted:
                lost = f"the records at offsets {wanted} to {kept - 1} of partition {partition}"
                arrivals.append(Arrival(f"Kafka dropped {lost} before the trigger read them", None))
        arrivals += [
            Arrival(f"the record at offset {each.offset()} of partition {each.partition()}", each.value())
            for each in messages
            if each.value() is not None
        ]
        return arrivals, offsets | after

    def _marks(self, partition: int) -> tuple[int, int]:
        return self._consumer.get_watermark_offsets(TopicPartition(self._topic, partition), TIMEOUT_SECONDS)

    def _edges(self, side: int) -> Offsets:
        return {each: self._marks(each)[side] for each in partitions_of(self._consumer, self._topic)}

    def _assign_new(self, offsets: Offsets) -> Offsets:
        """Returns where it begins in the partitions that it has not read yet."""
        starts: Offsets = {}
        if time.monotonic() > self._looked + _LOOK_SECONDS:
            new = set(partitions_of(self._consumer, self._topic)) - self._assigned
            if starts := {each: max(offsets.get(each, 0), self._marks(each)[0]) for each in new}:
                self._consumer.incremental_assign([TopicPartition(self._topic, *each) for each in starts.items()])
            self._assigned, self._looked = self._assigned | new, time.monotonic()
        return starts

    def _fetch(self) -> list[Any]:
        messages = fetch_waiting(self._consumer, _POLL_SECONDS, _BATCH)
        for message in messages:
            if message.error():
                raise KafkaException(message.error())
        return messages
