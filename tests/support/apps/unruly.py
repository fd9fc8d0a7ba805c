"""Handlers that make the mistakes, and do the odd things, that only a real worker can show."""

import asyncio
import logging
import multiprocessing
import sys
import threading
import time
from contextvars import ContextVar
from datetime import date
from decimal import Decimal

from probes import is_open, note, write

from anabranch.sdk import App, Job, Message, PermanentError

app = App()
tenant = ContextVar("tenant", default=None)
private = logging.getLogger("private")
private.propagate = False


def wait_for(gate):
    while not is_open(gate):
        time.sleep(0.02)


KEPT = {}
"""A thread that finds its job or its source here cannot be told from a connection pool's."""


async def misbehave(given, how):
    async def fail(error):
        raise error

    def publish_later():
        wait_for(how)
        with KEPT[how].source("late", channel="sink") as opened:
            opened.publish({})

    if how == "no-await":
        async with given.source("s", channel="sink") as source:
            source.publish({})
    elif how == "late-task":
        async with given.source("s", channel="sink") as source:
            asyncio.get_running_loop().create_task(publish_after_a_pause(source))
    elif how.startswith("late-thread"):
        async with given.source("s", channel="sink") as source:
            await source.publish({})
        loop, KEPT[how] = asyncio.get_running_loop(), source
        threading.Thread(
            target=lambda: (wait_for(how), asyncio.run_coroutine_threadsafe(KEPT[how].publish({}), loop))
        ).start()
    elif how.startswith("late-source"):
        KEPT[how] = given
        threading.Thread(target=publish_later).start()
    elif how == "dropped":
        fail(None)
    elif how == "group":
        async with asyncio.TaskGroup() as group:
            group.create_task(fail(PermanentError("no such customer")))
    elif how == "exit-in-task":
        await asyncio.create_task(fail(SystemExit(3)))
    elif how == "returns":
        return fail(PermanentError("it was awaited"))
    return None


async def publish_after_a_pause(source):
    await asyncio.sleep(0.05)
    await source.publish({})


app.flow("misbehave")(misbehave)


@app.flow("send")
async def send(job: Job, channel: str, messages: list):
    async with job.source("s", channel=channel) as source:
        for message in messages:
            await source.publish(message, key=message.get("key"))


@app.receiver("unruly", channel="unruly", backoff=0.01)
async def unruly(message: Message):
    return await misbehave(message, message.data["how"])


@app.receiver("sink", channel="sink")
async def sink(message: Message):
    pass


@app.receiver("hangs", channel="hangs", concurrency=1, timeout=1)
def hangs(message: Message):
    if message.data.get("hang"):
        note("hangs", message)
        threading.Event().wait()


@app.receiver("writes-late", channel="writes-late", timeout=1)
def writes_late(message: Message):
    hangs = (gate := message.data.get("gate")) and not is_open(f"{gate}-no-more")
    note("writes-late", message)
    if hangs:
        try:
            wait_for(gate)
            write(root=f"{gate}-further")
        finally:  # It stands for a request that is under way, which no cancellation stops.
            wait_for(gate)
            write(root=gate)


@app.flow("hangs")
def hanging_flow(job: Job):
    write(root=job.id)
    wait_for("flows-return")


@app.flow("terminates-a-child")
def terminates_a_child(job: Job):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
    child.start()
    child.terminate()
    child.join()
    return child.exitcode


@app.flow("terminates-a-program")
async def terminates_a_program(job: Job):
    child = await asyncio.create_subprocess_exec("sleep", "60")
    child.terminate()
    return await child.wait()


@app.flow("logs")
def logs(job: Job):
    private.addHandler(logging.StreamHandler())
    private.warning("kept %s", "once")
    sys.stdout.writelines(["in ", "parts\n"])


@app.flow("priced")
async def priced(job: Job, amount: Decimal = Decimal(0), day: date | None = None):
    job.metadata["ratio"] = float("nan")
    return amount


steps = app.pipeline("unruly")


@steps.step
async def async_step(params):
    seen = tenant.get()
    tenant.set("set")
    if params == "returns":
        return PermanentError("it was returned")
    return [params, seen]


@steps.step
def plain_step(params):
    seen = tenant.get()
    tenant.set("set")
    write(root="steps", seen=[params[1], seen])
