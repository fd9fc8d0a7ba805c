"""Job trees with PostgreSQL as it is in production: 2 ms away, and 3 ms for each commit."""

import argparse
import asyncio
import multiprocessing
from dataclasses import replace
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import ours
import uvloop

from anabranch.sdk import Client
from anabranch.services.local.deployment import SERVICES, Deployment, deploy
from anabranch.services.local.processes import free_ports

APP = str(Path(__file__).with_name("apps") / "realistic_app.py")


def relay(port: int, to: int, delay: Synchronized, requests: Synchronized, listening: Event) -> None:
    """Holds what a client sends for `delay` seconds, and counts each time that one sends."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, outward: bool) -> None:
        while data := await reader.read(1 << 22):
            if outward:
                requests.value += 1
                await asyncio.sleep(delay.value)
            writer.write(data)
            await writer.drain()
        writer.close()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, server = await asyncio.open_connection("127.0.0.1", to, limit=1 << 22)
        both = copy(reader, server, outward=True), copy(answers, writer, outward=False)
        await asyncio.gather(*both, return_exceptions=True)

    async def listen() -> None:
        server = await asyncio.start_server(serve, "127.0.0.1", port, limit=1 << 22)
        listening.set()
        await server.serve_forever()

    uvloop.run(listen())


async def measure(deployment: Deployment, delay: Synchronized, requests: Synchronized, size: int) -> None:
    url, token, _, database = deployment.variables.values()
    connection = await asyncpg.connect(database)
    async with Client(url, token) as client:
        await ours.wide_fan_out(client, database, size // 5, "realistic")
        await ours.idle_latency(client)
        await ours.settle(database)
        loop, counts = asyncio.get_running_loop(), []
        for work in ours.idle_latency(client, 100), asyncio.sleep(10):
            before, began = requests.value, loop.time()
            await work
            counts.append((requests.value - before, loop.time() - began))
        (busy, seconds), (idle, idle_seconds) = counts
        print(f"One small tree makes {(busy - idle * seconds / idle_seconds) / 100:.0f} requests to PostgreSQL")
        near, delay.value = await ours.idle_latency(client), 0.01
        print(f"About {(await ours.idle_latency(client, 20) - near) / 10:.0f} of them lie on its critical path")
        for title, delay.value, commit in ("Through the relay", 0, 0), ("2 ms away, 3 ms commits", 0.002, 3000):
            for setting in f"commit_delay = {commit}", "commit_siblings = 0":
                await connection.execute(f"alter system set {setting}")
            await connection.execute("select pg_reload_conf()")
            idle, small = await ours.idle_latency(client), await ours.small_trees(client, size // 60)
            await ours.settle(database)
            wide = await ours.wide_fan_out(client, database, size, "realistic")
            await ours.settle(database)
            print(f"{title}: {wide:,.0f} realistic subjobs/s, {small:,.0f} small trees/s, {idle:.0f} ms when idle")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=300_000, help="subjobs in the wide run")
    fresh = multiprocessing.get_context("spawn")  # A forked child hangs when it collects its parent's Kafka clients.
    size, delay, requests = parser.parse_args().size, fresh.Value("d"), fresh.Value("q")
    with deploy(None, None, without=SERVICES) as deployment:
        direct, [port] = deployment.variables["ANABRANCH_DATABASE"], free_ports(0)
        to = urlsplit(direct).port
        fresh.Process(target=relay, args=(port, to, delay, requests, listening := fresh.Event()), daemon=True).start()
        listening.wait()
        through = {"ANABRANCH_DATABASE": direct.replace(f":{to}/", f":{port}/")}
        distant = replace(deployment, variables=deployment.variables | through)
        commands = {name: ["serve", name] for name in SERVICES} | {name: ["worker", APP] for name in ("one", "two")}
        commands["api"] += ["--port", str(urlsplit(deployment.variables["ANABRANCH_URL"]).port)]
        for child in [distant.launch(name, *command, quiet=True) for name, command in commands.items()]:
            distant.wait_for(child)
        uvloop.run(measure(deployment, delay, requests, size))


if __name__ == "__main__":
    main()
