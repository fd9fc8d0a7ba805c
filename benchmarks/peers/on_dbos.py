"""DBOS on the same PostgreSQL, in one process: a workflow per root and per source, and a step per subjob."""

import asyncio
import sys
from uuid import uuid4

from common import RECEIVERS, measure, payload
from dbos import DBOS

database = f"{sys.argv[1].rpartition('/')[0]}/dbos_{uuid4().hex}"
DBOS(config={"name": "peer", "system_database_url": database, "run_admin_server": False, "log_level": "ERROR"})


@DBOS.step()
async def nothing(data: object) -> None:
    pass


@DBOS.workflow()
async def source(messages: int) -> None:
    for number in range(messages):
        for _ in RECEIVERS:
            await nothing(payload(number))


@DBOS.workflow()
async def root(sources: int, messages: int) -> None:
    for handle in [await DBOS.start_workflow_async(source, messages) for _ in range(sources)]:
        await handle.get_result()


async def run(trees: int, sources: int, messages: int) -> None:
    await asyncio.gather(*(root(sources, messages) for _ in range(trees)))


async def main() -> None:
    DBOS.launch()
    await measure(run)
    DBOS.destroy()


asyncio.run(main())
