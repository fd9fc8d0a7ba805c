"""Times what operators do, on a database that real jobs have filled: lists, filters, aborts and bulk changes."""

import argparse
import asyncio
import os
import tempfile
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import asyncpg
import uvloop
from ours import milliseconds, settle

from anabranch.sdk import Client, JobInfo
from anabranch.services.local.deployment import Deployment, deploy
from anabranch.store.jobs import blocks


async def run(client: Client, trees: int, **params: Any) -> list[JobInfo]:
    ended = []
    for first in range(0, trees, 200):
        jobs = await asyncio.gather(*(client.start("fan-out", params) for _ in range(min(trees - first, 200))))
        ended += await asyncio.gather(*(client.wait(job.id) for job in jobs))
    return ended


async def time_lists(client: Client, token: str, database: str, subjobs: int) -> None:
    """The rare things are the oldest, so that no filter finds them by luck."""
    [rare] = await run(client, 1, sources=1, messages=10, channel="rare")
    early = datetime.now(UTC)
    [huge] = await run(client, 1, sources=10, messages=subjobs // 150)
    await run(client, subjobs // 300, sources=1, messages=1)
    middle = datetime.now(UTC)
    await run(client, subjobs * 4 // 5 // 3000, sources=10, messages=100)
    await settle(database)
    connection = await asyncpg.connect(database)
    stored = await connection.fetchval(f"select count(*) from {blocks.subjobs('true')} as job")
    print(f"{stored:,} subjobs stored")
    await connection.close()
    [source, *_] = (await client.job_page(parent_id=huge.id)).items
    filters: list[dict[str, Any]] = [
        *({}, {"launch": "manual"}, {"launch": "schedule"}, {"flow": "fan-out"}, {"flow": "none"}),
        *({"status": status} for status in ("done", "skipped", "error", "running")),
        *({"root_id": huge.id}, {"parent_id": source.id}, {"root_id": huge.id, "status": "error"}),
        *({"receiver": name} for name in ("first", "picky", "none")),
        *({"key": key} for key in ("0", str(subjobs // 16), "none")),
        *(
            {"root_id": huge.id, "key": "77"},
            {"receiver": "picky", "status": "done"},
            {"receiver": "first", "key": "5"},
        ),
        *({"department": "default"}, {"department": "none"}),
        *({"until": early}, {"since": middle}, {"since": datetime.now(UTC)}, {"since": early, "until": middle}),
        *({"min_duration": 1.9}, {"min_duration": 3600}, {"root_id": rare.id, "min_duration": 1}),
    ]
    worst = 0.0
    for wanted in filters:
        times = [
            await milliseconds(lambda wanted=wanted, kind=kind: client.job_page(**wanted, kind=kind))
            for kind in (None, "source", "receiver")
        ]
        worst = max(worst, *times)
        print(f"{str(wanted)[:90]:90}" + "".join(f"{each:8.1f}" for each in times))
    print(f"The slowest list took {worst:.1f} ms (columns: any kind, sources, subjobs)")
    async with aiohttp.ClientSession(
        client.url, headers={"Authorization": f"Bearer {token}"}, raise_for_status=True
    ) as http:

        async def load(page: str) -> None:
            await (await http.get(page)).read()

        print(f"The console's pages, with a tree of {sum(huge.counts.values()):,}:")
        for page in (
            "/",
            "/jobs",
            f"/jobs?open={huge.id}&root_id={huge.id}&kind=main",
            f"/jobs/{huge.id}",
            f"/jobs/{huge.id}?tab=monitoring",
            *("/map", "/receivers", "/channels", "/flows", "/robots", "/queues", "/triggers", "/audit"),
            *(f"/records?key={key}" for key in ("0", "77", subjobs // 160, "none")),
            f"/api/v1/records?channel={source.channel}&key=0",
            f"/api/v1/records?channel={source.channel}&key={subjobs // 160}&history=true",
        ):
            print(f"{page:90}{await milliseconds(lambda page=page: load(page)):8.1f}")


async def time_controls(client: Client, folder: Path, name: str, backlog: int) -> None:
    job = await client.start("fan-out", {"sources": 1, "messages": backlog, "channel": name})
    while name not in (job := await client.job(job.id, wait=0.2)).receivers or not job.receivers[name].expected:
        pass
    began = time.time()
    await client.abort(job.id)
    while (await client.job(job.id)).receivers[name].finished < backlog:
        await asyncio.sleep(0.1)
    stopped = max(map(float, (folder / "last-call").read_text().split())) - began
    recorded = time.time() - began
    print(
        f"Abort of {backlog:,}: the last handler ended after {stopped:.2f} s, all were recorded after {recorded:.1f} s"
    )
    await client.change_receiver(name, paused=True)
    print(f"Retry of them: {await milliseconds(lambda: client.retry(job.id), 1) / 1000:.1f} s")
    wanted = {"root_id": job.id, "kind": "receiver"}
    for action, more in ("abort", {}), ("resolve", {"comment": "timed"}), ("delete", {}):
        took = await milliseconds(partial(client.bulk, action, filter=wanted, count=backlog, **more), 1)
        print(f"{action.capitalize()} of them, by filter: {took / 1000:.1f} s")


async def measure(deployment: Deployment, folder: Path, subjobs: int) -> None:
    url, token, _, database = deployment.variables.values()
    async with Client(url, token) as client:
        await time_lists(client, token, database, subjobs)
        await time_controls(client, folder, "behind", subjobs // 500)
        await time_controls(client, folder, "far-behind", subjobs // 50)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=5_000_000, help="subjobs to store")
    size = parser.parse_args().size
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BENCHMARK_FOLDER"] = folder
        with deploy(None, str(Path(__file__).with_name("apps") / "operating_app.py")) as deployment:
            uvloop.run(measure(deployment, Path(folder), size))


if __name__ == "__main__":
    main()
