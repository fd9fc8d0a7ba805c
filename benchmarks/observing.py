"""Tracks an existing topic for three observed groups, beside the wide fan-out with its three receivers."""

import argparse
import asyncio
import time
from pathlib import Path

import asyncpg
import ours
import uvloop
from apps.workload import RECEIVERS, payload
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from pydantic_core import to_json

from anabranch.sdk import Client
from anabranch.services.local.deployment import deploy

TOPIC, PARTITIONS = "existing", 4
_WINDOW_SECONDS = 1
_SPANS = "select pg_total_relation_size('anabranch.source_spans')"


def produce_and_commit(kafka: str, records: int) -> None:
    """The groups commit each portion as soon as it is written, and read nothing: only the tracking is measured."""
    producer = Producer({"bootstrap.servers": kafka, "compression.type": "lz4", "queue.buffering.max.messages": 0})
    groups = [Consumer({"bootstrap.servers": kafka, "group.id": f"their-{name}"}) for name in RECEIVERS]
    for first in range(0, records, 10_000):
        end = min(first + 10_000, records)
        for number in range(first, end):
            producer.produce(TOPIC, to_json(payload(number)), str(number), number % PARTITIONS)
        producer.flush()
        offsets = [TopicPartition(TOPIC, n, len(range(n, end, PARTITIONS)), "", 0) for n in range(PARTITIONS)]
        for group in groups:
            group.commit(offsets=offsets, asynchronous=False)
    for group in groups:
        group.close()


async def observed(client: Client, kafka: str, database: str, records: int) -> float:
    """Subjobs per second, from the first record until the last window's changes are on the status topic."""
    admin = AdminClient({"bootstrap.servers": kafka})
    admin.create_topics([NewTopic(TOPIC, PARTITIONS)])[TOPIC].result()
    while TOPIC not in admin.list_topics(timeout=30).topics:
        await asyncio.sleep(0.05)
    await client.put_channel(TOPIC, topic=TOPIC, window_seconds=_WINDOW_SECONDS)
    for name in RECEIVERS:
        await client.put_receiver(f"their-{name}", channel=TOPIC, group=f"their-{name}", starts="earliest")
    await asyncio.sleep(2)
    if (await client.job_page(flow=TOPIC)).items:
        raise RuntimeError("an idle topic made a job")
    connection, began, done = await asyncpg.connect(database), time.perf_counter(), 0
    await asyncio.to_thread(produce_and_commit, kafka, records)
    while done < records * len(RECEIVERS) or await connection.fetchval("select exists (table anabranch.outbox)"):
        await asyncio.sleep(0.05)
        windows = [job async for job in client.jobs(kind="main", flow=TOPIC)]
        if failed := [job for job in windows if job.status == "error"]:
            raise RuntimeError(f"a window ended wrong: {failed[0]}")
        done = sum(each.finished for job in windows if job.status == "done" for each in job.receivers.values())
    await connection.close()
    return done / (time.perf_counter() - began)


async def stored_bytes(database: str) -> int:
    connection = await asyncpg.connect(database)
    spans = await connection.fetchval(_SPANS)
    await connection.close()
    return spans + await ours.stored_bytes(database)


async def measure(variables: dict[str, str], subjobs: int) -> None:
    kafka, database = variables["ANABRANCH_KAFKA"], variables["ANABRANCH_DATABASE"]
    async with Client(variables["ANABRANCH_URL"], variables["ANABRANCH_TOKEN"]) as client:
        await ours.wide_fan_out(client, database, 1)
        for name, run in {
            "wide fan-out": lambda: ours.wide_fan_out(client, database, subjobs),
            "observed groups": lambda: observed(client, kafka, database, subjobs // len(RECEIVERS)),
        }.items():
            before, rate = await stored_bytes(database), await run()
            size = (await stored_bytes(database) - before) / subjobs
            print(f"{name}: {rate:,.0f} subjobs a second, {size:.0f} bytes a subjob", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjobs", type=int, default=1_500_000, help="A multiple of 3,000.")
    subjobs = parser.parse_args().subjobs
    with deploy(None, str(Path(__file__).with_name("apps") / "fan_out_app.py"), quiet=True) as deployment:
        uvloop.run(measure(deployment.variables, subjobs))


if __name__ == "__main__":
    main()
