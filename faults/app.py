"""The handlers under test. Each message and task carries its own fate, and each handler notes what it did."""

import asyncio
import os
import random
import secrets
from pathlib import Path
from typing import Any

from anabranch.sdk import App, Job, Message, PermanentError, Skip
from faults.ledger import VARIABLE, Ledger

app, absentee = App(), App()
note, PID = Ledger(os.environ[VARIABLE]).note, os.getpid()

KEYS = 40


async def publish(owner: Job | Message, root: str, channel: str, fates: list[str]) -> str:
    """Returns the name of the source, which no other run of anything shares."""
    name = secrets.token_hex(6)
    async with owner.source(name, channel=channel) as source:
        for seq, fate in enumerate(fates):
            await source.publish([name, fate], key=f"{name}-{seq % KEYS}")
    note("published", root, name, channel, len(fates))
    return name


async def tree(job: Job, seed: int, messages: int, odd: list[str], channel: str = "people", fail: bool = False) -> None:
    """`odd` are the fates of a few of its messages."""
    fates = (odd + ["fine"] * messages)[:messages]
    random.Random(seed).shuffle(fates)
    note("began", job.id, job.attempt)
    source = await publish(job, job.id, channel, fates)
    if fail:
        raise PermanentError("scripted")
    note("ended", job.id, source)


app.flow("once")(tree)
app.flow("restartable", max_attempts=5)(tree)


@app.flow("tick")
async def tick(job: Job, trigger: str) -> None:
    note("began", job.id, job.attempt)
    note("fired", trigger, job.scheduled_at and job.scheduled_at.timestamp(), job.id)
    note("ended", job.id, None)


def handled(receiver: str, message: Message, outcome: str = "done", opened: str | None = None) -> None:
    note("handled", message.data[0], receiver, message.seq, message.key, outcome, opened, PID)


@app.receiver("crm", channel="people", backoff=0.05)
async def crm(message: Message) -> None:
    fate = message.data[1]
    if fate == "flaky" and message.attempt == 1:
        raise ConnectionError("scripted")
    if fate == "slow":
        await asyncio.sleep(0.3)
    while fate == "stuck" and not Path(f"{os.environ[VARIABLE]}.unstuck").exists():
        await asyncio.sleep(0.1)
    handled("crm", message, "skipped" if fate == "skipped" else "done")
    if fate == "skipped":
        raise Skip


@app.receiver("erp", channel="people", backoff=0.05)
async def erp(message: Message) -> None:
    fate = message.data[1]
    if fate == "bad":
        handled("erp", message, "error")
        raise PermanentError("scripted")
    opened = await publish(message, message.root_id, "audit", ["fine"] * 3) if fate == "nested" else None
    handled("erp", message, "done", opened)


@app.receiver("archive", channel="people", batch_size=50)
async def archive(messages: list[Message]) -> None:
    for message in messages:
        handled("archive", message)


@app.receiver("auditor", channel="audit")
def auditor(message: Message) -> None:
    handled("auditor", message)


@absentee.receiver("absentee", channel="brief")
async def away(message: Message) -> None:
    handled("absentee", message)


invoices = app.pipeline("invoices", on_error="continue")


@invoices.step(threads=2, batch_size=20, backoff=0.05)
def check(params: dict[str, Any], task: Any) -> dict[str, Any]:
    if params["fate"] == "flaky" and task.attempt == 1:
        raise ConnectionError("scripted")
    note("stepped", "check", int(task.id), task.key)
    if params["fate"] == "bad":
        raise PermanentError("scripted")
    return {"checked": task.id}


@invoices.step(threads=2, batch_size=20)
async def post(params: dict[str, Any], task: Any) -> None:
    if params != {"checked": task.id}:
        raise PermanentError(f"it was given {params}")
    note("stepped", "post", int(task.id), task.key)
