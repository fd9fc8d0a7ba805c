"""Many triggers: how soon they all have their jobs when they are due in one second, and what they cost when idle."""

import argparse
import asyncio
import time
from contextlib import suppress

import asyncpg
import psutil
import uvloop

from anabranch.sdk import Client
from anabranch.services.local.deployment import Deployment, deploy

PERIOD = 12
PARAMETERS = {"type": "object", "properties": {"customer": {"type": "string"}}, "required": ["customer"]}

# Saving them one by one would take longer than the measurements. Each copy has parameters and a queue of its own.
COPY = """
    insert into anabranch.triggers
        (name, type, department, flow, flow_version, flow_department, queue, next_at, due, spec)
    select name || n, type, department, flow, flow_version, flow_department, queue || n, next_at,
        coalesce(next_at, anabranch.clock() + n * 60000000::bigint / $1),
        convert_to(replace(convert_from(spec, 'utf8'), '"model"', '"model' || n || '"'), 'utf8')
    from anabranch.triggers, generate_series(2, $1::integer) as n
"""
COPY_QUEUES = """
    insert into anabranch.queues (name, department, max_attempts, lease_ms)
    select name || n, department, max_attempts, lease_ms from anabranch.queues, generate_series(2, $1::integer) as n
"""
STILL_DUE = "select exists (select from anabranch.triggers where type = 'time' and due <= $1)"


async def create(client: Client, database: asyncpg.Connection, count: int, **settings: object) -> None:
    await database.execute("truncate anabranch.triggers cascade")
    await client.put_trigger("model", flow="work", params={"customer": "model"}, **settings)
    await database.execute(COPY, count)


async def burst(database: asyncpg.Connection, count: int, moment: int) -> float:
    """Seconds from the moment until every trigger's job is committed."""
    await asyncio.sleep((moment - await database.fetchval("select anabranch.clock()")) / 1e6)
    while await database.fetchval(STILL_DUE, moment):
        await asyncio.sleep(0.02)
    seconds = (await database.fetchval("select anabranch.clock()") - moment) / 1e6
    jobs = await database.fetchval("select count(*) from anabranch.main_jobs where scheduled = $1", moment)
    if jobs != count:
        raise RuntimeError(f"{count} triggers started {jobs} jobs")
    return seconds


async def idle(deployment: Deployment, database: asyncpg.Connection, seconds: float) -> str:
    """PostgreSQL's share is that of all client connections, the rollup's among them."""
    service = [child.process.pid for child in deployment.processes.children if child.name == "triggers"]
    backends = [
        row[0] for row in await database.fetch("select pid from pg_stat_activity where backend_type = 'client backend'")
    ]

    def used(pids: list[int]) -> dict[int, float]:
        times = {}
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                times[pid] = sum(psutil.Process(pid).cpu_times()[:2])
        return times

    before, began = used(service + backends), time.monotonic()
    await asyncio.sleep(seconds)
    ours, theirs = (
        sum(after - before[pid] for pid, after in used(pids).items()) / (time.monotonic() - began)
        for pids in (service, backends)
    )
    return f"the service {ours:.2%} of a core, PostgreSQL {theirs:.2%}"


async def reaction(client: Client) -> float:
    began = time.monotonic()
    await client.add_resource("model", 1)
    while not [firing async for firing in client.firings("model")]:
        await asyncio.sleep(0.01)
    return time.monotonic() - began


async def measure(deployment: Deployment, count: int, rounds: int, idle_seconds: float) -> None:
    url, token, _, database_url = deployment.variables.values()
    database = await asyncpg.connect(database_url)
    async with Client(url, token) as client:
        await client.put_flow("work", parameters=PARAMETERS)
        start = await database.fetchval("select now() + interval '6 seconds'")
        await create(client, database, count, type="time", cron=f"*/{PERIOD} * * * * *", overlap="allow", start=start)
        first = await database.fetchval("select min(next_at) from anabranch.triggers")
        for number in range(rounds):
            seconds = await burst(database, count, first + number * PERIOD * 1_000_000)
            print(f"round {number + 1}: {count:,} triggers due in one second all had their jobs after {seconds:.2f} s")

        if idle_seconds:
            await create(client, database, count, type="time", cron="0 0 29 2 *")
            await asyncio.sleep(3)
            print(f"{count:,} idle time triggers: {await idle(deployment, database, idle_seconds)}")
            await client.put_queue("model")
            await database.execute(COPY_QUEUES, count)
            await create(client, database, count, type="queue", queue="model", max_jobs=1)
            print(f"{count:,} idle queue triggers: {await idle(deployment, database, idle_seconds)}")
            print(f"one of them had its job {await reaction(client):.2f} s after a resource was sent to its queue")
    await database.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triggers", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--idle", type=float, default=20, help="seconds to watch idle triggers of each kind")
    arguments = parser.parse_args()
    with deploy(None, None, without=["dispatcher"]) as deployment:
        uvloop.run(measure(deployment, arguments.triggers, arguments.rounds, arguments.idle))


if __name__ == "__main__":
    main()
