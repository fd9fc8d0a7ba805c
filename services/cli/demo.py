"""`anabranch demo`."""

import asyncio

from rich.console import Console

from ...schemas.errors import AnabranchError
from ...schemas.status import Status
from ...sdk.client import Client
from ..local.deployment import deploy
from .drawing import draw

_WAIT_SECONDS = 120


def run_demo() -> None:
    console = Console(highlight=False, soft_wrap=True)
    console.print("Starting Kafka, PostgreSQL, the services and a worker…")
    with deploy(None, "anabranch.services.local.demo_app:app", quiet=True) as deployment:
        asyncio.run(
            _show(console, Client(deployment.variables["ANABRANCH_URL"], deployment.variables["ANABRANCH_TOKEN"]))
        )


async def _show(console: Console, client: Client) -> None:
    async def show_end(job_id: str, expected: Status) -> None:
        job = await client.wait(job_id, _WAIT_SECONDS)
        console.print(await draw(client, job), soft_wrap=False)
        if job.status != expected:
            raise AnabranchError(f"the demo's job should be {expected}, and is {job.status}")

    async with client:
        console.print("\nTwo sources publish to three receivers, and one receiver refuses one message:\n")
        job = await client.start("sync-people")
        await show_end(job.id, "error")
        retried = (await client.retry(job.id)).retried
        console.print(f"\nRetrying the main job runs {retried} subjob again, at that receiver alone:\n")
        await show_end(job.id, "done")
    console.print("\nTo run an app of your own: anabranch dev app.py")
