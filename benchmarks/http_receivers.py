"""HTTP receivers, singly and in batches, beside a bare client loop that posts the same payloads to the same server."""

import argparse
import asyncio
import multiprocessing
import statistics
import time
from collections import defaultdict
from pathlib import Path

import aiohttp
import ours
import uvloop
from aiohttp import web
from apps.workload import payload
from pydantic_core import from_json, to_json

from anabranch.sdk import Client
from anabranch.services.local.deployment import Deployment, deploy
from anabranch.services.local.processes import free_ports

AT_ONCE, BARE = 64, "A bare client loop"


def serve(port: int) -> None:
    async def take(request: web.Request) -> web.Response:
        from_json(await request.read())
        return web.Response()

    app = web.Application()
    app.router.add_post("/", take)
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, loop=uvloop.new_event_loop())


async def bare_loop(url: str, messages: int) -> int:
    numbers = iter(range(messages))

    async def post() -> None:
        for number in numbers:
            async with session.post(url, data=to_json(payload(number))) as response:
                await response.read()

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(post() for _ in range(AT_ONCE)))
    return messages


async def compare(deployment: Deployment, target: str, size: int) -> None:
    url, token, _, database = deployment.variables.values()
    async with Client(url, token) as client:
        await client.put_receiver("singly", channel="singly", url=target)
        await client.put_receiver("batches", channel="batches", url=target, batch_size=100)
        cases = {
            "One message a call": lambda messages: ours.one_tree(client, messages, channel="singly"),
            "Batches of 100": lambda messages: ours.one_tree(client, messages, channel="batches"),
            BARE: lambda messages: bare_loop(target, messages),
        }
        rates = defaultdict(list)
        for messages in 100, size, size, size:
            for name, case in cases.items():
                await ours.settle(database)
                began = time.perf_counter()
                rates[name].append(await case(messages) / (time.perf_counter() - began))
    for name, (_, *each) in rates.items():
        ratio = statistics.median(mine / theirs for mine, theirs in zip(each, rates[BARE][1:], strict=True))
        print(f"{name:22}{statistics.median(each):10,.0f}/s{ratio:8.2f} times the bare loop")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20_000, help="messages in each of three rounds")
    size, [port] = parser.parse_args().size, free_ports(0)
    multiprocessing.Process(target=serve, args=[port], daemon=True).start()
    with deploy(None, str(Path(__file__).with_name("apps") / "fan_out_app.py"), quiet=True) as deployment:
        uvloop.run(compare(deployment, f"http://127.0.0.1:{port}/", size))


if __name__ == "__main__":
    main()
