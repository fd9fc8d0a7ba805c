"""Where topics begin and end, and how far their readers have got. Every method blocks."""

from collections.abc import Generator, Iterable
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaException, TopicPartition

from ..store.receivers import Registration
from .cluster import TIMEOUT_SECONDS, Cluster

Offsets = dict[tuple[str, int], int]
"""An offset for each topic and partition."""


class Positions:
    """It asks as a consumer that joins no group.

    librdkafka's admin client aborts the process if a connection drops while it asks for offsets.
    """

    def __init__(self, cluster: Cluster, seconds: float = TIMEOUT_SECONDS) -> None:
        self._cluster, self._seconds = cluster, seconds

    def metadata(self, topic: str | None = None) -> Any:
        with self._asking():
            self._client.consume(1000, 0)  # Its errors pile up otherwise.
            return self._client.list_topics(topic, timeout=self._seconds)

    def firsts(self, topics: Iterable[str]) -> Offsets:
        return self._offsets(topics, OFFSET_BEGINNING)

    def ends(self, topics: Iterable[str]) -> Offsets:
        return self._offsets(topics, OFFSET_END)

    def committed(self, receiver: Registration) -> Offsets:
        """Kafka forgets the offsets of a group that stays empty, so the registration is the floor."""
        starts = self._cluster.starts(receiver)
        floors = {(topic, number): at for topic, each in starts.items() for number, at in enumerate(each)}
        with self._asking(), closing(self._consumer(self._cluster.group(receiver.name))) as consumer:
            found = _by_partition(consumer.committed(places, self._seconds)) if (places := self._places(starts)) else {}
        return {at: max(offset, floors.get(at, 0)) for at, offset in found.items()}

    @cached_property
    def _client(self) -> Any:
        return self._consumer(self._cluster.name("lookup"))

    def _consumer(self, group: str) -> Any:
        return Consumer(self._cluster.consumer_config(group) | {"log_level": 0})

    def _places(self, topics: Iterable[str], offset: int = OFFSET_END) -> list[Any]:
        known = self.metadata().topics
        return [TopicPartition(name, n, offset) for name in set(topics) & known.keys() for n in known[name].partitions]

    def _offsets(self, topics: Iterable[str], which: int) -> Offsets:
        with self._asking():
            places = self._places(topics, which)
            found = _by_partition(self._client.offsets_for_times(places, self._seconds)) if places else {}
        if min(found.values(), default=0) < 0:
            raise self._cluster.unreachable("a partition's leader did not tell its offsets")
        return found

    @contextmanager
    def _asking(self) -> Generator[None]:
        try:
            yield
        except KafkaException as error:
            raise self._cluster.unreachable(error.args[0].str()) from error


def _by_partition(answers: list[Any]) -> Offsets:
    for each in answers:
        if each.error:
            raise KafkaException(each.error)
    return {(each.topic, each.partition): each.offset for each in answers}
