"""Pipelines and PgQueuer in turn. Ours is task-steps per second, with registration timed and every result saved."""

import argparse
import asyncio
import itertools
import statistics
import time
from collections import defaultdict
from pathlib import Path

import peer_pgqueuer
import uvloop
from apps.pipeline_app import STEPS
from apps.workload import payload

from anabranch.sdk import Client
from anabranch.services.local.deployment import Deployment, deploy

numbers = itertools.count()


async def steps_per_second(client: Client, tasks: int, keys: int | None, pipeline: str = "plain") -> float:
    wanted, began = (await client.pipeline(pipeline)).counts["done"] + tasks, time.perf_counter()
    await client.register_tasks(
        pipeline,
        ({"id": n, "key": n % keys if keys else n, "params": payload(n)} for n in itertools.islice(numbers, tasks)),
    )
    while (await client.pipeline(pipeline)).counts["done"] < wanted:
        await asyncio.sleep(0.05)
    return tasks * len(STEPS) / (time.perf_counter() - began)


async def compare(deployment: Deployment, size: int, rounds: int) -> None:
    url, token, _, database = deployment.variables.values()
    rates = defaultdict(list)
    async with Client(url, token) as client:
        await client.register_tasks("blocked", ({"key": "stuck", "params": n or None} for n in range(100_001)))
        await steps_per_second(client, size // 10, None)
        for _ in range(rounds):
            rates["Unique keys"].append(await steps_per_second(client, size, None))
            rates["Beside a blocked 100,000"].append(await steps_per_second(client, size, None, "blocked"))
            rates["100 hot keys"].append(await steps_per_second(client, size, 100))
            rates["One key"].append(await steps_per_second(client, size // 5, 1))
            rates["100 keys, 10% failing"].append(await steps_per_second(client, size // 5, 100, "unlucky"))
            rates["PgQueuer"].append((await peer_pgqueuer.jobs_per_second(database, size))[0])
            print("; ".join(f"{name} {each[-1]:,.0f}/s" for name, each in rates.items()), flush=True)
        [blocked] = await client.blocked_keys("blocked")
        print(f"Key {blocked.key} is blocked with {blocked.waiting:,} behind it: {blocked.task.error}")
    print(f"{'':28}{'median per s':>14}{'/ PgQueuer':>12}   by round")
    for name, each in rates.items():
        ratios = [mine / theirs for mine, theirs in zip(each, rates["PgQueuer"], strict=True)]
        by_round = " ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"{name:28}{statistics.median(each):14,.0f}{statistics.median(ratios):12.2f}   {by_round}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=60_000, help="tasks per round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, app = parser.parse_args(), str(Path(__file__).with_name("apps") / "pipeline_app.py")
    with deploy(None, app, quiet=True) as deployment:
        deployment.wait_for(deployment.launch("second-worker", "worker", app, quiet=True))  # PgQueuer has two as well.
        uvloop.run(compare(deployment, arguments.size, arguments.rounds))


if __name__ == "__main__":
    main()
