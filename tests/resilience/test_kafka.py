"""Topics that are deleted or made again, offsets that are reset or forgotten, and transactions that stay open."""

import asyncio
import random
import signal
from collections import Counter

import pytest
from confluent_kafka import Producer as OutsideProducer
from support.kafka import KafkaTeam
from support.system import System, until

from anabranch.schemas.kafka.records import Content
from anabranch.schemas.settings import Settings
from anabranch.services.observability.doctor import Doctor
from anabranch.store import outbox
from anabranch.store.jobs import adoption
from anabranch.streams.admin.inspection import Inspector
from anabranch.streams.cluster import Cluster
from anabranch.streams.consuming.progress import ReadProgress
from anabranch.streams.producer import Producer


@pytest.fixture(scope="module")
async def own(servers, tmp_path_factory):
    async with System.create(servers, tmp_path_factory.mktemp("kafka"), "kafka") as system:
        system.variables["ANABRANCH_KAFKA"] = f"PLAINTEXT://{system.kafka}"
        await system.start("api", "rollup", "dispatcher", flows="source", erp="erp")
        yield system


@pytest.fixture(scope="module")
def team(own):
    return KafkaTeam(own)


def cluster_of(system):
    return Cluster(Settings(kafka=system.kafka, database=system.database.url, topic_prefix=system.prefix))


async def published(system, count):
    job = await system.client.start("bulk", {"count": count})
    return await system.job_when(job.id, lambda job: f"erp: 0 of {count}" in job.waiting_for)


async def losses(system, job):
    job = await system.client.wait(job.id, 90)
    return Counter(each.error for each in await system.jobs(root_id=job.id, kind="receiver"))


def calls(system, job):
    return len([entry for entry in system.ledger(job.id) if entry["receiver"]])


async def test_offsets_that_kafka_forgets_are_resumed_and_those_reset_forward_end_as_lost(own, team):
    handled = await own.run("bulk", count=200)
    await own.stop("erp")
    await team.forget("erp")
    waiting = await published(own, 20)
    await own.start(erp="erp")
    assert (await own.client.wait(waiting.id, 90)).status == "done"
    assert (calls(own, handled), calls(own, waiting)) == (200, 20)

    await own.stop("erp")
    passed_over = await published(own, 30)
    team.reset_to_end("erp", "bulk")
    later = await published(own, 10)
    await own.start(erp="erp")
    assert await losses(own, passed_over) == {"the message was lost: the offsets of 'erp' were moved past it": 30}
    assert (await own.client.wait(later.id, 90)).status == "done"


async def test_a_recreated_channel_is_read_from_its_start_by_running_and_absent_receivers(own, team):
    await own.run("bulk", count=400)
    # Frozen, it finds a new topic that is already longer than its place in the old one.
    own.children["erp"].process.send_signal(signal.SIGSTOP)
    await team.recreate("data.bulk")
    job = await published(own, 1000)
    own.children["erp"].process.send_signal(signal.SIGCONT)
    assert (await own.job_when(job.id, lambda job: job.final)).status == "done"

    # Registered again, its start is well into the topic.
    await own.stop("erp")
    await own.client.retire_receiver("erp")
    await own.client.put_receiver("erp", channel="bulk")
    deleted = await published(own, 5)
    await team.recreate("data.bulk")
    job = await published(own, 1500)
    await own.start(erp="erp")
    assert (await own.client.wait(job.id, 90)).status == "done"
    assert calls(own, job) == 1500
    lost = "the message was lost: its topic was deleted and made again before 'erp' handled it"
    assert await losses(own, deleted) == {lost: 5}


async def test_a_recreated_events_topic_is_folded_from_its_start(own, team):
    own.produce("events", b"the first", key=b"one partition")
    own.produce("events", *[[]] * 10, key=b"one partition")
    progress = ReadProgress(cluster_of(own), own.database)
    mark = await progress.mark_events()
    await until(lambda: progress.rollup_has_passed(mark))
    jobs = [await own.client.start("outside", external=True) for _ in range(2)]
    own.children["rollup"].process.send_signal(signal.SIGSTOP)
    await team.recreate("events")
    await until(lambda: own.database.fetchval("select recreated from anabranch.topics where suffix = 'events'"))
    ending = {"type": "job.finished", "root": jobs[0].id, "sources": 0, "status": "done"}
    own.produce("events", ending, *[b"bad"] * (max(mark.values()) + 1), key=b"one partition")
    own.children["rollup"].process.send_signal(signal.SIGCONT)
    await own.job_when(jobs[0].id, lambda job: job.status == "done")
    unheard = await own.client.wait(jobs[1].id, 90)
    assert (unheard.status, unheard.error.partition(":")[0]) == ("error", "reports were lost")
    await until(lambda: own.database.fetchval("select count(*) = $1 from anabranch.rejected", max(mark.values()) + 2))


async def test_another_rollup_takes_the_trees_of_one_that_froze_holding_them(own):
    job = await own.client.start("outside", external=True)
    blocked = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    async with own.database.transaction() as connection:
        await connection.execute("select from anabranch.main_jobs where root = $1 for update", int(job.id, 16))
        own.produce("events", {"type": "job.finished", "root": job.id, "sources": 0, "status": "done"})
        await until(lambda: own.database.fetchval(blocked))
        own.children["rollup"].process.send_signal(signal.SIGSTOP)
    own.children["frozen"] = own.children.pop("rollup")
    await own.start("rollup")
    assert (await own.client.wait(job.id, 90)).status == "done"
    await until(
        lambda: any("stood still" in (own.folder / f"{log}.log").read_text() for log in ("rollup", "dispatcher"))
    )
    own.kill("frozen")


async def test_places_in_a_recreated_topic_are_new_to_adoption_and_to_triggers(own, team):
    await own.start("triggers")
    await own.client.put_receiver("adopter", channel="plain")
    await own.call("PUT", "channels/plain", json={"adopt": True})
    await own.client.put_flow("fired")
    await own.client.put_trigger("fired", type="event", flow="fired", topic=team.name("data.plain"))
    progress = ReadProgress(cluster_of(own), own.database)

    async def fired(count):
        return len(await own.jobs(flow="fired")) == count

    own.produce("data.plain", {}, {}, key=b"one partition")
    await until(lambda: fired(2))
    [before] = await adoption.adopt(own.database, "plain", [(0, 0)])
    own.children["triggers"].process.send_signal(signal.SIGSTOP)
    await team.recreate("data.plain")
    own.produce("data.plain", {}, {}, {}, key=b"one partition")
    own.children["triggers"].process.send_signal(signal.SIGCONT)
    await until(lambda: fired(5))
    [loss] = [each.detail async for each in own.client.firings("fired", result="failed")]
    assert "deleted and made again" in loss
    await progress.record_topics([team.name("data.plain")])
    assert await adoption.adopt(own.database, "plain", [(0, 0)]) != [before]
    own.kill("triggers")


async def test_an_outside_consumers_forgotten_offsets_are_given_back(own, team):
    await own.client.put_receiver("java", channel="outside")
    own.produce("data.outside", *range(7))
    team.reset_to_end("java", "outside")
    progress = ReadProgress(cluster_of(own), own.database)
    await progress.preserve_groups()
    await team.forget("java")
    await progress.preserve_groups()
    assert team.committed("java", "outside") == 7
    assert not await own.database.fetch("select from anabranch.gaps where reader = 'java'")


async def test_a_missing_topic_or_a_refused_record_holds_up_nothing_else_and_repeats_nothing(own, team):
    await team.create("retry.small", config={"max.message.bytes": "1000"})
    await team.create("retry.well")
    small, large = Content(key=None, value=b"1"), Content(key=None, value=random.Random(1).randbytes(5000))
    async with own.database.transaction() as connection:
        records = [("retry.gone", 1, small), ("retry.small", 0, large), ("retry.small", 1, small)]
        await outbox.add_records(connection, [*records, ("retry.well", 1, small)])
    job = await own.client.start("outside", external=True)
    await until(lambda: any(record.key() == job.id.encode() for record in own.read("status")))
    await until(lambda: (own.folder / "rollup.log").read_text().count("did not take a record") >= 2)
    await until(lambda: own.read("retry.well"))
    assert [len(own.read(topic)) for topic in ("retry.well", "retry.small")] == [1, 1]
    assert await outbox.waiting_topics(own.database) == ["retry.gone", "retry.small"]
    await team.create("retry.gone")
    await until(lambda: own.read("retry.gone"))
    await own.database.fetch("delete from anabranch.outbox where topic = 'retry.small'")


async def test_channels_that_kafka_does_not_answer_for_hold_up_no_other(own):
    producer = Producer(cluster_of(own))
    stuck = [producer.send([(f"{own.prefix}.data.missing-{n}", None, b"1", None, -1)]) for n in range(6)]
    await producer.send_all([(f"{own.prefix}.triggers", None, b"1", None, -1)])
    assert not any(each.done() for each in stuck)
    producer.close()
    assert all(await asyncio.gather(*stuck))


async def test_markers_are_no_lag_and_an_open_transaction_is_named(own):
    cluster, topic = cluster_of(own), f"{own.prefix}.events"
    inspector, progress = Inspector(cluster), ReadProgress(cluster, own.database)
    producer = OutsideProducer({"bootstrap.servers": own.kafka, "transactional.id": "open"})

    async def lags(rollup, *, held):
        found = await inspector.lags(own.database)
        return (found.rollup, found.open_transactions[topic] > 0) == (rollup, held)

    await asyncio.to_thread(producer.init_transactions)
    for end in producer.commit_transaction, producer.abort_transaction:
        producer.begin_transaction()
        producer.produce(topic, b"[]", partition=0)
        producer.produce(topic, b"[]", partition=0)
        producer.flush()
        await until(lambda: lags(2, held=True))
        mark = await progress.mark_events()
        assert not await progress.rollup_has_passed(mark)
        if end == producer.commit_transaction:
            findings = [finding.text async for _, finding in Doctor(cluster.settings).examine()]
            assert any(f"transaction has been open on {topic}" in text for text in findings), findings
        end()
        await until(lambda: lags(0, held=False))
        assert await progress.rollup_has_passed(mark)


async def test_the_doctor_names_settings_that_lose_records(bare):
    team = KafkaTeam(bare)
    await team.delete("events")
    unsafe = {"cleanup.policy": "compact", "retention.bytes": "1000", "unclean.leader.election.enable": "true"}
    await team.create("events", config=unsafe)
    findings = [finding async for _, finding in Doctor(cluster_of(bare).settings).examine()]
    levels = {name: level for level, text in findings for name in unsafe if f"events has {name}" in text}
    assert list(map(levels.get, unsafe)) == ["FAILED", "warning", "FAILED"]


async def test_names_that_kafka_takes_for_the_same_are_refused(own):
    await own.client.put_receiver("dot.ted", channel="a.b")
    for receiver, channel, other in ("second", "a_b", "data.a.b"), ("dot_ted", "a.b", "retry.dot.ted"):
        status, problem = await own.call("PUT", f"receivers/{receiver}", json={"channel": channel})
        assert (status, other in problem["detail"]) == (409, True)
