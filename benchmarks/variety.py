"""Times other shapes of work and other ways in, each at one size and at ten times it; and what the services cost."""

import argparse
import asyncio
import subprocess
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import ours
import psutil
import uvloop
from confluent_kafka import Producer
from pydantic_core import to_json
from workload import payload

from anabranch.sdk import Client
from anabranch.services.local.deployment import COMMAND, Deployment, deploy


async def one_tree(client: Client, messages: int, **params: object) -> int:
    job = await client.wait((await client.start("fan-out", {"sources": 1, "messages": messages, **params})).id)
    if job.status != "done":
        raise RuntimeError(f"a tree ended wrong: {job}")
    return job.counts["done"] - 1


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


def usage(deployment: Deployment) -> tuple[Counter[str], Counter[str]]:
    """Each process's CPU seconds, with its children's, and its resident megabytes."""
    seconds, memory = Counter(), Counter()
    for child in deployment.processes.children:
        parent = psutil.Process(child.process.pid)
        memory[child.name] = parent.memory_info().rss / 1e6
        seconds[child.name] = sum(parent.cpu_times()[:4]) + sum(sum(each.cpu_times()[:2]) for each in parent.children())
    return seconds, memory


async def costs(deployment: Deployment, title: str, work: Callable[[], Awaitable[float]], unit: str) -> None:
    """`work` returns what to divide the CPU seconds by."""
    before, task, peaks = usage(deployment)[0], asyncio.ensure_future(work()), Counter()
    while not (await asyncio.wait([task], timeout=1))[0]:
        peaks |= usage(deployment)[1]
    spent = usage(deployment)[0]
    print(
        f"{title}, {unit}: " + ", ".join(f"{name} {(spent[name] - before[name]) / task.result():.1f}" for name in spent)
    )
    print(
        "  and MB at most: " + ", ".join(f"{name} {size:.0f}" for name, size in peaks.items() if name != "PostgreSQL")
    )


async def sizing(deployment: Deployment, size: int) -> None:
    url, token, _, database = deployment.variables.values()

    async def huge_tree() -> float:
        began, subjobs = time.perf_counter(), await one_tree(client, size // 3)
        print(f"One tree of {subjobs:,}: {subjobs / (time.perf_counter() - began):,.0f}/s")
        await ours.settle(database)
        return subjobs / 1e6

    async def small_trees() -> float:
        await ours.small_trees(client, size // 300)
        return size // 300 / 1e6

    async with Client(url, token) as client:
        await one_tree(client, 10_000)
        await asyncio.sleep(10)
        await costs(deployment, "Idle", partial(asyncio.sleep, 20, 20 / 100), "% of a core")
        await costs(deployment, "A subjob", huge_tree, "CPU µs")
        await costs(deployment, "A small tree", small_trees, "CPU µs")


async def shapes(deployment: Deployment, size: int) -> None:
    url, token, kafka, database = deployment.variables.values()
    async with Client(url, token) as client:
        tree = partial(one_tree, client)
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
        print(f"{'Subjobs per second':34}{'small':>10}{'10 times':>10}")
        for name, (case, messages) in cases.items():
            await case(10)
            rates = []
            for count in messages, messages * 10:
                await ours.settle(database)
                began = time.perf_counter()
                rates.append(await case(count) / (time.perf_counter() - began))
            print(f"{name:34}" + "".join(f"{rate:10,.0f}" for rate in rates), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=5000, help="messages in a small run")
    parser.add_argument("--huge", type=int, default=3_000_000, help="subjobs in the one large tree")
    arguments = parser.parse_args()
    began = time.perf_counter()
    subprocess.run([*COMMAND, "--help"], check=True, stdout=subprocess.DEVNULL)
    print(f"anabranch --help: {(time.perf_counter() - began) * 1000:.0f} ms")
    for app, measure, size in ("variety_app.py", shapes, arguments.size), ("fan_out_app.py", sizing, arguments.huge):
        if size:
            with deploy(None, str(Path(__file__).with_name(app)), quiet=True) as deployment:
                uvloop.run(measure(deployment, size))


if __name__ == "__main__":
    main()
