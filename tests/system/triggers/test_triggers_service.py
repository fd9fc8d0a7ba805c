"""The trigger service as real processes: copies that are killed, topics, and outside tables."""

import asyncio
import json
import random
from datetime import timedelta
from itertools import pairwise

import asyncpg
import pytest
from confluent_kafka import OFFSET_END, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from hypothesis import given
from hypothesis import strategies as st
from support.system import System, move_clock, until

from anabranch.schemas.errors import InvalidError
from anabranch.schemas.triggers.models import DatabaseTrigger
from anabranch.schemas.triggers.table_cursor import KEPT_GAPS, RowCursor
from anabranch.store.triggers import polled_triggers
from anabranch.store.triggers.external_tables import open_table
from anabranch.store.triggers.trigger_rows import read_trigger


@pytest.fixture(scope="module")
async def own(servers, tmp_path_factory):
    """No robot runs here, so jobs stay as their triggers made them."""
    async with System.create(servers, folder := tmp_path_factory.mktemp("triggers"), "triggers") as system:
        system.variables["ANABRANCH_SECRETS"] = str(folder)
        await system.start("api", "rollup", "triggers-0", "triggers-1", "triggers-2")
        yield system


@pytest.fixture
async def shop(servers, own):
    """An outside database, and a connection to it."""
    url = await servers.create_database("template0")
    (own.folder / "shop").write_text(f"{url}\n")
    connection = await asyncpg.connect(url)
    await connection.execute('create table "Or ders" (id serial primary key, "no;te" text, source numeric)')
    yield url, connection
    await connection.close()


async def fired(system, name, at_least):
    """Its firings, the oldest first, once there are so many."""

    async def enough():
        found = [firing async for firing in system.client.firings(name)]
        return len(found) >= at_least and found[::-1]

    return await until(enough)


async def params_of(system, flow):
    return [job.params for job in await system.jobs(flow=flow)][::-1]


def make_topic(system, name, partitions=1):
    admin, topic = AdminClient({"bootstrap.servers": system.kafka}), f"{system.prefix}.{name}"
    admin.create_topics([NewTopic(topic, partitions)])[topic].result()
    system.produce(name, {"from": "before"})
    return topic


async def test_three_copies_killed_at_random_fire_each_second_and_each_record_once(own):
    client, chance, sent = own.client, random.Random(6), 0
    for flow in "tick", "tock":
        await client.put_flow(flow)
    await client.put_trigger("tock", type="event", flow="tock", topic=make_topic(own, "tocks", 3))
    await client.put_trigger("tick", type="time", flow="tick", cron="* * * * * *", overlap="allow")
    for round_number in range(1, 7):
        for _ in range(5):
            own.produce("tocks", *({"n": n} for n in range(sent, sent + 10)), key=str(sent))
            sent += 10
        await fired(own, "tick", round_number * 2)
        # Firing takes the first few milliseconds of a second, so that is where the kills are aimed.
        await asyncio.sleep(1 - await own.database.now() / 1e6 % 1 + chance.uniform(0, 0.015))
        own.kill(victim := f"triggers-{chance.randrange(3)}")
        await own.start(victim)
    await client.enable_trigger("tick", False)

    ticks = await fired(own, "tick", 12)
    assert {later.scheduled_at - earlier.scheduled_at for earlier, later in pairwise(ticks)} == {timedelta(seconds=1)}
    assert {firing.result for firing in ticks} == {"started"}
    recorded = sorted((job, firing.scheduled_at) for firing in ticks for job in firing.job_ids)
    assert sorted((job.id, job.scheduled_at) for job in await own.jobs(flow="tick")) == recorded
    await fired(own, "tock", sent)
    assert sorted(each["n"] for each in await params_of(own, "tock")) == list(range(sent))
    await until(lambda: own.database.fetchval("select not exists (select from anabranch.outbox)"))
    published = [json.loads(record.value()) for record in own.read("triggers") if record.key() == b"tick"]
    assert published == [firing.model_dump(mode="json", exclude={"jobs"}) for firing in ticks]


async def test_a_service_that_starts_after_an_outage_knows_what_was_missed(bare):
    await bare.start("api", "triggers")
    await bare.client.put_flow("report")
    await bare.stop("triggers")
    await bare.client.put_trigger("hourly", type="time", flow="report", every="1 hour")
    await move_clock(bare.database, 3.5 * 3600)
    assert (await bare.client.trigger("hourly")).warnings == ["no trigger service is running"]
    await bare.start("triggers")
    assert [each.result for each in await fired(bare, "hourly", 3)] == ["missed", "missed", "started"]


async def test_each_matching_record_starts_a_job_and_a_bad_one_is_recorded(own):
    fields = {"order": {"type": "object"}, "sum": {}, "site": {}}
    await own.client.put_flow(
        "ship", parameters={"properties": fields, "additionalProperties": False, "required": ["sum"]}
    )
    topic, paid = make_topic(own, "orders"), {"order": {"state": "paid"}}
    await own.client.put_trigger(
        "paid", type="event", flow="ship", topic=topic, match={"order.state": "paid"}, params={"site": "A"}
    )
    await own.client.put_flow("log")
    await own.client.put_trigger("all", type="event", flow="log", topic=topic, parameter="body", from_beginning=True)
    exact = b'\xef\xbb\xbf{"order": {"state": "paid"}, "sum": 12345678901234567.89}'
    own.produce("orders", paid | {"sum": 2**53 + 1, "new": 1}, {"customer": 5}, b"<xml/>", None, b"\xff", paid, exact)
    own.produce("orders", {"order": {"state": 1}})

    results = await fired(own, "paid", 6)
    assert [each.result for each in results] == ["started", "failed", "failed", "failed", "started", "failed"]
    assert "not JSON" in results[1].detail and "is a number" in results[5].detail
    assert "offset 6" in results[3].detail and "'sum' is a required" in results[3].detail
    assert await params_of(own, "ship") == [
        paid | {"site": "A", "sum": each} for each in (2**53 + 1, "12345678901234567.89")
    ]
    assert [each.result for each in await fired(own, "all", 8)].count("failed") == 1
    bodies = [each["body"] for each in await params_of(own, "log")]
    assert (bodies[0], bodies[3]) == ({"from": "before"}, "<xml/>")


@pytest.mark.parametrize(("kept_from", "jobs"), [(5, 2), (6, 1)], ids=["some", "all"])
async def test_records_that_kafka_dropped_before_they_were_read_are_a_failed_firing(own, kept_from, jobs):
    """The marker that ends a transaction is no such record."""

    async def cursor_is_past_the_marker():
        return b'"0":3' in await own.database.fetchval("select cursor from anabranch.triggers where name = $1", name)

    async def failures():
        return [each.detail async for each in own.client.firings(name, result="failed")]

    await own.client.put_flow(name := f"gappy-{kept_from}")
    topic = make_topic(own, name)
    await own.client.put_trigger(name, type="event", flow=name, topic=topic)
    producer = Producer({"bootstrap.servers": own.kafka, "transactional.id": name})
    producer.init_transactions()

    def send(*numbers):
        producer.begin_transaction()
        for number in numbers:
            producer.produce(topic, json.dumps({"n": number}))
        producer.commit_transaction()

    send(0)
    await until(cursor_is_past_the_marker)
    await own.client.put_trigger(name, type="event", flow=name, topic=topic, enabled=False)
    send(2, 3, 4)
    admin = AdminClient({"bootstrap.servers": own.kafka})
    for dropping in admin.delete_records([TopicPartition(topic, 0, kept_from)]).values():
        dropping.result()
    await own.client.put_trigger(name, type="event", flow=name, topic=topic)
    started = "select count(*) = $2 from anabranch.main_jobs where flow = $1"
    await until(lambda: own.database.fetchval(started, name, jobs))
    lost = f"the records at offsets 3 to {kept_from - 1} of partition 0"
    assert await until(failures) == [f"Kafka dropped {lost} before the trigger read them"]


@pytest.mark.parametrize(("partition", "first"), [(0, 1), (1, 0)], ids=["from_beginning", "an added partition"])
async def test_a_loss_is_recorded_in_a_partition_that_was_never_read(own, partition, first):
    """What Kafka had dropped before the trigger was saved is no loss."""

    def send_and_drop(partition):
        producer.produce(topic, b"{}", partition=partition)
        producer.flush()
        for dropping in admin.delete_records([TopicPartition(topic, partition, OFFSET_END)]).values():
            dropping.result()

    async def failures():
        return [each.detail async for each in own.client.firings(name, result="failed")]

    await own.client.put_flow(name := f"unread-{partition}")
    admin, topic = AdminClient({"bootstrap.servers": own.kafka}), make_topic(own, name)
    trigger = {"type": "event", "flow": name, "topic": topic, "from_beginning": True}
    for dropping in admin.delete_records([TopicPartition(topic, 0, 1)]).values():
        dropping.result()
    await own.client.put_trigger(name, **trigger, enabled=False)
    admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    await until(lambda: len(admin.list_topics(topic).topics[topic].partitions) == 2)
    producer = Producer({"bootstrap.servers": own.kafka})
    send_and_drop(partition)
    await own.client.put_trigger(name, **trigger)
    lost = f"the records at offsets {first} to {first} of partition {partition}"
    assert await until(failures) == [f"Kafka dropped {lost} before the trigger read them"]


async def test_records_wait_for_a_disabled_trigger_and_for_a_missing_flow(own):
    await own.client.put_flow("late")
    topic = make_topic(own, "late")
    await own.client.put_trigger("late", type="event", flow="late", topic=topic, enabled=False)
    admin = AdminClient({"bootstrap.servers": own.kafka})
    admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    await until(lambda: len(admin.list_topics(topic).topics[topic].partitions) == 2)
    producer = Producer({"bootstrap.servers": own.kafka, "transactional.id": "late"})
    producer.init_transactions()
    for number, end in enumerate([producer.abort_transaction, producer.commit_transaction]):
        producer.begin_transaction()
        producer.produce(topic, json.dumps({"n": number}), partition=1)
        producer.flush()
        end()
    await own.client.remove_flow("late")
    await own.client.enable_trigger("late")
    await until(lambda: own.database.fetchval("select fault from anabranch.triggers where name = 'late'"))
    await own.client.put_flow("late")

    async def healthy():
        return (await own.client.trigger("late")).health == "ok"

    await until(healthy)
    assert [each.result for each in await fired(own, "late", 1)] == ["started"]
    assert await params_of(own, "late") == [{"n": 1}]


async def test_a_copy_that_has_been_overtaken_fires_nothing(own):
    await own.client.put_flow("twice")
    await own.client.put_trigger("twice", type="event", flow="twice", topic=make_topic(own, "twice"), enabled=False)
    [row] = await own.database.fetch("select * from anabranch.triggers where name = 'twice'")
    step = read_trigger(row), row["cursor"], b'{"0":2}', [polled_triggers.Arrival("a record", b"{}")]
    assert sorted(await asyncio.gather(*(polled_triggers.advance(own.database, *step) for _ in range(2)))) == [
        False,
        True,
    ]
    assert await params_of(own, "twice") == [{}]


async def test_rows_that_commit_out_of_order_each_start_one_job(own, shop):
    (url, connection), insert = shop, 'insert into "Or ders" ("no;te", source) values ($1, 1.5)'
    await own.client.put_flow("row")
    slow, slower = await asyncpg.connect(url), await asyncpg.connect(url)
    await connection.execute(insert, "old")
    await slower.execute("begin")
    await slower.execute(insert, "open since before the trigger")
    await connection.execute(insert, "old")
    await own.client.put_trigger("row", type="database", flow="row", secret="shop", table='"Or ders"', poll_every=0.1)
    await slow.execute("begin")
    await slow.execute(insert, "slow")
    await connection.execute(insert, "quick")
    for count, writer in enumerate([slow, slower], 1):
        await fired(own, "row", count)
        await writer.execute("commit")
        await writer.close()
    await connection.execute('insert into "Or ders" select from generate_series(1, 450)')
    await fired(own, "row", 453)
    rows = await params_of(own, "row")
    assert {job.launch for job in await own.jobs(flow="row")} == {"activator"}
    assert [row["id"] for row in rows] == [5, 4, 2, *range(6, 456)]
    assert rows[0] == {"id": 5, "no;te": "quick", "source": 1.5}


async def test_a_gap_is_forgotten_only_when_no_transaction_can_fill_it(shop):
    url, connection = shop
    slow = await asyncpg.connect(url)
    await slow.execute('begin; insert into "Or ders" values (2)')
    await connection.execute(f'insert into "Or ders" select generate_series(1, {6 * KEPT_GAPS}, 2)')
    spec, cursor, seen = DatabaseTrigger(type="database", flow="x", secret="x", table='"Or ders"'), RowCursor(), []

    async def caught_up():
        nonlocal cursor
        arrivals, cursor = await table.read(cursor)
        seen.extend(json.loads(each.content)["id"] for each in arrivals)
        return not arrivals

    async def trimmed():
        return await caught_up() and len(cursor.gaps) <= 2 * KEPT_GAPS

    async with open_table(url, spec) as table:
        await until(caught_up)
        assert len(cursor.gaps) == 3 * KEPT_GAPS
        await slow.execute("commit")
        await slow.close()
        await until(trimmed)
    assert seen == [*range(1, 6 * KEPT_GAPS, 2), 2]


@given(st.lists(st.sets(st.integers(-5, 40))))
def test_a_cursor_asks_for_exactly_the_keys_that_it_has_not_seen(batches):
    cursor, seen = RowCursor(), set()
    for batch in batches:
        cursor, seen = cursor.seen(sorted(batch - seen)), seen | batch
        asked = {key for key in range(-6, 42) if key > cursor.top or any(a <= key <= b for a, b in cursor.gaps)}
        assert asked == set(range(-6, 42)) - seen


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"table": "orders"}, "has no table 'orders'"),
        ({"table": "x; drop table y"}, "cannot read|has no table"),
        ({"columns": ["total"]}, "no column 'total', only id"),
        ({"key": "source"}, "must be an integer column"),
        ({"secret": "absent"}, "cannot read the secret 'absent'"),
        ({"secret": "password"}, "^the secret 'password' is not a URL such as postgresql://user:password@host/name$"),
        ({"type": "event", "topic": "absent"}, "no topic 'absent'"),
        ({"type": "event", "topic": "triggers.status"}, "without end"),
        ({"type": "event", "topic": "triggers.triggers", "match": {"trigger": "refused"}}, "without end"),
        ({"type": "event", "topic": "triggers.triggers", "match": {"trigger": 2024}}, "without end"),
    ],
)
async def test_what_cannot_be_watched_is_refused_when_it_is_saved(own, shop, settings, cause):
    (own.folder / "password").write_text("hunter2")
    await own.client.put_flow("row")
    usual = {} if "type" in settings else {"type": "database", "secret": "shop", "table": '"Or ders"'}
    with pytest.raises(InvalidError, match=cause) as refusal:
        await own.client.put_trigger("refused", flow="row", **usual | settings)
    assert refusal.value.code == "invalid"
