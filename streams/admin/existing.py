"""Looks at other people's topics and consumer groups. Nothing here changes or joins them, and everything blocks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from ...schemas.errors import InvalidError
from ...schemas.topics.dead_letters import usual_topics
from ...schemas.topics.models import TopicGroup, TopicInfo
from ...schemas.topics.observing import GroupCommit, GroupView
from ..cluster import TIMEOUT_SECONDS, Cluster
from .group_listing import find_groups, is_empty
from .group_members import Members, read_members
from .positions import ask_offsets, offsets_by_partition, wait_for_coordinator
from .topics import admin_client

_GROUPS_AT_ONCE = 8


def partitions_of(client: Any, topic: str) -> list[int]:
    """Raises InvalidError if the topic does not exist, or the ACLs hide it."""
    found = client.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic]
    if found.error and found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
        raise InvalidError(f"Kafka has no topic {topic!r}, and Anabranch does not create other people's topics")
    if found.error and found.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise InvalidError(f"Kafka's ACLs do not let Anabranch's user describe the topic {topic!r}")
    if found.error:
        raise KafkaException(found.error)
    return sorted(found.partitions)


def check_topic(cluster: Cluster, topic: str) -> None:
    if cluster.is_ours(topic):
        raise InvalidError(f"{topic!r} is one of Anabranch's own topics")
    with admin_client(cluster) as admin:
        partitions_of(admin, topic)


class GroupWatch:
    """It asks with the group's id, but never subscribes or commits, so the group does not notice."""

    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster, self._group = cluster, group
        options = {"log_level": 0, "isolation.level": "read_uncommitted"}
        self._consumer: Any = Consumer(cluster.consumer_config(group) | options)
        self._admin: Any = None

    def close(self) -> None:
        self._consumer.close()

    def look(self, topic: str) -> GroupView:
        with self._cluster.asking():
            before = self._find(self._group)
            commits = self.commits(topic)
            after = self._find(self._group)
            spans = self.spans(topic)
        joins = after is not None and not after.is_simple_consumer_group
        return GroupView(is_empty(before), commits, is_empty(after), joins, spans)

    def commits(self, topic: str) -> dict[int, GroupCommit]:
        self._consumer.consume(1000, 0)  # Its errors pile up otherwise.
        places = [TopicPartition(topic, number) for number in partitions_of(self._consumer, topic)]

        def ask() -> list[Any]:
            offsets_by_partition(answers := self._consumer.committed(places, TIMEOUT_SECONDS))
            return answers

        return {
            each.partition: GroupCommit(each.offset, each.leader_epoch is not None and each.leader_epoch >= 0)
            for each in wait_for_coordinator(ask, TIMEOUT_SECONDS)
            if each.offset >= 0
        }

    def spans(self, topic: str) -> dict[int, tuple[int, int]]:
        """The first offset and the high watermark of each partition."""
        with self._cluster.asking():
            numbers = partitions_of(self._consumer, topic)
        firsts, ends = (
            ask_offsets(self._cluster, self._consumer, [TopicPartition(topic, n, at) for n in numbers], TIMEOUT_SECONDS)
            for at in (OFFSET_BEGINNING, OFFSET_END)
        )
        return {number: (firsts[topic, number], ends[topic, number]) for number in numbers}

    def exists(self, group: str) -> bool:
        """False too if Kafka will not tell."""
        with suppress(KafkaException):
            return self._find(group) is not None
        return False

    def _find(self, group: str) -> Any:
        """None if Kafka knows no such group."""
        if self._admin is None:
            with admin_client(self._cluster) as self._admin:
                pass
        self._admin.poll(0)
        return wait_for_coordinator(partial(find_groups, self._admin, [group], TIMEOUT_SECONDS), TIMEOUT_SECONDS)[group]


def describe_topic(cluster: Cluster, topic: str) -> TopicInfo:
    """Groups that the ACLs hide are left out."""
    with admin_client(cluster) as admin:
        partitions, known = partitions_of(admin, topic), admin.list_topics(timeout=TIMEOUT_SECONDS).topics
        listing = admin.list_consumer_groups(request_timeout=TIMEOUT_SECONDS).result()
        if listing.errors:
            raise KafkaException(listing.errors[0])
        names = sorted(each.group_id for each in listing.valid if not each.group_id.startswith(cluster.name("")))
        occupied = {each.group_id for each in listing.valid if not is_empty(each)}
        joined = read_members(cluster, [name for name in names if name in occupied])

        def reading(name: str) -> TopicGroup | None:
            members = joined.get(name, Members(0, set()))
            with closing(GroupWatch(cluster, name)) as watch:
                if not (commits := watch.commits(topic)) and topic not in members.topics:
                    return None
                spans = watch.spans(topic)
            lag = sum(max(spans[number][1] - commit.offset, 0) for number, commit in commits.items())
            return TopicGroup(group=name, members=members.size, lag=lag)

        with ThreadPoolExecutor(_GROUPS_AT_ONCE) as pool:
            groups = [group for group in pool.map(reading, names) if group]
    letters = [name for name in usual_topics(topic) if name in known]
    return TopicInfo(name=topic, partitions=len(partitions), groups=groups, dead_letters=letters)
