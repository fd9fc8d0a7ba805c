"""Looks at Kafka for probes, metrics and the doctor. Every method blocks, and none changes anything."""

# confluent_kafka.admin documents these names but does not mark them as exported.
# pyright: reportPrivateImportUsage=false

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType

from ..store.receivers import Registration
from .cluster import Cluster

_SECONDS = 3


class Inspector:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @cached_property
    def _admin(self) -> Any:
        return AdminClient(self._cluster.client_config())

    def metadata(self, topic: str | None = None) -> Any:
        try:
            return self._admin.list_topics(topic, timeout=_SECONDS)
        except KafkaException as error:
            raise self._cluster.unreachable(error.args[0].str()) from error
        finally:
            self._admin.poll(0)  # Its log records pile up otherwise.

    def configs(self, topics: Iterable[str]) -> dict[str, dict[str, str]]:
        resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
        asked: dict[Any, Any] = self._admin.describe_configs(resources, request_timeout=_SECONDS) if resources else {}
        return {
            resource.name: {name: entry.value for name, entry in self._result(answer).items()}
            for resource, answer in asked.items()
        }

    def lags(self, receivers: Sequence[Registration], rolled_up: Mapping[int, int]) -> tuple[dict[str, int], int]:
        """How many records each receiver has yet to commit, and how many the rollup has."""
        cluster, topics = self._cluster, self.metadata().topics
        events = cluster.name("events")
        places = [
            TopicPartition(name, partition)
            for name in {events, *(name for each in receivers for name in self._starts(each))} & topics.keys()
            for partition in topics[name].partitions
        ]
        firsts, ends = self._offsets(places, OffsetSpec.earliest()), self._offsets(places, OffsetSpec.latest())

        def lag(topic: str, *floors: Mapping[int, int]) -> int:
            return sum(
                max(end - max(firsts[name, partition], *(floor.get(partition, 0) for floor in floors)), 0)
                for (name, partition), end in ends.items()
                if name == topic
            )

        ask, lags = self._admin.list_consumer_group_offsets, dict[str, int]()
        asked = [
            ask([ConsumerGroupTopicPartitions(cluster.group(r.name))], request_timeout=_SECONDS) for r in receivers
        ]
        for receiver, answers in zip(receivers, asked, strict=True):
            committed = self._result(answers[cluster.group(receiver.name)]).topic_partitions
            lags[receiver.name] = sum(
                lag(topic, dict(enumerate(starts)), {at.partition: at.offset for at in committed if at.topic == topic})
                for topic, starts in self._starts(receiver).items()
            )
        return lags, lag(events, rolled_up)

    def _starts(self, receiver: Registration) -> dict[str, Sequence[int]]:
        data, retry = self._cluster.data(receiver.channel), self._cluster.retry(receiver.name)
        return {data: receiver.start_offsets, retry: receiver.retry_start_offsets}

    def _offsets(self, places: list[Any], which: Any) -> dict[tuple[str, int], int]:
        wanted, isolation = dict.fromkeys(places, which), IsolationLevel.READ_COMMITTED
        asked: dict[Any, Any] = (
            self._admin.list_offsets(wanted, isolation_level=isolation, request_timeout=_SECONDS) if wanted else {}
        )
        return {(at.topic, at.partition): self._result(answer).offset for at, answer in asked.items()}

    def _result(self, answer: Any) -> Any:
        try:
            return answer.result()
        except KafkaException as error:
            raise self._cluster.unreachable(error.args[0].str()) from error
