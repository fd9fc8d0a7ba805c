"""Receivers as people write them: a typed payload, a log line and a small result. Default settings."""

import logging

from fan_out_app import app
from workload import RECEIVERS, Payload

from anabranch.sdk import Message, PermanentError, Skip

log = logging.getLogger("app")


async def handle(message: Message[Payload]) -> dict[str, object]:
    log.info("handled %s", message.data.id)
    return {"id": message.data.id, "saved": True}


async def skip_half(message: Message[Payload]) -> dict[str, object]:
    if message.data.id % 2:
        log.info("skipped %s", message.data.id)
        raise Skip("it is not ours")
    return await handle(message)


async def refuse_some(message: Message[Payload]) -> dict[str, object]:
    if message.data.id % 100 == 99:
        raise PermanentError(f"{message.data.id} is unknown")
    return await handle(message)


for channel, handler in ("realistic", handle), ("skipping", skip_half), ("failing", refuse_some):
    for name in RECEIVERS:
        app.receiver(f"{channel}-{name}", channel=channel)(handler)
