"""Where topics begin and end, and how far their readers have got. Every method blocks."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from functools import cached_property
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from ...store.registry.receivers import Registration
from ..cluster import TIMEOUT_SECONDS, Cluster
from ..consuming.commits import Commit
from ..consuming.read_by_offset import with_unread

Answer = TypeVar("Answer")
Offsets = dict[tuple[str, int], int]
"""An offset for each topic and partition."""

_NO_SUCH_TOPIC = KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED
_NOT_NOW = KafkaError.UNKNOWN_MEMBER_ID, KafkaError.REBALANCE_IN_PROGRESS, KafkaError.UNKNOWN_TOPIC_OR_PART
"""The group has members, or its coordinator has yet to hear of a new topic."""
_NO_COORDINATOR_YET = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)


class Positions:
    """It asks as a consumer that joins no group.

    librdkafka's admin client aborts the process if a connection drops while it asks for offsets.
    """

    def __init__(self, cluster: Cluster, seconds: float = TIMEOUT_SECONDS) -> None:
        self._cluster, self._seconds = cluster, seconds

    def metadata(self, topic: str | None = None) -> Any:
        with self._cluster.asking():
            self._client.consume(1000, 0)  # Its errors pile up otherwise.
            return self._client.list_topics(topic, timeout=self._seconds)

    def firsts(self, topics: Iterable[str]) -> Offsets:
        return self._offsets(self._client, topics, OFFSET_BEGINNING)

    def ends(self, topics: Iterable[str]) -> Offsets:
        """The high watermarks."""
        return self._offsets(self._client, topics, OFFSET_END)

    def stable_ends(self, topics: Iterable[str]) -> Offsets:
        """How far a reader can get: to the end, or to the first record of a transaction that is still open."""
        self._stable_client.consume(1000, 0)
        return self._offsets(self._stable_client, topics, OFFSET_END)

    def has_records_since(self, topics: Iterable[str], milliseconds: int) -> bool:
        places = self._places(topics, max(milliseconds, 0))
        with self._cluster.asking():
            found = offsets_by_partition(self._client.offsets_for_times(places, self._seconds)) if places else {}
        return max(found.values(), default=-1) >= 0

    def has_reached(self, offsets: Offsets, ends: Offsets) -> bool:
        """Whether a reader at these offsets has nothing left before the ends, now or once a transaction commits."""
        spans = {at: (offsets.get(at, 0), end) for at, end in ends.items() if offsets.get(at, 0) < end}
        if not spans:
            return True
        topics = {topic for topic, _ in spans}
        # A topic that was made anew may be shorter than it was, and one that was deleted has nothing to read.
        present, stable = self.ends(topics), self.stable_ends(topics)
        spans = {at: (first, min(end, present[at])) for at, (first, end) in spans.items() if at in present}
        return all(stable.get(at, 0) >= end for at, (_, end) in spans.items()) and not with_unread(self._cluster, spans)

    def topic_ids(self, topics: Iterable[str]) -> dict[str, str]:
        """Of those that exist. A topic that is deleted and made again gets a new id."""
        if not (names := list(topics)):
            return {}
        ids: dict[str, str] = {}
        with self._cluster.asking():
            self._admin.poll(0)  # Its log lines pile up otherwise.
            answers = self._admin.describe_topics(TopicCollection(names), request_timeout=self._seconds)
            for name, answer in answers.items():
                try:
                    ids[name] = str(answer.result().topic_id)
                except KafkaException as error:
                    if error.args[0].code() not in _NO_SUCH_TOPIC:
                        raise
        return ids

    def commits(self, receiver: Registration) -> dict[tuple[str, int], Commit]:
        """What Kafka has of the receiver's group. `ReadProgress` knows what that is worth."""
        topics, seconds = self._cluster.starts(receiver), self._seconds
        with self._cluster.asking(), closing(self._consumer(self._cluster.group(receiver.name))) as consumer:
            return wait_for_coordinator(lambda: read_commits(consumer, self._places(topics), seconds), seconds)

    def offer_commits(self, receiver: Registration, commits: Mapping[tuple[str, int], Commit]) -> None:
        """Kafka refuses them while the group has members, which then keep their own offsets."""
        with suppress(KafkaException), closing(self._consumer(self._cluster.group(receiver.name))) as consumer:
            consumer.commit(offsets=[TopicPartition(*at, *each) for at, each in commits.items()], asynchronous=False)

    def start_group(self, group: str, starts: list[Any]) -> None:
        """Commits for a group, unless it has members. Those keep their own offsets."""
        with closing(self._consumer(group)) as consumer:
            try:
                wait_for_coordinator(lambda: consumer.commit(offsets=starts, asynchronous=False), self._seconds)
            except KafkaException as error:
                if error.args[0].code() not in _NOT_NOW:
                    raise

    @cached_property
    def _admin(self) -> Any:
        return AdminClient(self._cluster.client_config() | {"log_level": 0})

    @cached_property
    def _client(self) -> Any:
        return self._consumer(self._cluster.name("lookup"), "read_uncommitted")

    @cached_property
    def _stable_client(self) -> Any:
        return self._consumer(self._cluster.name("lookup"))

    def _consumer(self, group: str, isolation: str = "read_committed") -> Any:
        return Consumer(self._cluster.consumer_config(group) | {"log_level": 0, "isolation.level": isolation})

    def _places(self, topics: Iterable[str], offset: int = OFFSET_END) -> list[Any]:
        known = self.metadata().topics
        return [TopicPartition(name, n, offset) for name in set(topics) & known.keys() for n in known[name].partitions]

    def _offsets(self, client: Any, topics: Iterable[str], which: int) -> Offsets:
        return ask_offsets(self._cluster, client, self._places(topics, which), self._seconds)


def ask_offsets(cluster: Cluster, consumer: Any, places: list[Any], seconds: float) -> Offsets:
    """Each place has OFFSET_BEGINNING or OFFSET_END as its offset."""
    with cluster.asking():
        found = offsets_by_partition(consumer.offsets_for_times(places, seconds)) if places else {}
    if min(found.values(), default=0) < 0:
        raise cluster.unreachable("a partition's leader did not tell its offsets")
    return found


def wait_for_coordinator(ask: Callable[[], Answer], seconds: float) -> Answer:
    """A broker that has just started answers before it has loaded its groups, so this asks until it has."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return ask()
        except KafkaException as error:
            if error.args[0].code() not in _NO_COORDINATOR_YET or time.monotonic() > deadline:
                raise
        time.sleep(0.2)


def read_commits(consumer: Any, partitions: list[Any], seconds: float) -> dict[tuple[str, int], Commit]:
    answers: list[Any] = consumer.committed(partitions, seconds) if partitions else []
    offsets = offsets_by_partition(answers)
    return {at: Commit(offsets[at], each.metadata or "") for at, each in zip(offsets, answers, strict=True)}


def offsets_by_partition(answers: list[Any]) -> Offsets:
    for each in answers:
        if each.error:
            raise KafkaException(each.error)
    return {(each.topic, each.partition): each.offset for each in answers}
