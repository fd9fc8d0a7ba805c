"""`anabranch worker`."""

import asyncio
import logging
from collections.abc import Sequence

from ...sdk.app import App
from ...store import flows, receivers
from ...store.leases import Robot
from ...streams.supervision import background
from ..platform import Platform
from .clock import Clock
from .flows import FlowRunner
from .heartbeat import heartbeats
from .publisher import KafkaPublisher
from .receiving import ReceiverRunner

log = logging.getLogger("anabranch")

_RETIREMENT_POLL_SECONDS = 1


async def run_worker(platform: Platform, app: App, name: str, groups: Sequence[str], slots: int) -> None:
    """Runs until the platform says stop, and then drains."""
    database, settings, clock = platform.database, platform.settings, Clock()
    await clock.set(database)
    publisher = KafkaPublisher(platform.cluster, database, clock)
    # Receivers first: once a flow is known it can be started, and must find them.
    registrations = [await platform.register_receiver(each.name, each.spec) for each in app.receivers.values()]
    for flow in app.flows.values():
        await flows.register(database, flow.name, flow.spec)

    robot = Robot(name, list(groups), list(app.flows))
    runner = FlowRunner(app.flows, robot, slots, publisher)
    loops = {"claiming": runner.claim, "listening_for_jobs": runner.hints.listen} if app.flows else {}
    with heartbeats(settings, robot, runner, clock):
        receiving = [asyncio.create_task(_receive(platform, app, each, publisher)) for each in registrations]
        async with background(**loops):
            log.info("robot %s runs flows %s and receivers %s", name, list(app.flows), list(app.receivers))
            platform.ready()
            await platform.stopping.wait()
            await asyncio.gather(runner.drain(settings.drain_seconds), *receiving)
    publisher.close()


async def _receive(
    platform: Platform, app: App, registration: receivers.Registration, publisher: KafkaPublisher
) -> None:
    """Runs a receiver until it is retired or the worker stops."""
    runner, over = ReceiverRunner(app.receivers[registration.name], registration, publisher), asyncio.Event()

    async def watch() -> None:
        while await receivers.is_current(platform.database, registration):
            await asyncio.sleep(_RETIREMENT_POLL_SECONDS)
        log.warning("receiver %s was retired, and this worker no longer runs it", registration.name)
        over.set()

    async with background(**{f"receiver {registration.name}": runner.run, "watching_for_retirement": watch}):
        waits = [asyncio.create_task(event.wait()) for event in (over, platform.stopping)]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()
