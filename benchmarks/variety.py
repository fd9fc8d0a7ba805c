"""Times other shapes of work and other ways in, each at one size and at ten times it."""

import argparse
import asyncio
import os
import subprocess
import time
from functools import partial
from pathlib import Path

import ours
import uvloop
from apps.workload import payload
from confluent_kafka import Producer
from pydantic_core import to_json

from anabranch.sdk import Client
from anabranch.services.local.deployment import COMMAND, Deployment, deploy


def ending(root: str, channel: str, messages: int) -> list[dict[str, object]]:
    closed = {"type": "source.closed", "root": root, "source": "s", "channel": channel, "messages": messages}
    return [closed | {"status": "done"}, {"type": "job.finished", "root": root, "sources": 1, "status": "done"}]


async def over_http(client: Client, messages: int) -> int:
    root = (await client.start("outside", external=True)).id
    for first in range(0, messages, 1000):
        portion = [{"key": n, "data": payload(n)} for n in range(first, min(first + 1000, messages))]
        await client.publish(root, "s", "async", portion, first_seq=first)
    await client.report(ending(root, "async", messages))
    return (await client.wait(root)).counts["done"] - 1


async def raw_events(client: Client, kafka: str, messages: int) -> int:
    """An outside receiver that writes a record for each event."""
    await client.put_receiver("outside", channel="outside")
    root, producer = (
        (await client.start("outside", external=True)).id,
        Producer({"bootstrap.servers": kafka, "queue.buffering.max.messages": 0}),
    )
    finished = {"type": "receiver.finished", "root": root, "source": "s", "receiver": "outside", "status": "done"}
    for seq in range(messages):
        producer.produce("anabranch.events", to_json(finished | {"seq": seq}), root)
    producer.produce("anabranch.events", to_json(ending(root, "outside", messages)), root)
    producer.flush()
    return (await client.wait(root)).counts["done"] - 1


async def single_starts(client: Client, trees: int) -> int:
    """A request for each tree and another for its end, from 100 callers."""

    async def caller() -> None:
        for _ in range(max(trees // 100, 1)):
            await ours.one_tree(client, 1, channel="async")

    await asyncio.gather(*(caller() for _ in range(100)))
    return max(trees // 100, 1) * 100


async def command(deployment: Deployment, *arguments: str, given: bytes = b"") -> None:
    environment = os.environ | deployment.variables
    await asyncio.to_thread(
        subprocess.run, [*COMMAND, *arguments], input=given, env=environment, check=True, capture_output=True
    )


async def add_file(deployment: Deployment, rows: int) -> int:
    file = deployment.folder / "rows.csv"
    file.write_text("id,name,amount\n" + "".join("{id},{name},{amount}\n".format(**payload(n)) for n in range(rows)))
    await command(deployment, "queues", "add", f"rows-{rows}", str(file))
    return rows


async def export_file(deployment: Deployment, rows: int) -> int:
    await command(deployment, "queues", "export", f"rows-{rows}")
    return rows


async def add_tasks(deployment: Deployment, tasks: int) -> int:
    lines = b"".join(to_json({"key": n, "params": payload(n)}) + b"\n" for n in range(tasks))
    await command(deployment, "pipelines", "add", "waiting", "-", given=lines)
    return tasks


async def shapes(deployment: Deployment, size: int) -> None:
    url, token, kafka, database = deployment.variables.values()
    async with Client(url, token) as client:
        tree = partial(ours.one_tree, client)
        cases = {
            name: (partial(tree, channel=channel), size)
            for name, channel in [
                *(("An async handler", "async"), ("A plain handler", "plain"), ("Typed messages", "typed")),
                *(("Batches of 500", "batches"), ("A log line each", "logs"), ("A result each", "returns")),
                ("10% of attempts fail", "fails"),
            ]
        }
        cases["One hot key"] = partial(tree, channel="async", keys=1), size
        cases["100 KB payloads"] = partial(tree, channel="async", padding=100_000), size // 25
        cases["50 receivers"] = partial(tree, channel="many"), size // 25
        cases["Published over HTTP"] = partial(over_http, client), size
        cases["Raw Kafka, an event per record"] = partial(raw_events, client, kafka), size
        cases["Trees, a request each"] = partial(single_starts, client), size // 10
        cases["`queues add` of a CSV file"] = partial(add_file, deployment), size
        cases["`queues export`"] = partial(export_file, deployment), size
        cases["`pipelines add`"] = partial(add_tasks, deployment), size
        for rows in 10, size, size * 10:
            await client.put_queue(f"rows-{rows}")
        print(f"{'Per second':34}{'small':>10}{'10 times':>10}")
        for name, (case, messages) in cases.items():
            await case(10)
            rates = []
            for count in messages, messages * 10:
                await ours.settle(database)
                began = time.perf_counter()
                rates.append(await case(count) / (time.perf_counter() - began))
            print(f"{name:34}" + "".join(f"{rate:10,.0f}" for rate in rates), flush=True)
        start = "jobs", "start", "fan-out", "sources=1", "messages=1", "--wait"
        for arguments in ("--help",), ("jobs", "list"), start:
            took = await ours.milliseconds(partial(command, deployment, *arguments))
            print(f"anabranch {' '.join(arguments)}: {took:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000, help="messages in a small run")
    with deploy(None, str(Path(__file__).with_name("apps") / "variety_app.py"), quiet=True) as deployment:
        uvloop.run(shapes(deployment, parser.parse_args().size))


if __name__ == "__main__":
    main()
