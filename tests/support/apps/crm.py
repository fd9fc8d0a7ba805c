"""One receiver. While the gate `hold` is open and `release` is not, message 1000 does not end."""

import asyncio

from probes import is_open, note, wait_at

from anabranch.sdk import App, Message

app = App()


@app.receiver("crm", channel="bulk")
async def crm(message: Message[int]):
    if message.data == 1000 and is_open("hold"):
        note("held", message)
        await wait_at("release")
    await asyncio.sleep(0.005)
    note("crm", message)
