"""What a user is told of a topic that Kafka's ACLs hide."""

from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import confluent_kafka
import pytest

from anabranch.schemas.errors import InvalidError
from anabranch.schemas.settings import Settings
from anabranch.streams.cluster import Cluster
from anabranch.streams.consuming.topic_reader import Tail


async def test_an_event_trigger_is_told_that_the_acls_hide_its_topic(monkeypatch):
    refusal = confluent_kafka.KafkaError(confluent_kafka.KafkaError.TOPIC_AUTHORIZATION_FAILED)
    consumer = Mock()
    consumer.list_topics.return_value.topics = {"orders": SimpleNamespace(error=refusal, partitions={})}
    monkeypatch.setattr(confluent_kafka, "Consumer", lambda _: consumer)
    with closing(Tail(Cluster(Settings()), "orders")) as topic, pytest.raises(InvalidError, match=r"ACLs.*'orders'"):
        await topic.ends()
