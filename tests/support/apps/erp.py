from probes import note

from anabranch.sdk import App, Message

app = App()


@app.receiver("erp", channel="bulk")
async def erp(message: Message[int]):
    note("erp", message)
