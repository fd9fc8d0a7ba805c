"""The app that `operating.py` fills a database with: the fan-out, a few failures and slow subjobs, and a backlog."""

import asyncio
import os
import time
from pathlib import Path

from fan_out_app import app

from anabranch.sdk import Message, PermanentError

LAST_CALL = Path(os.environ["BENCHMARK_FOLDER"], "last-call")


@app.receiver("picky", channel="rare")
async def picky(message: Message) -> None:
    if message.seq == 3:
        raise PermanentError("refused")
    if message.seq == 5:
        await asyncio.sleep(2)


@app.receiver("behind", channel="behind")
@app.receiver("far-behind", channel="far-behind")
async def laggard(message: Message) -> None:
    try:
        await asyncio.sleep(0.5)
    finally:
        with LAST_CALL.open("a") as file:
            print(time.time(), file=file)
