"""A receiver whose worker dies at message 7, until the gate `cured` opens."""

import os

from probes import is_open, note

from anabranch.sdk import App, Message

app = App()


@app.receiver("erp", channel="bulk")
async def erp(message: Message[int]):
    if message.data == 7 and not is_open("cured"):
        os._exit(9)
    note("erp", message)
