"""Makes topics as `topics.yaml` defines them. Every function here blocks."""

# confluent_kafka.admin documents these names but does not mark them as exported.
# pyright: reportPrivateImportUsage=false

import time
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from confluent_kafka import ConsumerGroupTopicPartitions, IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic
from pydantic import BaseModel

from ..schemas.errors import SetupError
from .cluster import TIMEOUT_SECONDS, Cluster

_FILE = Path(__file__).parent.with_name("topics.yaml")
_TEMPLATES = "data", "retry"


class _Topic(BaseModel, extra="forbid"):
    partitions: int | None = None
    config: dict[str, str | int] = {}


class _Definitions(BaseModel, extra="forbid"):
    replication: int
    topics: dict[str, _Topic]


@cache
def _definitions() -> _Definitions:
    return _Definitions.model_validate(yaml.safe_load(_FILE.read_text()))


def migrate_topics(cluster: Cluster, receivers: Iterable[tuple[str, str]]) -> list[str]:
    """Creates the missing topics, whose names it returns, and sets the config of all. It never adds partitions."""
    with admin_client(cluster) as admin:
        shared = {cluster.name(key): key for key in _definitions().topics if key not in _TEMPLATES}
        before = set(admin.list_topics(timeout=TIMEOUT_SECONDS).topics)
        for topic, key in shared.items():
            _ensure(admin, topic, key)
        for name, channel in receivers:
            _ensure_receiver(admin, cluster, name, channel)
            shared |= {cluster.data(channel): "data", cluster.retry(name): "retry"}
        resources = [
            ConfigResource(ResourceType.TOPIC, topic, incremental_configs=_config_entries(key))
            for topic, key in shared.items()
            if topic in before
        ]
        for altered in admin.incremental_alter_configs(resources).values() if resources else ():
            altered.result()
    return sorted(shared.keys() - before)


def prepare_receiver(cluster: Cluster, name: str, channel: str) -> tuple[list[int], list[int]]:
    """Makes a receiver's topics, puts its group at their ends, and returns those: the channel's, the retries'."""
    with admin_client(cluster) as admin:
        counts = _ensure_receiver(admin, cluster, name, channel)
        data, retry = (_end_offsets(admin, topic, count) for topic, count in counts.items())
        starts = [
            TopicPartition(topic, partition, offset)
            for topic, offsets in zip(counts, (data, retry), strict=True)
            for partition, offset in enumerate(offsets)
        ]
        group = cluster.group(name)
        # A group that already has members refuses this partition by partition, and keeps its own offsets.
        admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, starts)])[group].result()
    return data, retry


def count_partitions(cluster: Cluster, topic: str) -> int:
    with admin_client(cluster) as admin:
        found = admin.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic]
    if not found.partitions:
        raise SetupError(f"Kafka has no topic {topic}: run `anabranch migrate`")
    return len(found.partitions)


@contextmanager
def admin_client(cluster: Cluster) -> Generator[Any]:
    try:
        yield AdminClient(cluster.client_config() | {"socket.timeout.ms": TIMEOUT_SECONDS * 1000})
    except KafkaException as error:
        raise cluster.unreachable(error.args[0].str()) from error


def _config_entries(key: str) -> list[ConfigEntry]:
    config = _definitions().topics[key].config
    return [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET) for name, value in config.items()
    ]


def _ensure_receiver(admin: Any, cluster: Cluster, name: str, channel: str) -> dict[str, int]:
    data, retry = cluster.data(channel), cluster.retry(name)
    partitions = _ensure(admin, data, "data")
    return {data: partitions, retry: _ensure(admin, retry, "retry", partitions)}


def _ensure(admin: Any, topic: str, key: str, partitions: int = 1) -> int:
    """Returns how many partitions the topic has."""
    metadata, definition = admin.list_topics(topic, timeout=TIMEOUT_SECONDS), _definitions().topics[key]
    if known := metadata.topics[topic].partitions:
        return len(known)
    new = NewTopic(
        topic,
        definition.partitions or partitions,
        min(_definitions().replication, len(metadata.brokers)),
        config={name: str(value) for name, value in definition.config.items()},
    )
    try:
        admin.create_topics([new])[topic].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (known := admin.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic].partitions):
        if time.monotonic() > deadline:
            raise SetupError(f"Kafka created the topic {topic}, but does not show it")
        time.sleep(0.02)
    return len(known)


def _end_offsets(admin: Any, topic: str, partitions: int) -> list[int]:
    wanted = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(partitions)}
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            found = admin.list_offsets(wanted, isolation_level=IsolationLevel.READ_COMMITTED)
            return [found[partition].result().offset for partition in wanted]
        except KafkaException:
            # A new partition has no leader for a moment.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
