"""What a Kafka team, or Kafka itself, may do to a deployment's topics and groups."""

import asyncio
import contextlib

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from anabranch.streams.consuming.group_consumer import close_member

from .system import until


class KafkaTeam:
    def __init__(self, system):
        self.system, self.admin = system, AdminClient({"bootstrap.servers": system.kafka, "log_level": 0})

    def name(self, suffix):
        return f"{self.system.prefix}.{suffix}"

    async def delete(self, topic):
        self.admin.delete_topics([self.name(topic)])[self.name(topic)].result()
        await until(lambda: self.name(topic) not in self.admin.list_topics(timeout=30).topics)

    async def create(self, topic, partitions=4, **options):
        self.admin.create_topics([NewTopic(self.name(topic), partitions, **options)])[self.name(topic)].result()
        await until(lambda: self.name(topic) in self.admin.list_topics(timeout=30).topics)

    async def recreate(self, topic, partitions=4):
        await self.delete(topic)
        await self.create(topic, partitions)

    async def forget(self, receiver):
        """As Kafka does when a group has been empty for a week."""
        group = self.name(f"receiver.{receiver}")
        await asyncio.wrap_future(self.admin.delete_consumer_groups([group])[group])

    def is_empty(self, receiver):
        group = self.name(f"receiver.{receiver}")
        return not self.admin.describe_consumer_groups([group])[group].result().members

    @contextlib.contextmanager
    def group(self, receiver, channel):
        options = {"bootstrap.servers": self.system.kafka, "group.id": self.name(f"receiver.{receiver}")}
        topic = self.name(channel if channel == f"retry.{receiver}" else f"data.{channel}")
        consumer = Consumer(options)
        try:
            yield consumer, [TopicPartition(topic, number) for number in range(4)]
        finally:
            close_member(consumer)

    def committed(self, receiver, channel):
        with self.group(receiver, channel) as (consumer, partitions), contextlib.suppress(KafkaException):
            return sum(max(each.offset, 0) for each in consumer.committed(partitions, 30))
        return None

    def uncommit(self, receiver, channel):
        """As if its worker had crashed before its first commit."""
        with self.group(receiver, channel) as (consumer, partitions):
            starts = [TopicPartition(each.topic, each.partition, 0) for each in partitions]
            consumer.commit(offsets=starts, asynchronous=False)

    def reset_to_end(self, receiver, channel):
        with self.group(receiver, channel) as (consumer, partitions):
            for each in partitions:
                each.offset = consumer.get_watermark_offsets(each, 30)[1]
            consumer.commit(offsets=partitions, asynchronous=False)
