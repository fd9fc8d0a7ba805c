"""Makes topics as `topics.yaml` defines them. Every function here blocks."""

# confluent_kafka.admin documents these names but does not mark them as exported.
# pyright: reportPrivateImportUsage=false

import time
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from ...schemas.errors import ConflictError, SetupError, UnreachableError
from ...store.registry.receivers import Registration
from ..cluster import TIMEOUT_SECONDS, Cluster
from ..security import kafka_tokens, tls_context
from .positions import Positions
from .topic_definitions import definitions, wanted_topics

Client = TypeVar("Client")

_kept: ContextVar[dict[str, Any]] = ContextVar("kept")


def migrate_topics(cluster: Cluster, receivers: Iterable[Registration]) -> list[str]:
    """Creates the missing topics, whose names it returns, and sets the config of all. It never adds partitions."""
    with admin_client(cluster) as admin:
        shared = wanted_topics(cluster, [])
        before = set(admin.list_topics(timeout=TIMEOUT_SECONDS).topics)
        for topic, key in shared.items():
            _ensure(admin, cluster, topic, key)
        for each in receivers:
            if each.topic and each.topic not in before:
                continue  # Its owner has deleted it. That is for the doctor to report, and must not stop an upgrade.
            counts = _ensure_channel(admin, cluster, each.channel, each.topic)
            if not each.spec.group:
                _ensure(admin, cluster, cluster.retry(each.name), "retry", *counts.values())
            shared |= wanted_topics(cluster, [each])
        resources = [
            ConfigResource(ResourceType.TOPIC, topic, incremental_configs=_config_entries(cluster, key))
            for topic, key in shared.items()
            if topic in before and cluster.settings.manage_topics
        ]
        for altered in admin.incremental_alter_configs(resources).values() if resources else ():
            altered.result()
    return sorted(shared.keys() - before)


def prepare_channel(cluster: Cluster, channel: str, existing: str | None) -> list[int]:
    """Makes a channel's topic unless it has an existing one, and returns where that ends."""
    with admin_client(cluster) as admin:
        return _end_offsets(cluster, _ensure_channel(admin, cluster, channel, existing))[0]


def prepare_receiver(
    cluster: Cluster, name: str, channel: str, existing: str | None = None
) -> tuple[list[int], list[int]]:
    """Makes a receiver's topics, puts its group at their ends, and returns those: the channel's, the retries'."""
    with admin_client(cluster) as admin:
        counts = _ensure_channel(admin, cluster, channel, existing)
        counts[cluster.retry(name)] = _ensure(admin, cluster, cluster.retry(name), "retry", *counts.values())
        data, retry = _end_offsets(cluster, counts)
        starts = [
            TopicPartition(topic, partition, offset)
            for topic, offsets in zip(counts, (data, retry), strict=True)
            for partition, offset in enumerate(offsets)
        ]
        _reused("positions", lambda: Positions(cluster)).start_group(cluster.group(name), starts)
    return data, retry


def check_version(topic_ids: Mapping[str, str]) -> None:
    """Raises SetupError if Kafka gives topics no ids. It tells clients no version, and those came with 2.8."""
    if any(not topic_id.strip("A") for topic_id in topic_ids.values()):
        raise SetupError(
            "this Kafka gives topics no ids, and Anabranch needs Kafka 2.8 or later, "
            "with an inter.broker.protocol.version to match"
        )


def count_partitions(cluster: Cluster, topic: str) -> int:
    with admin_client(cluster) as admin:
        found = admin.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic]
    if not found.partitions:
        raise SetupError(f"Kafka has no topic {topic}: run `anabranch migrate`")
    return len(found.partitions)


@contextmanager
def reusing_clients() -> Generator[None]:
    """For a series of calls to one cluster, one after another. With OAUTHBEARER a new client takes a second."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.get().clear()
        _kept.reset(token)


@contextmanager
def admin_client(cluster: Cluster) -> Generator[Any]:
    tls_context(cluster.settings)  # Its error names the file at fault, and librdkafka's does not.
    if tokens := kafka_tokens(cluster.settings):
        tokens.get()  # And this one's says why there is no token.
    admin, causes = _reused("admin", lambda: _new_admin(cluster))
    try:
        yield admin
    except KafkaException as error:
        # A refused password or certificate shows only as a timeout. The cause comes through the callback.
        admin.poll(0)
        told = [cause for cause in causes if cause.name() != "_ALL_BROKERS_DOWN"]
        raise cluster.unreachable("; ".join(each.str() for each in (error.args[0], *told[-1:]))) from error


def _new_admin(cluster: Cluster) -> tuple[Any, list[KafkaError]]:
    """With the list that its errors go to."""
    causes: list[KafkaError] = []
    options: dict[str, Any] = {"socket.timeout.ms": TIMEOUT_SECONDS * 1000, "error_cb": causes.append}
    return AdminClient(cluster.client_config() | options), causes


def _reused(kind: str, make: Callable[[], Client]) -> Client:
    kept = _kept.get({})
    if kind not in kept:
        kept[kind] = make()
    return kept[kind]


def _config_entries(cluster: Cluster, key: str) -> list[ConfigEntry]:
    config = definitions(cluster).topics[key].config
    return [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET) for name, value in config.items()
    ]


def _ensure_channel(admin: Any, cluster: Cluster, channel: str, existing: str | None) -> dict[str, int]:
    """Its topic, with the number of its partitions."""
    if existing:
        return {existing: len(admin.list_topics(existing, timeout=TIMEOUT_SECONDS).topics[existing].partitions)}
    return {cluster.data(channel): _ensure(admin, cluster, cluster.data(channel), "data")}


def _ensure(admin: Any, cluster: Cluster, topic: str, key: str, partitions: int = 1) -> int:
    """Returns how many partitions the topic has."""
    metadata, definition = admin.list_topics(topic, timeout=TIMEOUT_SECONDS), definitions(cluster).topics[key]
    if known := metadata.topics[topic].partitions:
        return len(known)
    if (refusal := metadata.topics[topic].error) and refusal.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise SetupError(f"Kafka's ACLs do not let this user describe the topic {topic}")
    partitions = definition.partitions or partitions
    replicas = min(definitions(cluster).replication, len(metadata.brokers))
    config = {name: str(value) for name, value in definition.config.items()}
    # With `acks=all`, a write is then on two brokers, and one may still be away.
    config = ({"min.insync.replicas": "2"} if replicas >= 3 else {}) | config
    if not cluster.settings.manage_topics:
        raise SetupError(
            f"Kafka has no topic {topic}, and ANABRANCH_MANAGE_TOPICS is off: have it made with {partitions} "
            f"partitions and {', '.join(f'{name}={value}' for name, value in config.items())}"
        )
    new = NewTopic(topic, partitions, replicas, config=config)
    try:
        admin.create_topics([new])[topic].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            _refuse_collision(admin, topic)
            raise
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (known := admin.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic].partitions):
        if time.monotonic() > deadline:
            raise SetupError(f"Kafka created the topic {topic}, but does not show it")
        time.sleep(0.02)
    return len(known)


def _refuse_collision(admin: Any, topic: str) -> None:
    for other in admin.list_topics(timeout=TIMEOUT_SECONDS).topics:
        if other != topic and other.replace(".", "_") == topic.replace(".", "_"):
            raise ConflictError(
                f"Kafka cannot have the topic {topic} beside {other}, since it takes '.' and '_' for the same: "
                "choose another name"
            )


def _end_offsets(cluster: Cluster, counts: dict[str, int]) -> list[list[int]]:
    """A new partition is unknown to some brokers, or has no leader, for a moment."""
    positions, deadline = _reused("positions", lambda: Positions(cluster)), time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(UnreachableError, KeyError):
            ends = positions.stable_ends(counts)
            return [[ends[topic, number] for number in range(count)] for topic, count in counts.items()]
        time.sleep(0.05)
    raise cluster.unreachable(f"it did not tell where {' and '.join(counts)} end")
