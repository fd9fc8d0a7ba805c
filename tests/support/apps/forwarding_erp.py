"""A receiver that forwards each message to one that can be made to refuse it."""

from probes import is_open, note

from anabranch.sdk import App, Message, PermanentError

app = App()


@app.receiver("erp", channel="bulk")
async def erp(message: Message[int]):
    note("erp", message, data=message.data)
    async with message.source("onward", channel="onward") as source:
        await source.publish(message.data)


@app.receiver("archive", channel="onward")
async def archive(message: Message[int]):
    if is_open("refusing"):
        raise PermanentError("refused")
