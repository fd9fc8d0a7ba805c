"""Existing topics and observed groups. Each test has topics, groups and a channel of its own."""

import asyncio
import json
from contextlib import closing

import pytest
from confluent_kafka import Message
from support.system import until
from support.topics import Outsiders, connect_headers, outcomes, spring_headers

from anabranch.schemas.errors import AnabranchError
from anabranch.schemas.settings import Settings
from anabranch.streams.cluster import Cluster
from anabranch.streams.consuming.partition_reader import PartitionReader


@pytest.fixture
async def outsiders(system):
    yield Outsiders(system)
    for receiver in await system.client.receivers():
        if receiver.channel.startswith("join-"):
            await system.client.retire_receiver(receiver.name)


async def observe(outsiders, name, group=None, *, committed=True, **options):
    """A topic, a channel and an observed receiver of one name, with the dead letters in `NAME-dlt`."""
    client, group = outsiders.system.client, group or name
    await asyncio.gather(outsiders.create(name), outsiders.create(f"{name}-dlt"))
    if committed:
        outsiders.commit(group, name, 0)
    await client.put_channel(name, topic=name, window_seconds=0.3)
    await client.put_receiver(name, channel=name, group=group, dead_letters=f"{name}-dlt", **options)


async def read_to(system, channel, offset):
    query = "select (convert_from(state, 'utf8')::json -> 'cursors' ->> '0')::int >= $2 from anabranch.tracked_channels"
    await until(lambda: system.database.fetchval(f"{query} where channel = $1", channel, offset))


def statuses(jobs):
    return {key: job.status for key, job in jobs.items()}


async def refusal(call):
    with pytest.raises(AnabranchError) as caught:
        await call
    return caught.value


async def test_one_command_tracks_a_topic_and_finds_the_record_that_a_group_failed(system, client, outsiders):
    topic = "join-orders"
    await asyncio.gather(outsiders.create(topic), outsiders.create(f"{topic}-dlt"))
    outsiders.produce(topic, "before")
    for group in "billing app", "connect-lake":
        outsiders.commit(group, topic, 1)
    status, output, errors = await system.command("channels", "track", topic, "--window-seconds", "0.3", "--json")
    assert status == 0, errors
    assert [(each["name"], each["group"], each["dead_letters"]) for each in json.loads(output)["items"]] == [
        ("billing-app", "billing app", "join-orders-dlt"),
        ("connect-lake", "connect-lake", "join-orders-dlt"),
    ]
    await read_to(system, topic, 1)
    assert await system.jobs(flow=topic) == []

    outsiders.transact(topic, "a", "b")  # offsets 1 and 2, and a marker
    outsiders.transact(topic, "aborted", abort=True)
    outsiders.transact(topic, "c")  # offset 6
    outsiders.produce(f"{topic}-dlt", "b", headers=spring_headers(topic, 0, 2, "billing app"))
    outsiders.produce(f"{topic}-dlt", "a", headers=spring_headers("another-topic", 0, 1, "billing app"))
    await read_to(system, topic, 8)
    outsiders.commit("billing app", topic, 7)
    await until(lambda: system.jobs(flow=topic, kind="receiver", key="c"))
    assert await system.jobs(flow=topic, kind="receiver", receiver="connect-lake") == []
    assert {job.status for job in await system.jobs(flow=topic, kind="main")} == {"running"}

    outsiders.commit("connect-lake", topic, 7)
    billing = await outcomes(system, topic, "billing-app", 3)
    assert statuses(billing) == {"a": "done", "b": "error", "c": "done"}
    assert billing["b"].error == "java.lang.IllegalStateException: no such customer"
    assert billing["a"].result == "committed by its group"
    lake = await outcomes(system, topic, "connect-lake", 3)
    assert set(statuses(lake).values()) == {"done"}

    await until(
        lambda: system.database.fetchval("select count(*) = 0 from anabranch.segments where channel = $1", topic)
    )
    outsiders.produce(f"{topic}-dlt", "c", headers=connect_headers(topic, 0, 6, "lake", "too late"))
    late = await system.job_when(lake["c"].id, lambda job: job.status == "error")
    assert late.error.endswith("too late")
    assert (await client.job(billing["c"].id)).status == "done"
    assert (await client.job(late.root_id)).status == "error"

    refused = await refusal(client.retry(late.id))
    assert (refused.code, "resolve" in str(refused)) == ("observed", True)
    await client.resolve(late.id, "loaded by hand")
    assert (await client.job(late.id)).status == "skipped"
    assert json.loads(await client.request_data(billing["a"].id)) == {"id": "a"}
    assert outsiders.committed("connect-lake", topic) == [7]


async def test_a_letter_that_names_no_record_fails_the_window_with_its_key(system, client, outsiders):
    await observe(outsiders, name := "join-unnamed")
    for count, key in enumerate("ab", 1):
        outsiders.produce(name, key)
        outsiders.commit(name, name, count)
        jobs = await outcomes(system, name, name, count)
    outsiders.produce(f"{name}-dlt", "b")
    await system.job_when(jobs["b"].root_id, lambda job: job.status == "error")
    [failed] = await system.jobs(flow=name, kind="source", status="error")
    assert "errors.deadletterqueue.context.headers.enable" in failed.error
    assert (await client.job(jobs["a"].root_id)).status == "done"

    await client.resolve(jobs["b"].root_id, "it was b")
    outsiders.produce(f"{name}-dlt", "a key that no record has")
    for job in jobs.values():
        await system.job_when(job.root_id, lambda job: job.status == "error")


async def test_what_a_commit_does_not_prove_is_an_error(system, client, outsiders):
    await observe(outsiders, name := "join-doubts", committed=False)
    await client.put_receiver("join-earliest", channel=name, group="join-earliest", starts="earliest")
    outsiders.produce(name, "first", "read", "jumped", "dropped", "overtaken", "last")
    await read_to(system, name, 6)
    await until(lambda: has_breaker(client, name))

    def settled(key, receiver=name):
        return until(lambda: system.jobs(flow=name, kind="receiver", receiver=receiver, key=key))

    outsiders.commit("join-earliest", name, 6)
    outsiders.commit(name, name, 1)
    await settled("first")
    outsiders.commit(name, name, 2)
    await settled("read")
    outsiders.reset(name, name, 3)
    await settled("jumped")
    await settled("last", "join-earliest")
    outsiders.drop_before(name, 4)
    outsiders.commit(name, name, 5)
    await settled("overtaken")
    outsiders.commit(name, name, 6)
    jobs = await outcomes(system, name, name, 6)
    failed = dict.fromkeys(["first", "jumped", "dropped", "overtaken"], "error")
    assert statuses(jobs) == failed | {"read": "done", "last": "done"}
    assert "may have gone on after" in jobs["overtaken"].error
    assert "starts: earliest" in jobs["first"].error
    assert "reset" in jobs["jumped"].error
    assert "dropped" in jobs["dropped"].error
    assert set(statuses(await outcomes(system, name, "join-earliest", 6)).values()) == {"done"}


async def has_breaker(client, name):
    return "has committed nothing" in ((await client.receiver(name)).breaker or "")


async def test_a_topic_that_is_made_again_fails_what_was_open_and_is_tracked_anew(system, outsiders):
    await observe(outsiders, name := "join-again", starts="earliest")
    outsiders.produce(name, "old-1", "old-2")
    await read_to(system, name, 2)
    await outsiders.delete(name)
    await outsiders.create(name)
    outsiders.produce(name, "new")
    outsiders.commit(name, name, 1)
    assert statuses(await outcomes(system, name, name, 3)) == {"old-1": "error", "old-2": "error", "new": "done"}


async def test_our_receivers_and_flows_share_an_existing_topic(system, client, outsiders):
    await outsiders.create(name := "join-mixed")
    await client.put_channel(name, topic=name, window_seconds=3600)
    await system.start(joining="joining")
    outsiders.produce(name, "good", "bad", headers={"origin": "erp"})
    [bad] = await until(lambda: system.jobs(flow=name, kind="receiver", status="error"))
    assert (await client.job(bad.root_id)).status == "running"

    # A receiver that comes later is expected only from there on, and headers of an unknown tree make no difference.
    await client.put_receiver("join-late", channel=name, group="join-late", starts="earliest")
    copied = {"anabranch-root": "1" * 16, "anabranch-source": "elsewhere", "anabranch-seq": "0"}
    outsiders.produce(name, "copied", headers=copied)
    job = await client.start("join-publish", {"channel": name})
    await read_to(system, name, 4)
    await outsiders.grow(name, 2)
    outsiders.produce(name, "grown", partition=1)
    outsiders.commit("join-late", name, 4, 1)
    ours = await client.wait(job.id, 90)
    assert (ours.status, sorted(ours.receivers)) == ("done", ["join-late", "join-python"])

    await until(lambda: system.jobs(flow=name, kind="receiver", receiver="join-late", key="grown"))
    await client.put_channel(name, window_seconds=0.1)
    jobs = await outcomes(system, name, "join-python", 4)
    assert statuses(jobs) == {"good": "done", "bad": "error", "copied": "done", "grown": "done"}
    assert jobs["good"].result == {"origin": "erp"}
    assert statuses(await outcomes(system, name, "join-late", 2)) == {"copied": "done", "grown": "done"}
    await client.retry(bad.id, data={"id": "mended"})
    assert (await client.wait(bad.root_id, 90)).status == "done"
    await until(lambda: outsiders.partitions(f"{system.prefix}.retry.join-python") == 2)
    await system.stop("joining")
    await client.remove_flow("join-publish")


async def test_a_record_that_our_receiver_passes_without_getting_it_is_an_error(system, client, outsiders):
    """As after compaction. The test is the receiver, and commits past a record that it never reports."""
    await outsiders.create(name := "join-compacted")
    await client.put_channel(name, topic=name, window_seconds=0.1)
    receiver = await client.put_receiver(name, channel=name)
    outsiders.produce(name, "gone")
    outsiders.commit(receiver.group, name, 1)
    assert "compacted" in (await outcomes(system, name, name, 1))["gone"].error


async def test_records_that_were_dropped_before_they_were_read_are_not_passed_over_in_silence(system, outsiders):
    await outsiders.create(name := "join-dropped")
    outsiders.produce(name, "a", "b", "c")
    outsiders.drop_before(name, 2)
    with closing(PartitionReader(Cluster(Settings(kafka=system.kafka)), name)) as reader:
        gap = await until(lambda: reader.read({0: 0}, Message.key, 10, 1))
        assert gap == {0: (0, 2, [], f"Kafka dropped offsets 0 to 1 of partition 0 of {name} unread")}
        assert await until(lambda: reader.read({0: 2}, Message.key, 10, 1)) == {0: (2, 3, [b"c"], None)}


async def test_a_group_can_be_observed_on_one_of_our_own_channels(system, client, outsiders):
    await outsiders.create("join-own-dlt")
    await client.put_receiver(
        "join-own", channel="join-own", group="own", dead_letters="join-own-dlt", starts="earliest"
    )
    topic, job = f"{system.prefix}.data.join-own", await client.start("join-own", external=True)
    for seq, key in enumerate(["fine", "failed"]):
        outsiders.produce(
            topic, key, headers={"anabranch-root": job.id, "anabranch-source": "s", "anabranch-seq": str(seq)}
        )
    closed = {"type": "source.closed", "source": "s", "channel": "join-own", "messages": 2}
    events = [each | {"root": job.id, "status": "done"} for each in (closed, {"type": "job.finished", "sources": 1})]
    assert (await system.call("POST", "events", json=events))[0] == 202
    outsiders.produce("join-own-dlt", "failed", headers=spring_headers(topic, 0, 1, "own"))
    outsiders.commit("own", topic, 2)
    assert statuses(await outcomes(system, "join-own", "join-own", 2)) == {"fine": "done", "failed": "error"}


async def test_springs_dead_letter_topic_is_read_though_it_appears_later(system, client, outsiders):
    await outsiders.create(name := "join-late-letters")
    outsiders.commit(name, name, 0)
    await client.put_channel(name, topic=name, window_seconds=0.3)
    await client.put_receiver(name, channel=name, group=name)
    outsiders.produce(name, "fine", "failed")
    await outsiders.create(f"{name}-dlt")
    outsiders.produce(f"{name}-dlt", "failed", headers=spring_headers(name, 0, 1, name))
    outsiders.commit(name, name, 2)
    assert statuses(await outcomes(system, name, name, 2)) == {"fine": "done", "failed": "error"}

    async def cause():
        return next(each.breaker for each in await client.receivers() if each.name == name)

    await outsiders.create(f"{name}.DLT")
    assert "say which" in await until(cause)


async def test_a_set_up_that_cannot_work_is_refused(system, client, outsiders):
    await observe(outsiders, name := "join-refused")
    for call, words in [
        (client.put_channel("join-none", topic="join-no-such-topic"), "no topic"),
        (client.put_channel("join-none", topic=f"{system.prefix}.status"), "own topics"),
        (client.put_channel(name, topic=None), "retire join-refused"),
        (client.remove_channel(name), "retire join-refused"),
        (client.put_receiver(name, channel=name, group="another"), "observes the group"),
        (client.put_receiver("join-none", channel=name, group="g", dead_letters="join-misspelt"), "no topic"),
        (client.put_receiver("join-none", channel=name, dead_letters=f"{name}-dlt"), "need a `group`"),
        (client.change_receiver(name, paused=True), "where it runs"),
    ]:
        assert words in str(await refusal(call))
    assert outsiders.partitions("join-no-such-topic") == 0

    await client.put_user("join-operator", role="operator", departments=["default"])
    token = (await client.create_token("join-operator")).token
    for path, body in [
        ("channels/join-none", {"topic": name}),
        ("receivers/join-none", {"channel": name, "group": "g"}),
        (f"receivers/{name}", {"channel": name}),
    ]:
        assert (await system.call("PUT", path, token, json=body))[0] == 403
