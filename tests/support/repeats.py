"""What the tests of repeated messages and of repeated retries share."""

import contextlib

from .system import System
from .targets import unique


@contextlib.asynccontextmanager
async def repeating_system(servers, folder):
    async with System.create(servers, folder, unique("repeats")) as system:
        await system.start("api", "rollup", "dispatcher", flows="source", erp="repeating_erp")
        yield system


async def statuses(system, job):
    subjobs = await system.jobs(root_id=job.id, kind="receiver")
    return [(each.status, each.error) for each in sorted(subjobs, key=lambda each: each.seq)]
