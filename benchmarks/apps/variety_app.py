"""The receivers that `variety.py` times: a channel for each way of writing one."""

import logging
import random

from fan_out_app import app, nothing
from workload import Payload

from anabranch.sdk import Message

log = logging.getLogger("app")


app.receiver("async", channel="async")(nothing)


@app.receiver("plain", channel="plain")
def plain(message: Message) -> None:
    pass


@app.receiver("typed", channel="typed")
async def typed(message: Message[Payload]) -> None:
    pass


@app.receiver("batches", channel="batches", batch_size=500)
def batches(messages: list[Message]) -> None:
    pass


@app.receiver("logs", channel="logs")
async def logs(message: Message) -> None:
    log.info("handled %s", message.key)


@app.receiver("returns", channel="returns")
async def returns(message: Message) -> object:
    return {"id": message.seq}


@app.receiver("fails", channel="fails", backoff=0.01, max_attempts=20)
async def fails(message: Message) -> None:
    if random.random() < 0.1:
        raise ConnectionError


for number in range(50):
    app.receiver(f"many-{number}", channel="many")(nothing)


@app.pipeline("waiting", manual=True).step()
def step(params: object) -> None:
    pass
