"""Anabranch, through its client, with every service in a process of its own."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import asyncpg
from apps.workload import MESSAGES, RECEIVERS, SOURCES, SUBJOBS_PER_TREE

from anabranch.sdk import Client
from anabranch.store.jobs.search_index import UNINDEXED

_SHARES = {"skipping": {"skipped": 0.5}, "failing": {"error": 0.01}}
"""By channel: how many of its subjobs do not end `done`."""


async def _run_trees(client: Client, trees: int, sources: int, messages: int, channel: str = "wide") -> float:
    """Seconds from the first submit until the last root is final."""
    request, ids = {"flow": "fan-out", "params": {"sources": sources, "messages": messages, "channel": channel}}, []
    since, began = datetime.now(UTC), time.perf_counter()
    for first in range(0, trees, 100):  # BullMQ is given a hundred at a time too.
        ids += await client.start_many([request] * min(100, trees - first))
    ended = [await client.wait(ids[-1], 600)]
    # Trees move from `new` to `running`, so in this order none is missed.
    for status in ("new", "running") if trees > 1 else ():
        while waiting := (await client.job_page(kind="main", flow="fan-out", status=status, limit=1)).items:
            await client.wait(waiting[0].id, 600)
    seconds = time.perf_counter() - began
    if trees > 1:
        ended = [job async for job in client.jobs(kind="main", flow="fan-out", since=since)]
    if len(ended) != trees:
        raise RuntimeError(f"{len(ended)} trees ended, and not {trees}")
    expected = {status: round(share * sources * messages) for status, share in _SHARES.get(channel, {}).items()}
    expected["done"] = sources * messages - sum(expected.values())
    for job in ended:
        counts = [each.counts for each in job.receivers.values()]
        if (job.status, counts) != ("error" if "error" in expected else "done", [expected] * len(RECEIVERS)):
            raise RuntimeError(f"a tree ended wrong: {job}")
    return seconds


async def wide_fan_out(client: Client, database: str, subjobs: int, channel: str = "wide") -> float:
    """Subjobs per second. The clock also runs until the last status change is on the status topic."""
    trees = -(-subjobs // SUBJOBS_PER_TREE)
    connection = await asyncpg.connect(database)
    seconds = await _run_trees(client, trees, SOURCES, MESSAGES, channel)
    final = time.perf_counter()
    while await connection.fetchval("select exists (select from anabranch.outbox)"):
        await asyncio.sleep(0.005)
    seconds += time.perf_counter() - final
    await connection.close()
    return trees * SUBJOBS_PER_TREE / seconds


async def small_trees(client: Client, trees: int) -> float:
    """Trees of one message, per second."""
    return trees / await _run_trees(client, trees, 1, 1)


async def waiting_handlers(client: Client, messages: int) -> float:
    began = time.perf_counter()
    job = await client.start("fan-out", {"sources": 1, "messages": messages, "channel": "waits", "keys": 1000})
    return ((await client.wait(job.id)).counts["done"] - 1) / (time.perf_counter() - began)


async def settle(database: str) -> None:
    """Waits for what follows a run, the status records and the search index, so that the next is not charged for it."""
    connection = await asyncpg.connect(database)
    pending = f"select from anabranch.sources where longest = {UNINDEXED} and status <> 'running'"
    while await connection.fetchval(f"select exists (select from anabranch.outbox) or exists ({pending})"):
        await asyncio.sleep(0.1)
    await connection.close()


async def stored_bytes(database: str) -> int:
    """Of all that trees keep, with the indexes."""
    tables = (
        "main_jobs",
        "sources",
        "receiver_jobs",
        "subjob_blocks",
        "search_terms",
        "key_sets",
        "log_lines",
        "log_blocks",
        "messages",
    )
    query = "select sum(pg_total_relation_size('anabranch.' || name))::bigint from unnest($1::text[]) as name"
    await settle(database)
    connection = await asyncpg.connect(database)
    size = await connection.fetchval(query, tables)
    await connection.close()
    return size


async def idle_latency(client: Client, samples: int = 40) -> float:
    """The median milliseconds for a tree of one message."""
    times = []
    for _ in range(samples):
        await asyncio.sleep(0.05)
        times.append(await _run_trees(client, 1, 1, 1))
    return statistics.median(times) * 1000


async def one_tree(client: Client, messages: int, **params: object) -> int:
    job = await client.wait((await client.start("fan-out", {"sources": 1, "messages": messages, **params})).id)
    if job.status != "done":
        raise RuntimeError(f"a tree ended wrong: {job}")
    return job.counts["done"] - 1


async def milliseconds(call: Callable[[], Awaitable[object]], times: int = 5) -> float:
    samples = []
    for _ in range(times):
        began = time.perf_counter()
        await call()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples) * 1000
