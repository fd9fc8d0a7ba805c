"""A registry of 200,000 records, synced into three systems every night.

    anabranch dev app.py
    anabranch apply nightly.yaml
    touch billing.down                        # billing is down until you remove this file
    anabranch jobs start sync-registry --wait

The other two systems finish while billing is down, and billing catches up by itself. The job ends `error`, because the
CRM refuses the few records that have no postcode. Once you have run `touch crm.lenient`, `anabranch jobs retry JOB`
sends those alone, to the CRM alone. Each system is a SQLite file here.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from anabranch.sdk import App, Job, Message, PermanentError, Unavailable

app = App()


class Record(BaseModel):
    id: int
    postcode: str | None


@app.flow("sync-registry", max_attempts=3)
async def sync_registry(job: Job, records: int = 200_000) -> None:
    async with job.source("registry", channel="records") as source:
        for number in range(records):
            postcode = None if number % (records // 4 + 1) == 7 else f"{number % 90_000 + 10_000}"
            await source.publish(Record(id=number, postcode=postcode), key=number)


def store(system: str, messages: list[Message[Record]]) -> None:
    """An upsert, so a message that comes twice does no harm."""
    if Path(f"{system}.down").exists():
        raise Unavailable(f"{system} does not answer")
    with closing(sqlite3.connect(f"{system}.sqlite")) as database, database:
        database.execute("create table if not exists records (id integer primary key, postcode text)")
        database.executemany("replace into records values (?, ?)", [(m.data.id, m.data.postcode) for m in messages])


@app.receiver("billing", channel="records", batch_size=1000, concurrency=1)
def billing(messages: list[Message[Record]]) -> None:
    store("billing", messages)


@app.receiver("reporting", channel="records", batch_size=1000, concurrency=1)
def reporting(messages: list[Message[Record]]) -> None:
    store("reporting", messages)


@app.receiver("crm", channel="records", batch_size=1000, concurrency=1)
def crm(messages: list[Message[Record]]) -> list[PermanentError | None]:
    strict = not Path("crm.lenient").exists()
    refusals = [PermanentError("no postcode") if strict and not each.data.postcode else None for each in messages]
    store("crm", [each for each, refusal in zip(messages, refusals, strict=True) if not refusal])
    return refusals
