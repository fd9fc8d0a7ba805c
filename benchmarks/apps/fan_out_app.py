"""The app that is timed: default settings, and receivers that do nothing."""

import asyncio
import secrets

from workload import RECEIVERS, payload

from anabranch.sdk import App, Job, Message

app = App()


@app.flow("fan-out")
async def fan_out(
    job: Job, sources: int, messages: int, channel: str = "wide", keys: int = 10**9, padding: int = 0
) -> None:
    filler = {"filler": secrets.token_hex(padding // 2)}

    async def publish(name: int) -> None:
        async with job.source(f"source-{name}", channel=channel) as source:
            for number in range(name * messages, (name + 1) * messages):
                await source.publish(payload(number) | filler if padding else payload(number), key=number % keys)

    await asyncio.gather(*map(publish, range(sources)))


async def nothing(message: Message) -> None:
    pass


for receiver in RECEIVERS:
    app.receiver(receiver, channel="wide")(nothing)
