"""Pipelines whose steps do what each task says."""

import asyncio
import logging
import os
import random
import threading
import time

from probes import is_open, write

from anabranch.sdk import App, Message, PermanentError, Skip

app = App()


def note(pipeline, step, task, **more):
    write(root=pipeline, step=step, id=task.id, key=task.key, attempt=task.attempt, **more)


def scripted(pipeline, step):
    def handler(params, cache, is_last, task):
        note(pipeline, step, task)
        script = params.get(step, {})
        while "wait" in script and not is_open(script["wait"]):
            time.sleep(0.02)
        if "refuse" in script and not is_open(script["refuse"]):
            raise PermanentError(f"refused until {script['refuse']}")
        if task.attempt <= script.get("flaky", 0):
            raise ConnectionError("the target hung up")
        if "skip" in script:
            raise Skip
        return params | {"seen": [*params.get("seen", []), step]}

    return handler


for name, options in {
    "plain": {},
    "blocked": {},
    "replaced": {},
    "transacted": {},
    "chained": {"order": "chain"},
    "lenient": {"on_error": "continue"},
    "by-hand": {"manual": True},
    "scheduled": {"manual": True},
    "renamed": {},
}.items():
    pipeline = app.pipeline(name, **options)
    for step in os.environ.get("STEPS", "first second").split() if name == "renamed" else ("first", "second"):
        pipeline.step(step, backoff=0.01)(scripted(name, step))

unlucky = app.pipeline("unlucky")


def add_unlucky_step(step):
    @unlucky.step(step, max_errors=100, backoff=0.002, batch_size=25)
    async def handler(params, task):
        began, failed = time.monotonic_ns(), random.Random(f"{task.id} {step} {task.attempt}").random() < 0.2
        await asyncio.sleep(0)
        note("unlucky", step, task, began=began, ended=time.monotonic_ns(), failed=failed)
        if failed:
            raise ConnectionError
        return params


for step in "abc":
    add_unlucky_step(step)


@app.pipeline("talkative").step(threads=8, batch_size=5)
def talk(params):
    print("printed", params)
    time.sleep(0.01)
    logging.getLogger("app").warning("logged %s", params)
    return threading.get_ident()


class Held:
    def __init__(self):
        self.tasks = []

    def close(self):
        write(root="cached", closed=self.tasks)


@app.pipeline("cached").step(threads=1, batch_size=4, max_errors=1)
def use_cache(params, cache, is_last):
    cache.setdefault("held", Held()).tasks.append([params, is_last])
    if params == 7:
        raise ValueError


@app.pipeline("hasty").step(threads=1, max_run_time=1, backoff=0)
def hurry(params, task):
    note("hasty", "hurry", task)
    if params == "slow" and task.attempt == 1:
        while not is_open("hasty"):
            time.sleep(0.02)
        write(root="hasty", late=True)
    return task.attempt


@app.pipeline("sender").step(channel="sent", max_errors=1)
def send(params):
    return params


@app.pipeline("unheard").step(channel="nobody-listens", max_errors=1)
def send_to_nobody(params):
    return params


@app.receiver("bus", channel="sent")
async def bus(message: Message):
    write(root="bus", key=message.key, data=message.data)


class SlowToClose:
    async def aclose(self):
        await asyncio.sleep(0.3)
        write(root="careful", closed=True)


@app.pipeline("careful").step(channel="sent", threads=1)
async def send_carefully(params, cache):
    cache.setdefault("client", SlowToClose())
    write(root="careful", began=params)
    while params == "stuck" and not is_open("careful"):
        await asyncio.sleep(0.02)
    return params


narrow = app.pipeline("narrow", manual=True, on_error="continue", fetch_size=2)
narrow.step("first", threads=1, batch_size=3)(scripted("narrow", "first"))

grouped = app.pipeline("grouped")


@grouped.step(max_errors=2, backoff=0)
async def in_a_task_group(params):
    async def fail():
        raise ValueError

    async with asyncio.TaskGroup() as group:
        group.create_task(fail())
