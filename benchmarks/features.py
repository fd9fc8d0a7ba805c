"""Times checkpoints, `match`, replays, state, turns, follow-ups and alerts, each at two sizes ten times apart."""

import argparse
import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import asyncpg
import uvloop
from aiohttp import web

from anabranch.sdk import Client
from anabranch.services.local.deployment import Deployment, deploy

MESSAGES_PER_JOB = 50
OPEN = """
    select exists (select from anabranch.main_jobs where status in ('new', 'running', 'retry') and flow = any($1)
        and root > $2) or exists (select from anabranch.follow_ups where pending)
"""
UNSENT = "select exists (select from anabranch.tree_endings) or exists (select from anabranch.alert_notices)"


class Bench:
    def __init__(self, client: Client, database: asyncpg.Connection) -> None:
        self.client, self.database = client, database

    async def until_none(self, query: str, *arguments: object) -> None:
        while await self.database.fetchval(query, *arguments):
            await asyncio.sleep(0.05)

    async def done(self, job_id: str) -> str:
        if (job := await self.client.wait(job_id)).status != "done":
            raise RuntimeError(f"job {job.id} is {job.status}: {job.error}")
        return job.id

    async def send(self, channel: str, count: int, page: int = 0) -> str:
        return await self.done((await self.client.start("send", {"channel": channel, "count": count, "page": page})).id)

    async def start(self, flow: str, count: int, key: str | None = None, **options: str) -> None:
        for first in range(0, count, 1000):
            numbers = range(first, min(first + 1000, count))
            await self.client.start_many([{"flow": flow, "params": {"key": key or str(n)}, **options} for n in numbers])

    async def jobs(self, flow: str, count: int, key: str | None = None) -> None:
        before = await self.database.fetchval("select max(root) from anabranch.main_jobs")
        await self.start(flow, count, key)
        await self.until_none(OPEN, [flow, "follower"], before)

    async def alerted(self, count: int) -> None:
        await self.jobs("failing", count)
        await self.until_none(UNSENT)

    async def measure(self, jobs: int, line: int) -> AsyncIterator[tuple[str, int, float]]:
        """Yields each case, how many things it did, and its seconds."""

        async def timed(name: str, count: int, work: Callable[[], Awaitable[object]]) -> tuple[str, int, float]:
            began = time.perf_counter()
            await work()
            return name, count, time.perf_counter() - began

        async def replay() -> None:
            await self.done((await self.client.replay("everything", job_id=past)).id)

        messages, few = jobs * MESSAGES_PER_JOB, max(jobs // 10, 1)
        yield await timed("messages, no feature", messages, lambda: self.send("plain", messages))
        yield await timed("messages, a checkpoint every 100", messages, lambda: self.send("plain", messages, 100))
        yield await timed("messages, a checkpoint every 1,000", messages, lambda: self.send("plain", messages, 1000))
        yield await timed("messages, a tenth match", messages, lambda: self.send("matched", messages))
        past = await self.send("plain", messages)
        yield await timed("messages, replayed", messages, replay)
        yield await timed("jobs, no feature", jobs, lambda: self.jobs("plain", jobs))
        yield await timed("jobs, each saving a state", jobs, lambda: self.jobs("stateful", jobs))
        yield await timed("jobs, each with a follow-up", jobs, lambda: self.jobs("followed", jobs))
        yield await timed("jobs in turns, all of one key", few, lambda: self.jobs("in-turns", few, "one"))
        yield await timed("jobs in turns, a key each", jobs, lambda: self.jobs("in-turns", jobs))
        await self.start("in-turns", line, "blocked", robot="nobody")
        yield await timed("the same, beside a blocked line", jobs, lambda: self.jobs("in-turns", jobs))
        yield await timed("failed jobs, until the chat has all", jobs, lambda: self.alerted(jobs))


async def run(deployment: Deployment, jobs: int, line: int) -> None:
    url, token, _, database_url = deployment.variables.values()
    posts: list[bytes] = []

    async def chat(request: web.BaseRequest) -> web.Response:
        posts.append(await request.read())
        return web.Response()

    await (runner := web.ServerRunner(web.Server(chat))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    (secrets := deployment.folder / "secrets").mkdir(exist_ok=True)
    (secrets / "chat").write_text(f"json://127.0.0.1:{runner.addresses[0][1]}/")
    database = await asyncpg.connect(database_url)
    async with Client(url, token) as client:
        bench = Bench(client, database)
        await client.put_trigger("follow", type="job", after="followed", flow="follower", params={"key": ""})
        await client.put_alert("chat", on=["job_failed"], flow="failing", secret="chat")
        for channel in "plain", "matched":  # The receivers join their groups, and the broker's JVM warms up.
            await bench.send(channel, jobs * 5)
        for size, waiting in (jobs // 10, line // 10), (jobs, line):
            print(f"\n{'':40}{'count':>10}{'seconds':>10}{'a second':>10}")
            async for name, count, seconds in bench.measure(size, waiting - (line // 10 if size == jobs else 0)):
                print(f"{name:40}{count:>10,}{seconds:>10.2f}{count / seconds:>10,.0f}", flush=True)
            print(f"The blocked line had {waiting:,} jobs, and the chat got {len(posts)} messages.")
            posts.clear()
    await database.close()
    await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--jobs", type=int, default=2000, help=f"The larger size. Messages are {MESSAGES_PER_JOB} times so many."
    )
    parser.add_argument("--line", type=int, default=100_000, help="How many jobs then wait behind one key.")
    options = parser.parse_args()
    with deploy(None, str(Path(__file__).with_name("apps") / "features_app.py"), quiet=True) as deployment:
        uvloop.run(run(deployment, options.jobs, options.line))


if __name__ == "__main__":
    main()
