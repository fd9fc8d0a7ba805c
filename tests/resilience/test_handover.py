"""A member that stops leaves its group only once it has committed what it handled."""

import asyncio
import time

from confluent_kafka import ConsumerGroupState
from support.kafka import KafkaTeam
from support.system import until

from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.schemas.settings import Settings
from anabranch.store.registry.receivers import Registration
from anabranch.streams.background.supervisor import background
from anabranch.streams.cluster import Cluster
from anabranch.streams.consuming.group_consumer import GroupConsumer, Hooks
from anabranch.streams.consuming.progress import ReadProgress


async def test_a_member_that_is_stopped_before_it_has_seen_a_rebalance_still_commits(bare):
    team, held = KafkaTeam(bare), []
    cluster = Cluster(Settings(kafka=bare.kafka, topic_prefix=bare.prefix, session_seconds=4))
    receiver = Registration("crm", "people", ReceiverSpec(channel="people"), [0] * 4, [0] * 4, 0, None, False, None)
    await team.create("data.people")
    await team.create("retry.crm")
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
        [described] = team.admin.describe_consumer_groups([cluster.group("crm")]).values()
        return described.result().state == ConsumerGroupState.PREPARING_REBALANCING

    hooks = Hooks(lambda: time.time_ns() // 1000, deliver, drain, lambda _: None, None)
    with team.group("crm", "people") as (newcomer, _):
        async with background(member=GroupConsumer(cluster, ReadProgress(cluster, bare.database), receiver, hooks).run):
            await until(lambda: held)
            newcomer.subscribe([cluster.data("people")])
            await until(is_rebalancing)
            await asyncio.sleep(1)  # Nothing shows when its next heartbeat has told librdkafka of the rebalance.
    assert team.committed("crm", "people") == 1
