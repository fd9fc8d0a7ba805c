"""A receiver whose worker dies in the third message."""

import os

from probes import is_open, note

from anabranch.sdk import App, Message

app = App()


@app.receiver("crm", channel="bulk")
async def crm(message: Message[int]):
    note("crm", message)
    if message.data == 2 and not is_open("living"):
        os._exit(1)
