"""The app that `anabranch demo` runs: two registries feed three systems, and one system refuses one person."""

import asyncio

from pydantic import BaseModel

from ...sdk import App, Job, Message, PermanentError

app = App()
refused_once: set[str] = set()


class Person(BaseModel):
    id: str
    postcode: str


@app.flow("sync-people")
async def sync_people(job: Job, staff: int = 120, contractors: int = 30) -> None:
    async def read(registry: str, count: int) -> None:
        async with job.source(registry, channel="people") as source:
            for number in range(count):
                person = Person(id=f"{registry}-{number}", postcode=f"{10_000 + number}")
                await source.publish(person, key=person.id)

    await asyncio.gather(read("staff", staff), read("contractors", contractors))


@app.receiver("crm", channel="people")
async def crm(message: Message[Person]) -> None:
    await asyncio.sleep(0.01)


@app.receiver("payroll", channel="people")
async def payroll(message: Message[Person]) -> None:
    # By the time of the retry, someone has mended the target system.
    if message.data.id == "staff-17" and message.job_id not in refused_once:
        refused_once.add(message.job_id)
        raise PermanentError(f"payroll does not know postcode {message.data.postcode}")


@app.receiver("badges", channel="people")
def badges(message: Message[Person]) -> None:
    pass
