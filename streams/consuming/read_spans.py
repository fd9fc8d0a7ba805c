"""Reads a stretch of a partition, and finds the stretches that lie between two times. Every function here blocks."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from confluent_kafka import TopicPartition

from ..admin.positions import Positions, offsets_by_partition
from ..cluster import TIMEOUT_SECONDS, Cluster
from .read_by_offset import lookup_consumer, read_from

_RECORDS, _BYTES, _LOOKED_AT = 5000, 8_000_000, 200_000


def offsets_at(cluster: Cluster, topic: str, time: int | None) -> dict[int, int]:
    """For each partition, the offset of its first record at or after the time, or else its end."""
    ends = {partition: end for (_, partition), end in Positions(cluster).stable_ends([topic]).items()}
    if time is None or not ends:
        return ends
    with lookup_consumer(cluster) as consumer:
        wanted = [TopicPartition(topic, partition, max(time // 1000, 0)) for partition in ends]
        found = offsets_by_partition(consumer.offsets_for_times(wanted, TIMEOUT_SECONDS))
    return ends | {partition: min(offset, ends[partition]) for (_, partition), offset in found.items() if offset >= 0}


def read_portion(
    cluster: Cluster, at: tuple[str, int], span: tuple[int, int], wanted: Callable[[Any], bool]
) -> tuple[list[Any], int]:
    """A bounded portion of the wanted records from the first offset to before the second, and the offset after it."""
    found, size = list[Any](), 0
    with closing(read_from(cluster, {at: span[0]})) as records:
        for number, record in enumerate(records, 1):
            if record.offset() >= span[1]:
                break
            if wanted(record):
                found.append(record)
                size += len(record)
            if len(found) >= _RECORDS or size >= _BYTES or number >= _LOOKED_AT:
                return found, record.offset() + 1
    return found, span[1]
