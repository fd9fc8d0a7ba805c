"""A registry of 20,000 customers, synced into two systems every night, and a report after each sync.

    anabranch dev app.py
    echo slack://TOKEN/CHANNEL > .anabranch/secrets/chat    # or any other Apprise URL
    anabranch apply nightly.yaml
    anabranch triggers run nightly

Three things go wrong on the first night. The worker is killed at page 60: save this file, and `dev` starts it again.
The registry drops its connection at page 150. Each time, the sync goes on from its last checkpoint. Then the CRM
refuses one customer, who has no postcode, so the job ends `error`, the chat hears of it, and the watermark stays where
it was. Once you resolve that failure, the watermark moves, the report runs, and the chat hears of the recovery:

    anabranch jobs resolve JOB --comment "The customer has left."
    anabranch flows state sync-registry

The registry is made up at the end of this file, and each system is a SQLite file in the working directory.
"""

import os
import signal
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from anabranch.sdk import App, Job, Message, PermanentError

app = App()


class Customer(BaseModel):
    id: int
    country: str
    postcode: str | None


@app.flow("sync-registry", max_attempts=3, concurrency=1)
async def sync_registry(job: Job, pages: int = 200) -> None:
    async with job.source("registry", channel="customers") as source:
        for page in range((source.cursor or 0) + 1, pages + 1):
            async for customer in read_page(page, pages, changed_since=job.state.get("since")):
                await source.publish(customer, key=customer.id)
            await source.checkpoint(page)
    job.state["since"] = job.first_started_at.isoformat()


@app.receiver("crm", channel="customers", batch_size=1000, concurrency=1)
def crm(messages: list[Message[Customer]]) -> list[PermanentError | None]:
    store("crm", [each.data for each in messages if each.data.postcode])
    return [None if each.data.postcode else PermanentError("no postcode") for each in messages]


@app.receiver("eu-billing", channel="customers", match={"country": ["DE", "FR"]}, batch_size=1000, concurrency=1)
def eu_billing(messages: list[Message[Customer]]) -> None:
    store("eu-billing", [each.data for each in messages])


@app.flow("report-sync")
def report_sync(job: Job) -> str:
    assert job.after
    return f"{job.after.receivers['crm'].counts if job.after.receivers else 'no changes'} in job {job.after.id}"


@app.lifespan
def tables() -> Iterator[None]:
    for system in "crm", "eu-billing":
        with closing(sqlite3.connect(f"{system}.sqlite")) as database:
            database.execute("create table if not exists customers (id integer primary key, postcode text)")
    yield


def store(system: str, customers: list[Customer]) -> None:
    """An upsert, so a message that comes twice does no harm."""
    with closing(sqlite3.connect(f"{system}.sqlite")) as database, database:
        database.executemany("replace into customers values (?, ?)", [(each.id, each.postcode) for each in customers])


# The rest stands for the registry, and for its bad night.

PAGE = 100
LAST_CHANGE = datetime(2026, 1, 1, tzinfo=UTC)


async def read_page(page: int, pages: int, changed_since: str | None) -> AsyncIterator[Customer]:
    if changed_since and datetime.fromisoformat(changed_since) > LAST_CHANGE:
        return
    for number in range((page - 1) * PAGE, page * PAGE):
        if number % PAGE == PAGE // 2:
            if page == pages * 3 // 10 and is_first_time("killed"):
                os.kill(os.getpid(), signal.SIGKILL)
            if page == pages * 3 // 4 and is_first_time("dropped"):
                raise ConnectionError("the registry dropped the connection")
        postcode = None if number == 7 else f"{10_000 + number}"
        yield Customer(id=number, country=("DE", "FR", "US", "JP")[number % 4], postcode=postcode)


def is_first_time(what: str) -> bool:
    first = not Path(f"{what}.once").exists()
    Path(f"{what}.once").touch()
    return first
