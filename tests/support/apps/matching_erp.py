"""A receiver whose `match` fails every message of the flow `bulk`, since those are plain numbers."""

from probes import note

from anabranch.sdk import App, Message

app = App()


@app.receiver("erp", channel="bulk", match={"region": "DE"})
async def erp(message: Message[dict]):
    note("erp", message, data=message.data)
