"""Reads records from Kafka, outside any consumer group. Every function here blocks."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from ...schemas.errors import InvalidError, TooLargeError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.replays import REPLAY_SOURCE
from ...schemas.kafka.records import ROOT, SEQ, SOURCE, Content, position, read_number, read_origin, split_position
from ..cluster import TIMEOUT_SECONDS, Cluster

MessageId = tuple[JobId, int]
"""A source, and a seq in it."""

_CLOCK_SKEW_MS = 300_000
_SEEK_BEYOND = 5000


class Found(NamedTuple):
    content: Content
    position: int


def find_messages(
    cluster: Cluster,
    channel: str,
    wanted: Mapping[MessageId, int | None],
    adopted: Mapping[int, MessageId],
    most_bytes: int | None = None,
    existing: str | None = None,
) -> dict[MessageId, Found]:
    """Those of the messages that Kafka still has.

    One whose position is known is read there. For the others, the channel is searched from their trees' creation on.
    A plain record does not say whose it is, so `adopted` does, by its position. It raises TooLargeError as soon as
    those found hold more than `most_bytes`. `existing` is the channel's topic, if that is not ours.
    """
    topic, found, size = existing or cluster.data(channel), dict[MessageId, Found](), 0

    def keep(key: MessageId, content: Content, at: int) -> None:
        nonlocal size
        size += 0 if key in found else content.size
        if most_bytes is not None and size > most_bytes:
            raise TooLargeError(f"the messages hold more than {most_bytes:,} bytes")
        found[key] = Found(content, at)

    def note(message: Any) -> None:
        content = content_of(message)
        headers, at = dict(content.headers), position(message.partition(), message.offset())
        if at in adopted and (existing or ROOT not in headers or adopted[at][0].source == REPLAY_SOURCE):
            keep(adopted[at], content, at)
        try:
            key = read_origin(headers.get(ROOT), headers.get(SOURCE)).place.id, read_number(SEQ, headers.get(SEQ))
        except InvalidError:
            return
        if key in wanted:
            keep(key, content, at)

    with lookup_consumer(cluster) as consumer:
        partitions = consumer.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic].partitions
        for partition, first, last in _stretches(sorted(at for at in wanted.values() if at is not None)):
            if partition in partitions:
                for message in _read(consumer, [TopicPartition(topic, partition, first)], last):
                    note(message)
        if partitions and (missing := wanted.keys() - found.keys() - set(adopted.values())):
            for message in _read_since(consumer, topic, min(source.born for source, _ in missing)):
                note(message)
                if missing <= found.keys():
                    break
    return found


def read_from(cluster: Cluster, starts: Mapping[tuple[str, int], int]) -> Generator[Any]:
    """All that is kept of each partition, from the offset given to its end."""
    with lookup_consumer(cluster) as consumer:
        yield from _read(consumer, [TopicPartition(*at, offset) for at, offset in starts.items()])


def read_since(cluster: Cluster, topic: str, time: int) -> Generator[Any]:
    with lookup_consumer(cluster) as consumer:
        yield from _read_since(consumer, topic, time)


def with_unread(cluster: Cluster, spans: Mapping[tuple[str, int], tuple[int, int]]) -> set[tuple[str, int]]:
    """The partitions that have a record to read from the first offset to before the second.

    Transaction markers, and aborted and dropped records, take up offsets too. No span may pass a stable end.
    """
    if not (starts := {at: first for at, (first, end) in spans.items() if first < end}):
        return set()
    with lookup_consumer(cluster) as consumer:
        return {at for at, record in _first_records(consumer, starts) if record.offset() < spans[at][1]}


def timestamps_at(cluster: Cluster, offsets: Mapping[tuple[str, int], int]) -> dict[tuple[str, int], float]:
    """In seconds, of the first record from each offset on, whether or not its transaction has been committed."""
    if not offsets:
        return {}
    with lookup_consumer(cluster, "read_uncommitted") as consumer:
        return {at: record.timestamp()[1] / 1000 for at, record in _first_records(consumer, offsets)}


def fetch_waiting(consumer: Any, seconds: float, most: int) -> list[Any]:
    """Whatever has come, as soon as anything has. `consume` alone waits out its timeout unless the batch fills."""
    first = consumer.poll(seconds)
    return [] if first is None else [first, *consumer.consume(most, 0)]


def content_of(message: Any) -> Content:
    return Content.model_construct(key=message.key(), value=message.value(), headers=message.headers() or [])


@contextmanager
def lookup_consumer(cluster: Cluster, isolation: str = "read_committed") -> Generator[Any]:
    options = {"enable.partition.eof": True, "fetch.wait.max.ms": 10, "isolation.level": isolation}
    consumer = confluent_kafka.Consumer(cluster.consumer_config(cluster.name("lookup")) | options)
    with closing(consumer), cluster.asking():
        yield consumer


def _first_records(consumer: Any, starts: Mapping[tuple[str, int], int]) -> Iterator[tuple[tuple[str, int], Any]]:
    """Each partition that has a record from its offset on, with the first such."""
    consumer.assign([TopicPartition(*at, offset) for at, offset in starts.items()])
    unknown = set(starts)
    while unknown:
        message = _next(consumer)
        if (at := (message.topic(), message.partition())) in unknown:
            unknown.remove(at)
            consumer.pause([TopicPartition(*at)])
            if not message.error():
                yield at, message


def _stretches(positions: list[int]) -> Iterator[tuple[int, int, int]]:
    """Positions close together are read in one go: a partition, a first offset and a last."""
    first = 0
    for index, at in enumerate(positions):
        if index + 1 == len(positions) or positions[index + 1] - at > _SEEK_BEYOND:
            yield *split_position(positions[first]), split_position(at)[1]
            first = index + 1


def _read_since(consumer: Any, topic: str, time: int) -> Iterator[Any]:
    """It begins a little early, since Kafka's clocks may differ from PostgreSQL's."""
    partitions = consumer.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic].partitions
    since = max(time // 1000 - _CLOCK_SKEW_MS, 0)
    starts = consumer.offsets_for_times([TopicPartition(topic, n, since) for n in partitions], TIMEOUT_SECONDS)
    return _read(consumer, [start for start in starts if start.offset >= 0])


def _read(consumer: Any, starts: list[Any], last: int | None = None) -> Iterator[Any]:
    consumer.assign(starts)
    unfinished = {start.partition for start in starts}
    while unfinished:
        message = _next(consumer)
        if message.error():
            unfinished.discard(message.partition())
        else:
            yield message
            if last is not None and message.offset() >= last:
                return


def _next(consumer: Any) -> Any:
    """A record, or an error that stands for a partition's end."""
    message = consumer.poll(TIMEOUT_SECONDS)
    if message is None:
        raise KafkaException(KafkaError(KafkaError.REQUEST_TIMED_OUT))
    if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:  # pyright: ignore[reportPrivateUsage]
        raise KafkaException(error)
    return message
