"""A receiver whose worker can be killed after it has repeated only the first messages of each key."""

import os

from probes import is_open, note, wait_at

from anabranch.sdk import App, Message, PermanentError

app = App()


@app.receiver("erp", channel="bulk")
async def erp(message: Message[int]):
    note("erp", message, data=message.data)
    if is_open("dying"):
        os._exit(1)
    if message.data == 0 and is_open("refusing"):
        raise PermanentError("refused")
    if message.data >= 2 and is_open("repeating"):
        await wait_at("never")
