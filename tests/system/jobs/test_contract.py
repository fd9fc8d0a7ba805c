"""The Kafka contract, as outside producers and consumers use it."""

import json

import pytest
from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition
from support.kafka import KafkaTeam
from support.system import until


def data_headers(root, seq, source="registry"):
    return {"anabranch-root": root, "anabranch-source": source, "anabranch-seq": str(seq)}


def closing(root, channel, messages, **more):
    closed = {"type": "source.closed", "root": root, "source": "registry", "channel": channel, "messages": messages}
    return [closed | {"status": "done", **more}, {"type": "job.finished", "root": root, "sources": 1, "status": "done"}]


def finished(root, receiver, seq, status="done", **more):
    event = {"type": "receiver.finished", "root": root, "source": "registry", "receiver": receiver, "seq": seq}
    return event | {"status": status, **more}


async def rejection(system, value):
    """The headers that a value was rejected with."""
    matches = await until(lambda: [record for record in system.read("rejected") if record.value() == value])
    assert len(matches) == 1
    return {name: header.decode() for name, header in matches[0].headers()}


async def test_an_outside_scenario_feeds_python_receivers(system):
    job = await system.client.start("esb-flow", external=True)
    assert (job.status, job.root) == ("running", job.id)
    for seq in range(2):
        system.produce("data.scripted", {"n": seq}, headers=data_headers(job.id, seq))
    system.produce("events", *closing(job.id, "scripted", 2))
    job = await system.client.wait(job.id)
    assert (job.status, job.counts["done"]) == ("done", 5)


async def test_a_message_processed_again_that_fails_turns_done_into_error(system):
    job = await system.run("publish", messages=[{}])
    system.produce("data.scripted", {"crm": {"refuse": "changed its mind"}}, headers=data_headers(job.id, 0))
    job = await system.job_when(job.id, lambda job: job.status == "error")
    assert job.receivers["crm"].counts == {"error": 1}


async def test_an_outside_receiver_starts_where_it_was_registered_and_gets_its_retries(system):
    await system.client.put_receiver("early", channel="outside")
    system.produce("data.outside", b"history", headers=data_headers("0" * 16, 0))
    await system.client.retire_receiver("early")
    receiver = await system.client.put_receiver("bank", channel="outside")
    job = await system.client.start("publish", {"channel": "outside", "messages": [{"key": "k", "n": 1}]})
    await system.job_when(job.id, lambda job: "bank: 0 of 1" in job.waiting_for)

    consumer = Consumer({"bootstrap.servers": system.kafka, "group.id": receiver.group})
    consumer.subscribe(receiver.topics)
    first = consumer.poll(60)
    assert (first.key(), first.value()) == (b"k", b'{"key":"k","n":1}')
    assert {name: value.decode() for name, value in first.headers()} == data_headers(job.id, 0)
    await system.client.report([finished(job.id, "bank", 0, "error", error="no\0money")])
    await system.job_when(job.id, lambda job: job.status == "error")
    assert (await system.jobs(root_id=job.id, kind="receiver"))[0].error == "no\0money"

    await system.client.retry(job.id)
    again = consumer.poll(60)
    consumer.close()
    assert (again.topic(), again.key(), again.value()) == ("shared.retry.bank", b"k", first.value())
    system.produce("events", finished(job.id, "bank", 0, run=int(dict(again.headers())["anabranch-run"])))
    assert (await system.client.wait(job.id)).status == "done"


async def test_a_failure_that_is_reported_over_http_keeps_its_own_copy_of_the_message(system, client):
    await client.put_receiver("ledger", channel="dropped-soon")
    job = await client.start("publish", {"channel": "dropped-soon", "messages": [{"key": "k", "n": 1}]})
    await system.job_when(job.id, lambda job: "ledger: 0 of 1" in job.waiting_for)
    forged = {"key": None, "value": "Zm9yZ2Vk", "headers": []}
    reports = [finished(job.id, "ledger", 0, "error", message=forged), finished(job.id, "ledger", 7, "error")]
    await client.report(reports)
    await system.job_when(job.id, lambda job: job.status == "error")
    copied = "select count(*) = 0 from anabranch.copies_due where root = $1"
    await until(lambda: system.database.fetchval(copied, int(job.id, 16)))

    ends = [TopicPartition("shared.data.dropped-soon", number, OFFSET_END) for number in range(4)]
    team = KafkaTeam(system)
    for dropping in team.admin.delete_records(ends).values():
        dropping.result()
    assert system.read("data.dropped-soon") == []
    retried = await client.retry(job.id)
    assert (retried.retried, retried.refused) == (1, {"data_expired": 1})
    [again] = await until(lambda: system.read("retry.ledger"))
    assert (again.key(), again.value()) == (b"k", b'{"key":"k","n":1}')
    await client.retire_receiver("ledger")


async def test_strays_are_shown_and_never_stand_in(system):
    job = await system.client.start("esb-flow", external=True)
    strays = [finished(job.id, "a", 5), finished(job.id, "b", 1, "error")]
    await system.client.report([*strays, finished(job.id, "a", 0), *closing(job.id, "nowhere", 2, receivers=["a"])])
    job = await system.job_when(job.id, lambda job: job.waiting_for == ["sources: 0 of 1", "a: 1 of 2"])
    assert (job.status, job.counts["done"], job.counts["error"]) == ("running", 2, 1)
    await system.client.report([finished(job.id, "a", 1)])
    assert (await system.client.wait(job.id)).status == "error"


async def test_a_source_expects_the_receivers_that_its_channel_had_when_the_root_was_created(system):
    await system.client.put_receiver("before", channel="timing")
    job = await system.client.start("esb-flow", external=True)
    await system.client.put_receiver("after", channel="timing")
    await system.client.report([*closing(job.id, "timing", 1), finished(job.id, "before", 0)])
    assert (await system.client.wait(job.id, 60)).status == "done"


async def test_an_outside_source_on_a_channel_without_a_receiver_is_an_error(system):
    job = await system.client.start("esb-flow", external=True)
    await system.client.report(closing(job.id, "nobody", 1))
    assert (await system.client.wait(job.id)).status == "error"
    assert (await system.jobs(parent_id=job.id))[0].error == "channel 'nobody' has no receiver"


@pytest.mark.parametrize("known_first", [True, False])
async def test_retiring_a_receiver_aborts_what_waits_for_it(system, known_first):
    name = f"leaving-{known_first}"
    await system.client.put_receiver(name, channel=name)
    job = await system.client.start("esb-flow", external=True)
    events = [*closing(job.id, name, 3), finished(job.id, name, 0), finished(job.id, name, 1, "retry", run=9)]
    if known_first:
        await system.client.report(events)
        await system.job_when(job.id, lambda job: f"{name}: 1 of 3" in job.waiting_for)
    await system.client.retire_receiver(name)
    await system.client.report(events)
    job = await system.client.wait(job.id, 60)
    assert (job.status, job.receivers[name].counts) == ("aborted", {"done": 1, "aborted": 2})


async def test_bad_events_are_rejected_with_the_reason_and_stop_nothing(system):
    job = await system.client.start("esb-flow", external=True)
    bad = {
        b"<xml/>": "not JSON",
        b"\xff\xfe": "not JSON",
        b"null": "must be a JSON object, not null",
        None: "no value",
        b"[" * 5000: "recursion limit",
        json.dumps({"type": "job.paused", "root": job.id}).encode(): "'job.paused'",
        json.dumps(finished(job.id, "crm", -1)).encode(): "seq: Input should be greater than or equal to 0",
        json.dumps(finished(job.id, "crm", 2**40)).encode(): "seq: Input should be less than",
        json.dumps(finished(job.id, "crm", 0, source="a\0b")).encode(): "bad source name",
        json.dumps(finished(job.id, "crm", 0, source="a/b")).encode(): "'/' belongs only in a path",
        json.dumps({"type": "job.finished", "root": job.id, "status": "done"}).encode(): "`sources` is missing",
        json.dumps(finished("made-up", "crm", 0)).encode(): "unknown root",
        json.dumps(finished("1" * 16, "crm", 0)).encode(): "unknown root",
        json.dumps(finished(f"{job.id}.1", "crm", 0)).encode(): "unknown root",
        json.dumps([*closing(job.id, "none", 0), 7]).encode(): "event 2: an event must be a JSON object",
    }
    system.produce("events", *bad, key=b"one partition")
    job = await system.client.wait(job.id, 60)
    assert (job.status, sum(job.counts.values())) == ("done", 1)
    for value, reason in bad.items():
        headers = await rejection(system, value)
        assert reason in headers["anabranch-reason"]
        assert headers["anabranch-topic"] == "shared.events"


async def test_bad_data_records_are_rejected_once_and_stop_nothing(system):
    job = await system.client.start("esb-flow", external=True)
    system.produce("data.scripted", b'"bare"', key=b"k")
    system.produce("data.scripted", b'"negative"', key=b"k", headers=data_headers(job.id, -1))
    system.produce("data.scripted", b"not JSON", key=b"k", headers=data_headers(job.id, 0))
    system.produce("data.scripted", b"{}", key=b"k", headers=data_headers(job.id, 1))
    system.produce("events", closing(job.id, "scripted", 2))
    job = await system.client.wait(job.id, 60)

    assert job.receivers["crm"].counts == {"done": 1, "error": 1}
    assert "anabranch-root is missing" in (await rejection(system, b'"bare"'))["anabranch-reason"]
    negative = await rejection(system, b'"negative"')
    assert "anabranch-seq must be a whole number" in negative["anabranch-reason"]
    assert negative["anabranch-root"] == job.id


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
async def test_events_may_be_compressed_in_any_way(system, codec):
    job = await system.client.start("esb-flow", external=True)
    producer = Producer({"bootstrap.servers": system.kafka, "compression.type": codec})
    producer.produce("shared.events", json.dumps(closing(job.id, "none", 0) * 20).encode())
    producer.flush()
    assert (await system.client.wait(job.id, 60)).status == "done"


async def test_an_aborted_transaction_counts_for_nothing(system):
    job = await system.client.start("esb-flow", external=True)
    producer = Producer({"bootstrap.servers": system.kafka, "transactional.id": "esb"})
    producer.init_transactions()
    for messages, end in (2, producer.abort_transaction), (1, producer.commit_transaction):
        producer.begin_transaction()
        for seq in range(messages):
            producer.produce("shared.data.scripted", b"{}", b"k", headers=data_headers(job.id, seq))
        producer.produce("shared.events", json.dumps(closing(job.id, "scripted", messages)).encode(), job.id)
        producer.flush()
        end()
    job = await system.client.wait(job.id, 60)
    assert (job.status, job.counts["done"], len(system.ledger(job.id))) == ("done", 3, 2)
