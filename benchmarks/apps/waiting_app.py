"""A receiver whose target is slow. One worker runs it, since `concurrency` is per worker."""

import asyncio

from anabranch.sdk import App, Message

app = App()


@app.receiver("waits", channel="waits", concurrency=500)
async def waits(message: Message) -> None:
    await asyncio.sleep(0.02)
