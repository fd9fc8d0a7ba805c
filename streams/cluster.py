"""Where Kafka is, and what our topics and groups are called there."""

import logging
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaException

from ..schemas.errors import UnreachableError
from ..schemas.settings import Settings
from ..store.registry.receivers import Registration
from .security import librdkafka_security

TIMEOUT_SECONDS = 15
ASK_THE_DOCTOR = ". `anabranch doctor` looks for the cause"
_FETCH_BYTES = 32_768
_KINDS_OF_TOPIC = "data", "retry", "events", "status", "triggers", "rejected"

_log = logging.getLogger("anabranch.kafka")
# A new broker says this to its first producers, which then ask again by themselves.
_log.addFilter(lambda record: "Coordinator load in progress" not in record.getMessage())


@dataclass(frozen=True)
class Cluster:
    settings: Settings

    def name(self, suffix: str) -> str:
        return f"{self.settings.topic_prefix}.{suffix}"

    def data(self, channel: str) -> str:
        return self.name(f"data.{channel}")

    def topic_of(self, receiver: Registration) -> str:
        """The topic of its channel."""
        return receiver.topic or self.data(receiver.channel)

    def is_ours(self, topic: str) -> bool:
        kind = topic.removeprefix(self.name("")).partition(".")[0]
        return topic.startswith(self.name("")) and kind in _KINDS_OF_TOPIC

    def retry(self, receiver: str) -> str:
        return self.name(f"retry.{receiver}")

    def group(self, receiver: str) -> str:
        return self.name(f"receiver.{receiver}")

    def starts(self, receiver: Registration) -> dict[str, list[int]]:
        """A receiver's topics, each with the offsets that it was registered at."""
        retries = {} if receiver.spec.group else {self.retry(receiver.name): receiver.retry_start_offsets}
        return retries | {self.topic_of(receiver): receiver.start_offsets}

    def client_config(self) -> dict[str, Any]:
        return {
            "bootstrap.servers": self.settings.kafka,
            "client.id": "anabranch",
            "logger": _log,
            "log_level": 4,
            "reconnect.backoff.max.ms": 2000,
            # Until all have seen a channel's new partitions, producers disagree on where a key goes.
            "topic.metadata.refresh.interval.ms": int(self.settings.session_seconds * 1000),
            "metadata.max.age.ms": 900_000,
            "allow.auto.create.topics": False,
        } | librdkafka_security(self.settings)

    def consumer_config(self, group: str) -> dict[str, Any]:
        return self.client_config() | {
            "group.id": group,
            "group.protocol": "classic",  # The newer protocol has its own assignors, and the broker's timeouts.
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 250,
            "fetch.queue.backoff.ms": 10,
            "queued.min.messages": 20_000,
            "queued.max.messages.kbytes": 8192,
            # That limit is checked between fetches, and all of a fetch is decompressed at once, perhaps to a thousand
            # times its size. A batch that is larger than this still comes whole.
            "fetch.max.bytes": _FETCH_BYTES,
            "max.partition.fetch.bytes": _FETCH_BYTES,
            "message.max.bytes": _FETCH_BYTES,  # librdkafka wants it no larger, and applies it only to requests.
        }

    @contextmanager
    def asking(self) -> Generator[None]:
        """Raises UnreachableError in place of a KafkaException from the block."""
        try:
            yield
        except KafkaException as error:
            raise self.unreachable(error.args[0].str()) from error

    def unreachable(self, cause: object) -> UnreachableError:
        return UnreachableError(f"Kafka at {self.settings.kafka} (ANABRANCH_KAFKA): {cause}{ASK_THE_DOCTOR}")
