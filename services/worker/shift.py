"""What a worker and the dispatcher both do from start to drain: run main jobs and receivers."""

import asyncio

from ...streams.supervision import background, every
from ..platform import Platform
from .heartbeat import heartbeats
from .jobs import JobRunner
from .publisher import KafkaPublisher
from .receivers import FOLLOW_SECONDS, Receivers


async def work(platform: Platform, publisher: KafkaPublisher, jobs: JobRunner, receivers: Receivers) -> None:
    """Runs until the platform says stop, and then drains."""
    loops = {"claiming": jobs.claim, "listening_for_jobs": jobs.hints.listen} if jobs.robot.flows != [] else {}
    with heartbeats(platform.settings, jobs, publisher.clock):
        await receivers.start()
        async with background(following_receivers=every(FOLLOW_SECONDS, receivers.follow), **loops):
            platform.ready()
            await platform.stopping.wait()
            await asyncio.gather(jobs.drain(platform.settings.drain_seconds), receivers.drain())
    publisher.close()
