"""BullMQ's flows in Python: two worker processes, 100 jobs at once per queue."""

import asyncio
import sys

from bullmq import FlowProducer, Worker
from common import RECEIVERS, measure, payload, workers
from redis.asyncio import Redis

URL = sys.argv[1]


def tree(sources: int, messages: int) -> dict:
    def source() -> dict:
        leaves = [
            {"name": "leaf", "queueName": name, "data": payload(n)} for n in range(messages) for name in RECEIVERS
        ]
        return {"name": "source", "queueName": "sources", "data": {}, "children": leaves}

    return {"name": "root", "queueName": "roots", "data": {}, "children": [source() for _ in range(sources)]}


async def work() -> None:
    redis = Redis.from_url(URL, socket_timeout=None)

    async def handle(job: object, _: str) -> None:
        if job.name == "root":
            await redis.lpush("ended", 1)

    running = [
        Worker(name, handle, {"connection": URL, "concurrency": 100}) for name in ("roots", "sources", *RECEIVERS)
    ]
    await asyncio.sleep(3600, running)


async def drive() -> None:
    redis, producer = Redis.from_url(URL, socket_timeout=None), FlowProducer(URL)
    await redis.flushall()

    async def run(trees: int, sources: int, messages: int) -> None:
        at_once = max(100 // (sources * messages), 1)
        for first in range(0, trees, at_once):
            await producer.addBulk([tree(sources, messages) for _ in range(min(at_once, trees - first))])
        for _ in range(trees):
            await redis.brpop("ended")

    with workers(sys.executable, __file__, URL):
        await measure(run)


asyncio.run(drive() if sys.argv[2:] else work())
