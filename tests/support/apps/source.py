"""Flows alone, so that their robot can be killed apart from the receivers'."""

from probes import wait_at, write

from anabranch.sdk import App, Job

app = App()


async def bulk(job: Job, count: int, keys: int = 50, pause_at: int | None = None):
    write(root=job.id, receiver=None, attempt=job.attempt)
    async with job.source("registry", channel="bulk") as source:
        for number in range(count):
            if number == pause_at and job.attempt == 1:
                await wait_at("publishing")
            await source.publish(number, key=number % keys if keys else None)


app.flow("bulk")(bulk)
app.flow("restartable", max_attempts=2)(bulk)
