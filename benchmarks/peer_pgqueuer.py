"""PgQueuer: flat no-op jobs, two worker processes, batches of 100. Run as a script, this is one worker."""

import asyncio
import sys
import time

import asyncpg
import uvloop
from apps.workload import payload
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager
from pydantic_core import to_json

WORKERS, BATCH, ENQUEUE_BATCH = 2, 100, 1000


async def jobs_per_second(database: str, jobs: int) -> tuple[float, float]:
    """The rate with enqueueing timed, as ours is, and the rate of the drain alone."""
    connection = await asyncpg.connect(database)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    workers = [
        await asyncio.create_subprocess_exec(sys.executable, __file__, database, **pipes) for _ in range(WORKERS)
    ]
    try:
        for worker in workers:
            await worker.stdout.readline()
        began = time.perf_counter()
        for first in range(0, jobs, ENQUEUE_BATCH):
            payloads = [to_json(payload(number)) for number in range(first, min(first + ENQUEUE_BATCH, jobs))]
            await queries.enqueue(["nothing"] * len(payloads), payloads, [0] * len(payloads))
        enqueueing = time.perf_counter() - began
        await connection.execute("analyze pgqueuer")
        began = time.perf_counter()
        for worker in workers:
            worker.stdin.write(b"go\n")
        while await connection.fetchval("select max(id) from pgqueuer"):
            await asyncio.sleep(0.05)
        draining = time.perf_counter() - began
    finally:
        for worker in workers:
            worker.kill()
            await worker.wait()
    await queries.uninstall()
    await connection.close()
    return jobs / (enqueueing + draining), jobs / draining


async def work(database: str) -> None:
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(database))))

    @manager.entrypoint("nothing")
    async def nothing(job: Job) -> None:
        pass

    print("ready", flush=True)
    if sys.stdin.readline():
        await manager.run(batch_size=BATCH)


if __name__ == "__main__":
    uvloop.run(work(sys.argv[1]))
