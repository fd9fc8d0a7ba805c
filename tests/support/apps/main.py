"""Flows that publish what they are given, and receivers that do what each message says."""

import asyncio
import contextlib
import logging
import time
from datetime import date

from probes import is_open, note, wait_at, write
from pydantic import BaseModel

from anabranch.sdk import AnabranchError, App, Job, Message, PermanentError, Skip

app = App()


@app.flow("publish")
async def publish(job: Job, messages: list, channel: str = "scripted", then: str | None = None):
    print("publishing", len(messages))
    async with job.source("registry", channel=channel) as source:
        for message in messages:
            await source.publish(message, key=message.get("key") if isinstance(message, dict) else None)
        if then:
            raise ValueError(then)
    return {"published": source.messages}


@app.flow("gated")
async def gated(job: Job, gate: str, messages: list):
    await wait_or_note_cancel(gate, job.id)
    await publish(job, messages)


@app.flow("two-sources")
async def two_sources(job: Job, gate: str):
    async def read(name):
        async with job.source(name, channel="scripted") as source:
            await source.publish({})
            await wait_at(gate)

    await asyncio.gather(read("staff"), read("contractors"))


@app.flow("swallows")
async def swallows(job: Job):
    with contextlib.suppress(asyncio.CancelledError):
        write(root=job.id)
        await asyncio.Event().wait()


@app.flow("many")
async def many(job: Job, count: int, channel: str):
    async with job.source("registry", channel=channel) as source:
        for number in range(count):
            await source.publish({}, key=number)


@app.flow("blocks-a-thread")
def blocks_a_thread(job: Job, seconds: float):
    time.sleep(seconds)


@app.flow("blocks-the-loop")
async def blocks_the_loop(job: Job, seconds: float):
    time.sleep(seconds)


@app.flow("oversized")
async def oversized(job: Job, catch: bool):
    async with job.source("registry", channel="scripted") as source:
        await source.publish({})
        with contextlib.suppress(*[AnabranchError] * catch):
            await source.publish("x" * 1_000_001)


@app.flow("plain")
def plain(job: Job, day: date, count: int = 2):
    with job.source("registry", channel="raw") as source:
        for number in range(count):
            source.publish(f"<day n='{number}'>{day:%d.%m.%Y}</day>".encode())
    job.metadata["weekday"] = day.isoweekday()


@app.flow("fails-until", max_attempts=2)
async def fails_until(job: Job, gate: str):
    write(root=job.id, attempt=job.attempt)
    async with job.source("registry", channel="scripted") as source:
        await source.publish({})
    if not is_open(gate):
        raise ConnectionError("the registry is down")


@app.flow("forgets-to-close")
async def forgets_to_close(job: Job):
    await job.source("registry", channel="scripted").__aenter__()


async def wait_or_note_cancel(gate, root):
    try:
        await wait_at(gate)
    except asyncio.CancelledError:
        write(root="", cancelled=root)
        raise


async def follow_script(receiver, message):
    note(receiver, message, data=message.data)
    script = message.data.get(receiver, {})
    if gate := script.get("wait"):
        await wait_or_note_cancel(gate, message.root_id)
    if "say" in script:
        print(script["say"])
    if seconds := script.get("sleep"):
        await asyncio.sleep(seconds)
    if children := script.get("publish"):
        async with message.source("nested", channel="scripted") as source:
            for child in children:
                await source.publish(child)
    if message.attempt <= script.get("flaky", 0):
        raise ConnectionError("the target hung up")
    if "refuse" in script and not is_open(script.get("until")):
        raise PermanentError(script["refuse"])
    if "skip" in script:
        raise Skip(script["skip"])
    if "exit" in script:
        raise SystemExit(3)
    return script.get("result")


@app.receiver("crm", channel="scripted", backoff=0.01)
async def crm(message: Message):
    return await follow_script("crm", message)


@app.receiver("erp", channel="scripted", backoff=0.01)
async def erp(message: Message):
    return await follow_script("erp", message)


class Person(BaseModel):
    id: int


@app.receiver("typed", channel="typed")
def typed(message: Message[Person]):
    note("typed", message, id_type=type(message.data.id).__name__)


@app.receiver("raw", channel="raw")
async def raw(message: Message[bytes]):
    note("raw", message, data=message.data.decode(), headers=[[k, v.decode()] for k, v in message.headers.items()])


@app.receiver("hasty", channel="hasty", timeout=0.2, max_attempts=2, backoff=0)
async def hasty(message: Message):
    with contextlib.suppress(*[asyncio.CancelledError] * bool(message.data.get("swallow"))):
        await asyncio.Event().wait()


@app.receiver("stuck", channel="stuck", timeout=0.2, max_attempts=1)
def stuck(message: Message):
    note("stuck", message, phase="begin")
    while not is_open(message.data["gate"]):
        time.sleep(0.02)
    note("stuck", message, phase="end")


@app.receiver("legacy", channel="legacy")
async def legacy(message: Message):
    return await follow_script("legacy", message)


@app.receiver("archive", channel="legacy")
@app.receiver("steady", channel="outage")
async def steady(message: Message):
    pass


@app.receiver("fragile", channel="outage")
async def fragile(message: Message):
    await asyncio.sleep(0)
    if not is_open("target-is-back"):
        note("fragile", message)
        raise ConnectionError("refused")


@app.receiver("talkative", channel="talkative", concurrency=8)
def talkative(message: Message):
    print("begin", message.data["n"])
    time.sleep(0.005)
    logging.getLogger("app").warning("end %s", message.data["n"])


@app.receiver("batched", channel="batched", batch_size=25, backoff=0.01)
async def batched(messages: list[Message[Person]]):
    note("batched", messages[0], size=len(messages))
    if any(message.data.id == -1 for message in messages):
        raise ValueError("the whole batch")
    if any(message.data.id == -3 for message in messages):
        raise Skip
    return [PermanentError("just this one") if message.data.id == -2 else None for message in messages]
