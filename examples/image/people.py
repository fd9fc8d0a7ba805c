"""The app of the example image: one source and one receiver."""

import logging

from anabranch.sdk import App, Job, Message

app = App()
log = logging.getLogger("people")


@app.flow("sync")
async def sync(job: Job, count: int = 10) -> None:
    async with job.source("registry", channel="people") as source:
        for number in range(count):
            await source.publish({"id": number}, key=number)


@app.receiver("crm", channel="people")
async def crm(message: Message) -> None:
    log.info("stored person %s", message.data["id"])
