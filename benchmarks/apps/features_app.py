"""The handlers that `features.py` times. Each feature has a twin that does without it."""

from anabranch.sdk import App, Job, Message

app = App()


@app.flow("send")
async def send(job: Job, channel: str, count: int, page: int = 0) -> None:
    async with job.source("s", channel=channel) as source:
        for number in range(1, count + 1):
            await source.publish({"kind": number % 10}, key=number)
            if page and number % page == 0:
                await source.checkpoint(number)


@app.receiver("everything", channel="plain")
async def everything(message: Message) -> None: ...


@app.receiver("a-tenth", channel="matched", match={"kind": 0})
async def a_tenth(message: Message) -> None: ...


async def idle(job: Job, key: str) -> None: ...


for name in "plain", "followed", "follower":
    app.flow(name)(idle)
app.flow("in-turns", concurrency=1, concurrency_key="key")(idle)


@app.flow("stateful", concurrency_key="key")
async def stateful(job: Job, key: str) -> None:
    job.state["last"] = job.id


@app.flow("failing")
async def failing(job: Job, key: str) -> None:
    raise ConnectionError("scripted")
