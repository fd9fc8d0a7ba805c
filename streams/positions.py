"""Where topics begin and end, and how far their readers have got. Every method blocks."""

# confluent_kafka.admin documents these names but does not mark them as exported.
# pyright: reportPrivateImportUsage=false

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from ..store.receivers import Registration
from .cluster import TIMEOUT_SECONDS, Cluster

Offsets = dict[tuple[str, int], int]
"""An offset for each topic and partition."""


class Positions:
    def __init__(self, cluster: Cluster, seconds: float = TIMEOUT_SECONDS) -> None:
        self._cluster, self._seconds = cluster, seconds

    def metadata(self, topic: str | None = None) -> Any:
        try:
            return self._admin.list_topics(topic, timeout=self._seconds)
        except KafkaException as error:
            raise self._cluster.unreachable(error.args[0].str()) from error
        finally:
            self._admin.poll(0)  # Its log records pile up otherwise.

    def firsts(self, topics: Iterable[str]) -> Offsets:
        return self._offsets(topics, OffsetSpec.earliest())

    def ends(self, topics: Iterable[str]) -> Offsets:
        return self._offsets(topics, OffsetSpec.latest())

    def committed(self, receiver: Registration) -> Offsets:
        """Kafka forgets the offsets of a group that stays empty, so the registration is the floor."""
        starts, group = self._cluster.starts(receiver), self._cluster.group(receiver.name)
        offsets = {(topic, number): at for topic, each in starts.items() for number, at in enumerate(each)}
        asked = self._admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group)], request_timeout=self._seconds
        )
        for at in self._result(asked[group]).topic_partitions:
            offsets[at.topic, at.partition] = max(at.offset, offsets.get((at.topic, at.partition), 0))
        return offsets

    @cached_property
    def _admin(self) -> Any:
        return AdminClient(self._cluster.client_config())

    def _offsets(self, topics: Iterable[str], which: Any) -> Offsets:
        known, isolation = self.metadata().topics, IsolationLevel.READ_COMMITTED
        wanted = {TopicPartition(name, n): which for name in set(topics) & known.keys() for n in known[name].partitions}
        asked: dict[Any, Any] = (
            self._admin.list_offsets(wanted, isolation_level=isolation, request_timeout=self._seconds) if wanted else {}
        )
        return {(at.topic, at.partition): self._result(answer).offset for at, answer in asked.items()}

    def _result(self, answer: Any) -> Any:
        try:
            return answer.result()
        except KafkaException as error:
            raise self._cluster.unreachable(error.args[0].str()) from error
