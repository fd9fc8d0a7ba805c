"""A robot that works a queue off, once a test lets it."""

from probes import wait_at, write

from anabranch.sdk import App, Client, Job, TimeoutExceededError

app = App()


@app.flow("drain")
async def drain(job: Job, queue: str):
    await wait_at(queue)
    async with Client() as client:
        while True:
            try:
                taken = await client.take_resources(queue)
            except TimeoutExceededError:
                return
            await client.finish_resources(queue, taken.lease, taken.items, status="processed")
            write(root=job.id, value=taken.items[0].value)
