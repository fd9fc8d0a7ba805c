"""A producer for asyncio that tells, per record, whether Kafka acknowledged it."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from ..schemas.records import Record
from .batching import Batcher
from .cluster import Cluster

Failures = dict[int, str]
"""Why each record that was not acknowledged failed, by its index."""


class Producer:
    def __init__(self, cluster: Cluster, timeout_seconds: float = 120, linger_ms: float = 0) -> None:
        """Callers that send together share a batch as it is. `linger_ms` makes larger ones, where time is no object."""
        self._cluster = cluster
        self._config = cluster.client_config() | {
            "acks": "all",
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # as Java producers hash
            "compression.type": "lz4",
            "linger.ms": linger_ms,
            "message.max.bytes": 8_000_000,
            "message.timeout.ms": int(timeout_seconds * 1000),
            "queue.buffering.max.messages": 0,
            # A report per record would cost more than producing it.
            "delivery.report.only.error": True,
        }
        self._producer: Any = confluent_kafka.Producer(self._config)
        self._broken = False
        self.send = Batcher[Sequence[Record], Failures](self._send, limit=100)

    async def send_all(self, records: Sequence[Record]) -> None:
        if failures := await self.send(records):
            index, reason = next(iter(failures.items()))
            raise self._cluster.unreachable(f"it did not take a record for {records[index][0]}: {reason}")

    def close(self) -> None:
        self._producer.purge()

    async def _send(self, batches: list[Sequence[Record]]) -> list[Failures]:
        if self._broken:
            self._producer, self._broken = confluent_kafka.Producer(self._config), False
        producer, results = self._producer, [Failures() for _ in batches]
        produce, note = producer.produce, self._note
        for records, failures in zip(batches, results, strict=True):
            for index, (topic, key, value, headers, partition) in enumerate(records):
                try:
                    produce(topic, value, key, partition, partial(note, failures, index), None, 0, headers)
                except KafkaException as error:
                    note(failures, index, error.args[0])
                except BufferError:
                    failures[index] = "the producer's buffer is full"
        # Polled here and not in a thread, which would have to win the GIL back once per record.
        began = time.monotonic()
        while len(producer):
            await asyncio.sleep(min(0.001 + (time.monotonic() - began) / 10, 0.1))
            try:
                producer.poll(0)
            except KafkaException:
                self._broken = True
                raise
        return results

    def _note(self, failures: Failures, index: int, error: KafkaError, _: object = None) -> None:
        failures[index] = error.str()
        self._broken |= error.fatal() or error.code() == KafkaError._FATAL  # pyright: ignore[reportPrivateUsage]
