"""`anabranch channels`, and the clients that registering takes."""

import asyncio
import json
from contextlib import closing

import pytest
from confluent_kafka import Consumer
from support.system import until
from support.topics import Outsiders

from anabranch.schemas.errors import UnreachableError
from anabranch.schemas.settings import Settings
from anabranch.streams.admin import group_members, topics
from anabranch.streams.admin.existing import describe_topic
from anabranch.streams.cluster import Cluster


async def channels(system, *words, status=0):
    ended, output, errors = await system.command("channels", *words)
    assert ended == status, errors
    return errors if status else output


async def test_a_channel_is_set_listed_shown_and_removed(system, client):
    name = "typed-notes"
    await channels(system, "set", name, "--format", "text", "--latest-wins")
    await client.put_receiver(name, channel=name)
    listed, shown, refused = await asyncio.gather(
        channels(system, "list"), channels(system, "show", name, "--json"), channels(system, "remove", name, status=1)
    )
    assert name in listed.split()
    assert [(each["format"], each["latest_wins"]) for each in json.loads(shown)["items"]] == [("text", True)]
    assert f"retire {name}" in refused
    await channels(system, "remove", name, "--with-receivers")
    assert name not in [each.name for each in [*await client.channels(), *await client.receivers()]]


async def test_track_takes_over_no_channel_and_says_what_it_guessed(system, client):
    outsiders, name = Outsiders(system), "typed-orders"
    await asyncio.gather(*(outsiders.create(each) for each in (name, f"{name}-dlt")))
    await client.put_channel("typed-ours")
    track = "track", name, "--group", "typed-biling"
    refused, output = await asyncio.gather(
        channels(system, *track, "--channel", "typed-ours", status=1), channels(system, *track)
    )
    assert "choose another --channel" in refused
    assert (await client.channel("typed-ours")).topic is None
    assert "not read by typed-biling" in output
    assert f"taken to be in {name}-dlt" in output

    await outsiders.create(f"{name}.DLT")
    assert "say which" in await channels(system, *track, "--group", "typed-crm", status=1)
    assert [each.name for each in await client.receivers() if each.channel == name] == ["typed-biling"]
    await client.retire_receiver("typed-biling")
    for each in name, "typed-ours":
        await client.remove_channel(each)


async def test_a_series_of_registrations_makes_its_clients_once(system, monkeypatch):
    made = []

    def counted(kind):
        return lambda *arguments: made.append(kind.__name__) or kind(*arguments)

    for kind in topics.AdminClient, topics.Positions:
        monkeypatch.setattr(topics, kind.__name__, counted(kind))
    cluster = Cluster(Settings(kafka=system.kafka, topic_prefix=f"{system.prefix}-series"))
    with topics.reusing_clients():
        for name in "ab":
            data, retry = await asyncio.to_thread(topics.prepare_receiver, cluster, name, name)
            assert set(data + retry) == {0}
    assert made == ["AdminClient", "Positions"]


async def test_a_topics_groups_are_described_in_a_process_whose_abort_is_only_an_error(system, client, monkeypatch):
    outsiders, name = Outsiders(system), "described-orders"
    await outsiders.create(name)
    outsiders.produce(name, "a", "b", "c")
    outsiders.commit("described-idle", name, 1)
    with closing(Consumer(outsiders.config | {"group.id": "described-new", "enable.auto.commit": False})) as consumer:
        consumer.subscribe([name])
        await until(lambda: (consumer.poll(0.1), consumer.assignment())[1])
        found = [(each.group, each.members, each.lag) for each in (await client.topic(name)).groups]
        assert found == [("described-idle", 0, 2), ("described-new", 1, 0)]

        monkeypatch.setattr(group_members, "_PROGRAM", "import os; os.kill(os.getpid(), 9)")
        with pytest.raises(UnreachableError, match="did not describe"):
            describe_topic(Cluster(Settings(kafka=system.kafka, topic_prefix=system.prefix)), name)
