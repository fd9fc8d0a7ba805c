"""The app of the chart's worker pool."""

import asyncio
import logging
import os
import sys
import time
from pathlib import Path

from probes import is_open, note, wait_at, write

from anabranch.sdk import App, Job, Message, PermanentError

app = App()
log = logging.getLogger("deployed")


@app.flow("spread")
async def spread(job: Job, count: int = 1, says: dict | None = None):
    write(root=job.id, receiver="(flow)", seq=0)
    log.info("spreading")
    async with job.source("registry", channel="wide") as source:
        for number in range(count):
            await source.publish(says or {}, key=number % 5)
    await asyncio.sleep(0.15)


@app.flow("blurt")
async def blurt(job: Job):
    async with job.source("registry", channel="wide"):
        log.warning(os.environ["ANABRANCH_KAFKA_PASSWORD"])
        raise PermanentError(os.environ["ANABRANCH_KAFKA_PASSWORD"])


@app.pipeline("blurting").step()
def blurt_too(params):
    log.warning(os.environ["ANABRANCH_KAFKA_PASSWORD"])
    raise PermanentError(os.environ["ANABRANCH_KAFKA_PASSWORD"])


@app.flow("linger")
async def linger(job: Job):
    await wait_at("lingered")


@app.flow("freeze")
async def freeze(job: Job):
    while not is_open("thaw"):
        time.sleep(0.02)


@app.receiver("store", channel="wide")
async def store(message: Message):
    note("store", message)
    if gate := message.data.get("wait"):
        await wait_at(gate)
    if careless := message.data.get("careless"):
        log.error("careless\n%s", [os.environ[name] for name in careless], exc_info=ValueError(os.environ[careless[0]]))
        raise PermanentError(os.environ[careless[0]])
    await asyncio.sleep(0.02)


@app.receiver("archive", channel="wide", batch_size=10)
def archive(messages: list[Message]):
    for message in messages:
        note("archive", message)


@app.pipeline("posting").step()
def post(params, task):
    write(root=task.id, receiver="(step)", seq=0)
    if params == "refuse":
        raise PermanentError("refused")
    time.sleep(0.05)


@app.flow("look_around")
def look_around(job: Job):
    places = "/", "/etc", "/tmp", "/var/tmp", Path.cwd(), Path(__file__).parent, sys.prefix
    return {"user": os.getuid(), "writable": [each for each in places if not os.statvfs(each).f_flag & os.ST_RDONLY]}
