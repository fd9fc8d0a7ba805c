"""A member of a group at the moments when it gets its partitions and gives them up."""

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, ConsumerGroupState, Message, TopicPartition
from support.kafka import KafkaTeam
from support.system import PATIENCE, until

from anabranch.schemas.errors import UnreachableError
from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.schemas.settings import Settings
from anabranch.store.registry.receivers import Registration
from anabranch.streams.background.supervisor import background
from anabranch.streams.cluster import Cluster
from anabranch.streams.consuming import group_consumer
from anabranch.streams.consuming.group_consumer import GroupConsumer, Hooks
from anabranch.streams.consuming.progress import ReadProgress


@pytest.fixture
async def member(bare):
    team, cluster = KafkaTeam(bare), Cluster(Settings(kafka=bare.kafka, topic_prefix=bare.prefix, session_seconds=4))
    receiver = Registration("crm", "people", ReceiverSpec(channel="people"), [0] * 4, [0] * 4, 0, None, False, None)
    await team.create("data.people")
    await team.create("retry.crm")

    def make(deliver, drain):
        hooks = Hooks(lambda: time.time_ns() // 1000, deliver, drain, lambda _: None, None)
        return GroupConsumer(cluster, ReadProgress(cluster, bare.database), receiver, hooks)

    return make


async def test_a_member_fails_and_does_not_hang_if_kafka_fails_it_during_an_assignment(member, monkeypatch):
    """The client raises what a callback let through as a bare `KafkaError`, which no `except BaseException` catches."""

    async def nothing(*_): ...

    monkeypatch.setattr(group_consumer, "read_commits", lambda consumer, *_: consumer.seek(TopicPartition("no", 0, 0)))
    running = asyncio.create_task(member(nothing, nothing).run())
    await asyncio.wait([running], timeout=PATIENCE)
    with pytest.raises(UnreachableError, match="seek"):
        running.result()


async def test_a_member_that_is_stopped_before_it_has_seen_a_rebalance_still_commits(bare, member):
    team, held = KafkaTeam(bare), []
    bare.produce("data.people", {"id": 1})

    async def deliver(records, windows, _):
        for record in records:
            held.append(window := windows[record.topic(), record.partition()])
            window.add(record.offset(), 1)
        await asyncio.Event().wait()  # It polls no more, as in a busy worker.

    async def drain(_):
        await asyncio.sleep(0.2)
        held[0].settle([0])

    def is_rebalancing():
        [described] = team.admin.describe_consumer_groups([team.name("receiver.crm")]).values()
        return described.result().state == ConsumerGroupState.PREPARING_REBALANCING

    with team.group("crm", "people") as (newcomer, _):
        async with background(member=member(deliver, drain).run):
            await until(lambda: held)
            newcomer.subscribe([team.name("data.people")])
            await until(is_rebalancing)
            await asyncio.sleep(1)  # Nothing shows when its next heartbeat has told librdkafka of the rebalance.
    assert team.committed("crm", "people") == 1


async def test_a_member_ends_though_its_client_does_not_close_and_then_drains_no_more(bare, member, monkeypatch):
    delivered, drains, go_on, closed = [], [], threading.Event(), threading.Event()
    bare.produce("data.people", {"id": 1})

    class Stuck(Consumer):
        def close(self):
            go_on.wait()
            super().close()
            closed.set()

    async def deliver(records, *_):
        delivered.extend(records)

    async def drain(seconds):
        drains.append(seconds)

    monkeypatch.setattr(group_consumer, "confluent_kafka", SimpleNamespace(Consumer=Stuck, Message=Message))
    monkeypatch.setattr(group_consumer, "_CLOSE_SECONDS", 0)
    async with background(member=member(deliver, drain).run):
        await until(lambda: delivered)
    before = list(drains)
    go_on.set()
    await until(closed.is_set)
    assert drains == before != []


async def test_a_member_starts_anew_if_a_rebalance_is_the_first_to_see_its_topic_made_again(bare, member, monkeypatch):
    """Its client may never fetch from the new topic, and would stay in the group with its partitions."""
    team, delivered = KafkaTeam(bare), []
    bare.produce("data.people", {"id": 1})

    async def deliver(records, *_):
        delivered.extend(records)

    async def drain(_): ...

    monkeypatch.setattr(ReadProgress, "wait_for_new_topic", lambda *_: asyncio.Event().wait())
    running = asyncio.create_task(member(deliver, drain).run())
    try:
        await until(lambda: delivered)
        await team.recreate("data.people")
        with team.group("crm", "people") as (newcomer, _):
            newcomer.subscribe([team.name("data.people")])
            await asyncio.wait([running], timeout=PATIENCE)
        with pytest.raises(UnreachableError, match=r"was made again|has no topic"):
            running.result()
    finally:
        running.cancel()
        await asyncio.wait([running])
