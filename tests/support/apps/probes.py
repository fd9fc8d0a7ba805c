"""How the test apps' handlers tell a test what they did, and wait for its word."""

import asyncio
import json
import os
from pathlib import Path

FOLDER = Path(os.environ["TEST_FOLDER"])
LEDGER = os.open(FOLDER / "ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def write(**entry):
    os.write(LEDGER, b"\n%b;" % json.dumps(entry | {"pid": os.getpid()}).encode())


def note(receiver, message, **more):
    entry = {"root": message.root_id, "id": message.job_id, "receiver": receiver, "seq": message.seq}
    write(**entry, key=message.key, attempt=message.attempt, **more)


def is_open(gate):
    return (FOLDER / f"gate-{gate}").exists()


async def wait_at(gate):
    while not is_open(gate):
        await asyncio.sleep(0.02)
