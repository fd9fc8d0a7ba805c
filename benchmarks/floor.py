"""The least that a tracked subjob can cost on this broker and database, in one process.

Each message is produced, read by three consumers and parsed; outcomes go through Kafka in packs, are
copied into a table, and get a status record each. There is no order, retry, rollup or crash safety.
"""

import asyncio
import time
import uuid

import asyncpg
from apps.workload import RECEIVERS, payload
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from pydantic_core import from_json, to_json

PARTITIONS = 4
TABLE = "create table floor (receiver int, seq int, started float8, ended float8, primary key (receiver, seq))"


async def _nothing(data: object) -> None:
    pass


def _reader(kafka: str, topic: str) -> Consumer:
    reader = Consumer({"bootstrap.servers": kafka, "group.id": "floor", "enable.auto.commit": False} | _EAGER)
    reader.assign([TopicPartition(topic, partition, 0) for partition in range(PARTITIONS)])
    return reader


_EAGER = {"fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 5}


async def subjobs_per_second(kafka: str, database: str, subjobs: int) -> float:
    data, outcomes, status = topics = [f"floor.{name}.{uuid.uuid4().hex}" for name in ("data", "outcomes", "status")]
    admin = AdminClient({"bootstrap.servers": kafka})
    for made in admin.create_topics([NewTopic(topic, PARTITIONS) for topic in topics]).values():
        made.result()
    table = await asyncpg.connect(database)
    await table.execute(TABLE)
    options = {"enable.idempotence": True, "compression.type": "lz4", "queue.buffering.max.messages": 0}
    writer = Producer({"bootstrap.servers": kafka, "linger.ms": 2, **options})
    readers, collector = [_reader(kafka, data) for _ in RECEIVERS], _reader(kafka, outcomes)
    for topic in topics:
        writer.list_topics(topic)
    await asyncio.sleep(2)

    messages = subjobs // len(readers)
    began, left = time.perf_counter(), messages * len(readers)
    for seq in range(messages):
        writer.produce(data, to_json(payload(seq)), b"%d" % seq)
    while left:
        for receiver, reader in enumerate(readers):
            pack = []
            for record in reader.consume(2000, 0):
                started, parsed = time.time(), from_json(record.value())
                await _nothing(parsed)
                pack.append((receiver, parsed["id"], started, time.time()))
            if pack:
                writer.produce(outcomes, to_json(pack))
        rows = [row for record in collector.consume(50, 0) for row in from_json(record.value())]
        await (table.copy_records_to_table("floor", records=rows) if rows else asyncio.sleep(0.001))
        for receiver, seq, _, ended in rows:
            writer.produce(status, to_json({"job_id": f"{receiver}.{seq}", "status": "done", "at": ended}), b"tree")
        writer.poll(0)
        left -= len(rows)
    writer.flush()
    seconds = time.perf_counter() - began

    for reader in *readers, collector:
        reader.close()
    await table.execute("drop table floor")
    await table.close()
    return messages * len(readers) / seconds
