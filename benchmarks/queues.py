"""Resource queues through the client: the drain beside PgQueuer's, a waiter's wake-up, and takes from a large queue."""

import argparse
import asyncio
import contextlib
import statistics
import sys
import time
from typing import Any

import asyncpg
import costs
import peer_pgqueuer
import uvloop
from apps.workload import payload
from peer_pgqueuer import BATCH, ENQUEUE_BATCH, WORKERS

from anabranch.sdk import Client, TimeoutExceededError
from anabranch.services.local.deployment import Deployment, deploy

WAITERS = 1000
SAMPLES = 40

# One in 5,000 is tagged `rare` and has a low priority, so that no search meets it at the head of the queue.
FILL = """
    with given as materialized (
        select (select id from anabranch.queues where name = 'large') as queue,
            nextval('anabranch.resource_ids') as id, n
        from generate_series(1, $2::integer) as n
    ), contents as (
        insert into anabranch.resource_values (queue, id, value)
        select queue, id, convert_to(n::text, 'UTF8') from given
    )
    insert into anabranch.resources (queue, id, status, priority, tags, created, updated, value_bytes)
    select queue, id, $1::anabranch.resource_status, case when n % 5000 = 0 then 5 else 10 + n % 1000 end,
        array[case when n % 5000 = 0 then 'rare' else 'common-' || n % 10 end],
        anabranch.clock() - $2 + n, anabranch.clock() - $2 + n, length(n::text)
    from given
"""
TABLES = "anabranch.resources, anabranch.resource_values"
SEARCHES: dict[str, dict[str, Any]] = {
    "no condition": {},
    "a common tag": {"tags": ["common-3"]},
    "a rare tag": {"tags": ["rare"]},
    "a narrow priority": {"min_priority": 500, "max_priority": 500},
    "a rare priority, oldest first": {"min_priority": 5, "max_priority": 5, "sort": "created_at"},
    "a narrow priority, oldest first": {"min_priority": 900, "max_priority": 900, "sort": "created_at"},
    "newest first": {"sort": "-created_at"},
}


async def work(queue: str, takers: int) -> None:
    async def drain() -> None:
        with contextlib.suppress(TimeoutExceededError):
            async with client.take(queue, count=BATCH) as take:
                while list(take.items):
                    await take.finish_and_take()

    async with Client() as client:
        await client.queues()
        print("ready", flush=True)
        if sys.stdin.readline():
            began = time.process_time()
            await asyncio.gather(*(drain() for _ in range(takers)))
            print(time.process_time() - began, flush=True)


async def drained_per_second(client: Client, deployment: Deployment, size: int, takers: int) -> float:
    url, token, _, database = deployment.variables.values()
    queue = (await client.put_queue("drain")).name
    for first in range(0, size, ENQUEUE_BATCH):
        await client.add_resources(queue, ({"value": payload(n)} for n in range(first, size)[:ENQUEUE_BATCH]))
    await execute(database, f"analyze {TABLES}")
    command = sys.executable, __file__, "--work", queue, "--takers", str(takers)
    environment = {"ANABRANCH_URL": url, "ANABRANCH_TOKEN": token}
    workers = [
        await asyncio.create_subprocess_exec(*command, env=environment, stdin=-1, stdout=-1) for _ in range(WORKERS)
    ]
    for worker in workers:
        await worker.stdout.readline()

    async def drain() -> float:
        began = time.perf_counter()
        for worker in workers:
            worker.stdin.write(b"go\n")
        spent = [float(await worker.stdout.readline()) for worker in workers]
        print(f"CPU µs for each resource: takers {sum(spent) * 1e6 / size:.1f}")
        return time.perf_counter() - began

    seconds = await costs.report(deployment, "  and", drain(), size / 1e6)
    for worker in workers:
        await worker.wait()
    if (counts := (await client.queue(queue)).counts)["processed"] != size:
        raise RuntimeError(f"the drain ended wrong: {counts}")
    await client.delete_queue(queue)
    await execute(database, f"vacuum {TABLES}")  # PgQueuer starts each round with new tables.
    return size / seconds


async def wake_ups(client: Client) -> list[float]:
    """From the start of an add until the one waiter that it matches has the resource."""
    await client.put_queue("waiting")
    waiters = [
        asyncio.create_task(client.take_resources("waiting", tags=[str(n)], timeout_ms=-1)) for n in range(WAITERS)
    ]
    await asyncio.sleep(8)
    times = []
    for n in range(SAMPLES):
        await asyncio.sleep(0.05)
        began = time.perf_counter()
        await asyncio.gather(client.add_resource("waiting", n, tags=[str(n)]), waiters[n])
        times.append(time.perf_counter() - began)
    for waiter in waiters:
        waiter.cancel()
    await asyncio.wait(waiters)
    return times


async def searches(client: Client, database: str, waiting: int) -> None:
    await client.put_queue("large")
    await asyncio.gather(execute(database, FILL, "processed", 5 * waiting), execute(database, FILL, "new", waiting))
    await execute(database, f"vacuum analyze {TABLES}")
    await execute(database, "checkpoint")
    print(f"\nA take of one, with {waiting:,} waiting and {5 * waiting:,} finished:")
    for name, conditions in SEARCHES.items():
        times = []
        for _ in range(SAMPLES):
            began = time.perf_counter()
            taken = await client.take_resources("large", **conditions)
            times.append(time.perf_counter() - began)
            await client.give_back_resources("large", taken.lease)
        print(f"  {name:34}{spread(times)}")


async def execute(database: str, statement: str, *arguments: object) -> None:
    connection = await asyncpg.connect(database)
    await connection.execute(statement, *arguments)
    await connection.close()


def spread(seconds: list[float]) -> str:
    median, slow = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    return f"{median * 1000:.1f} ms at the median, {slow * 1000:.1f} ms at the 95th percentile"


async def measure(deployment: Deployment, options: argparse.Namespace) -> None:
    url, token, _, database = deployment.variables.values()
    async with Client(url, token) as client:
        # PostgreSQL starts cold, for both.
        await drained_per_second(client, deployment, options.size // 2, options.takers)
        await peer_pgqueuer.jobs_per_second(database, options.size // 5)
        print(f"{WORKERS} worker processes on each side; ours run {options.takers} takers each.")
        ratios = []
        for number in range(1, options.rounds + 1):
            ours = await drained_per_second(client, deployment, options.size, options.takers)
            _, theirs = await peer_pgqueuer.jobs_per_second(database, options.size)
            ratios.append(ours / theirs)
            print(f"round {number}: Anabranch {ours:,.0f}/s; PgQueuer {theirs:,.0f}/s; ratio {ratios[-1]:.2f}")
        print(f"Take {BATCH} and finish, against PgQueuer's drain: {statistics.median(ratios):.2f} at the median")
        print(f"\nA wake-up among {WAITERS:,} waiters: {spread(await wake_ups(client))}")
        await searches(client, database, options.waiting)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200_000, help="resources drained per round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--takers", type=int, default=25, help="in each worker process")
    parser.add_argument("--waiting", type=int, default=1_000_000, help="in the large queue; 10,000 or more")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return uvloop.run(work(options.work, options.takers))
    with deploy(None, None, without=["rollup"]) as deployment:
        return uvloop.run(measure(deployment, options))


if __name__ == "__main__":
    main()
