"""Temporal's development server, in memory: a workflow per root and per source, and an activity per subjob."""

import asyncio
import sys
from datetime import timedelta
from uuid import uuid4

from common import RECEIVERS, measure, payload
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
async def nothing(data: dict) -> None:
    pass


@workflow.defn
class Source:
    @workflow.run
    async def run(self, messages: int) -> None:
        timeout, data = timedelta(minutes=10), [payload(number) for number in range(messages) for _ in RECEIVERS]
        await asyncio.gather(
            *(workflow.execute_activity(nothing, each, start_to_close_timeout=timeout) for each in data)
        )


@workflow.defn
class Root:
    @workflow.run
    async def run(self, sources: int, messages: int) -> None:
        await asyncio.gather(*(workflow.execute_child_workflow(Source.run, messages) for _ in range(sources)))


async def main() -> None:
    client = await Client.connect(sys.argv[1])

    async def run(trees: int, *shape: int) -> None:
        await asyncio.gather(
            *(client.execute_workflow(Root.run, args=shape, id=uuid4().hex, task_queue="peer") for _ in range(trees))
        )

    options = {"workflow_runner": UnsandboxedWorkflowRunner(), "max_concurrent_activities": 500}
    async with Worker(client, task_queue="peer", workflows=[Root, Source], activities=[nothing], **options):
        await measure(run)


asyncio.run(main())
