"""What the services cost: idle, for a subjob, for a small tree, and to remove what has been kept long enough."""

import argparse
import asyncio
import os
import time
from pathlib import Path

import asyncpg
import costs
import ours
import uvloop

from anabranch.sdk import Client
from anabranch.services.local.deployment import Deployment, deploy
from anabranch.store.jobs import blocks

_IDLE_SECONDS = 30
_ANY_TREE = "select exists (select from anabranch.main_jobs) or exists (select from anabranch.deleted_trees)"


async def one_tree(client: Client, database: str, subjobs: int) -> None:
    began, done = time.perf_counter(), await ours.one_tree(client, subjobs // 3)
    print(f"One tree of {done:,}: {done / (time.perf_counter() - began):,.0f}/s")
    await ours.settle(database)


async def small_trees(client: Client, database: str, trees: int) -> None:
    print(f"{trees:,} small trees: {await ours.small_trees(client, trees):,.0f}/s")
    await ours.settle(database)


async def retention(deployment: Deployment, connection: asyncpg.Connection) -> None:
    """A second dispatcher, which keeps nothing, removes every tree. The clock starts with its first subjob."""
    subjobs = await connection.fetchval(f"select count(*) from {blocks.subjobs('true')} as job")
    os.environ["ANABRANCH_RETENTION_DAYS"] = "0.000001"
    sweeper = deployment.launch("sweeper", "serve", "dispatcher", quiet=True)
    del os.environ["ANABRANCH_RETENTION_DAYS"]
    first = "select ctid::text from anabranch.subjob_blocks order by root, source, receiver, bucket limit 1"
    untouched = await connection.fetchval(first)
    while await connection.fetchval(first) == untouched:
        await asyncio.sleep(0.02)
    began = time.perf_counter()
    while await connection.fetchval(_ANY_TREE):
        await asyncio.sleep(0.05)
    print(f"Retention removes {subjobs:,} subjobs at {subjobs / (time.perf_counter() - began):,.0f}/s")
    deployment.processes.stop(sweeper)


async def measure(deployment: Deployment, size: int) -> None:
    url, token, _, database = deployment.variables.values()
    connection = await asyncpg.connect(database)
    async with Client(url, token) as client:
        await ours.one_tree(client, 10_000)
        await asyncio.sleep(15)
        await costs.report(deployment, "Idle, % of a core", asyncio.sleep(_IDLE_SECONDS), _IDLE_SECONDS / 100)
        for subjobs in size // 10, size:
            await connection.execute("vacuum full")
            stored = await ours.stored_bytes(database)
            await costs.report(deployment, "  CPU µs each", one_tree(client, database, subjobs), subjobs / 1e6)
            print(f"  and bytes each in PostgreSQL: {(await ours.stored_bytes(database) - stored) / subjobs:.0f}")
            await retention(deployment, connection)
        for trees in size // 1000, size // 100:
            await connection.execute("vacuum full")
            stored = await ours.stored_bytes(database)
            await costs.report(deployment, "  CPU µs each", small_trees(client, database, trees), trees / 1e6)
            print(f"  and bytes each in PostgreSQL: {(await ours.stored_bytes(database) - stored) / trees:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=3_000_000, help="subjobs in the largest tree")
    with deploy(None, str(Path(__file__).with_name("apps") / "fan_out_app.py"), quiet=True) as deployment:
        uvloop.run(measure(deployment, parser.parse_args().size))


if __name__ == "__main__":
    main()
