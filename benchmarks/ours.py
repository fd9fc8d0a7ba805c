"""Anabranch, through its client, with every service in a process of its own."""

import asyncio
import statistics
import time

import asyncpg
from workload import MESSAGES, RECEIVERS, SOURCES, SUBJOBS_PER_TREE

from anabranch.sdk import Client


async def _run_trees(client: Client, trees: int, sources: int, messages: int) -> float:
    """Seconds from the first submit until the last root is final."""
    began = time.perf_counter()
    jobs = await asyncio.gather(
        *(client.start("fan-out", {"sources": sources, "messages": messages}) for _ in range(trees))
    )
    ended = [await client.wait(job.id, 600) for job in jobs]
    seconds = time.perf_counter() - began
    for job in ended:
        if (job.status, job.counts["done"]) != ("done", sources * (1 + messages * len(RECEIVERS))):
            raise RuntimeError(f"a tree ended wrong: {job}")
    return seconds


async def wide_fan_out(client: Client, database: str, subjobs: int) -> float:
    """Subjobs per second. The clock also runs until the last status change is on the status topic."""
    trees = -(-subjobs // SUBJOBS_PER_TREE)
    connection = await asyncpg.connect(database)
    seconds = await _run_trees(client, trees, SOURCES, MESSAGES)
    final = time.perf_counter()
    while await connection.fetchval("select exists (select from anabranch.outbox)"):
        await asyncio.sleep(0.005)
    seconds += time.perf_counter() - final
    await connection.close()
    return trees * SUBJOBS_PER_TREE / seconds


async def idle_latency(client: Client, samples: int = 100) -> float:
    """The median milliseconds for a tree of one message."""
    times = []
    for _ in range(samples):
        await asyncio.sleep(0.05)
        times.append(await _run_trees(client, 1, 1, 1))
    return statistics.median(times) * 1000
