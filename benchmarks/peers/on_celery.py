"""Celery's chords on Redis: two worker processes of the solo pool, with a long prefetch."""

import asyncio
import os
import sys

from celery import Celery, chord
from common import RECEIVERS, measure, payload, workers
from redis import Redis

URL = os.environ.setdefault("PEER_URL", sys.argv[1])
app = Celery("on_celery", broker=URL, backend=URL)
app.conf.worker_prefetch_multiplier = 100
redis = Redis.from_url(URL, socket_timeout=None)


@app.task(name="nothing")
def nothing(data: object) -> None:
    pass


@app.task(name="root")
def root(_: object) -> None:
    redis.lpush("ended", 1)


async def run(trees: int, sources: int, messages: int) -> None:
    def source() -> chord:
        return chord([nothing.s(payload(n)) for n in range(messages) for _ in RECEIVERS], nothing.s())

    for _ in range(trees):
        chord([source() for _ in range(sources)], root.s()).delay()
    for _ in range(trees):
        redis.brpop("ended")


if __name__ == "__main__":
    redis.flushall()
    options = "--pool", "solo", "--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "ERROR"
    with workers(sys.executable, "-m", "celery", "--app", "on_celery", "worker", *options):
        asyncio.run(measure(run))
