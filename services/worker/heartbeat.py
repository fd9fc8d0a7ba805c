"""Renews a robot's leases from a thread of its own, so that a handler that blocks the loop does not cost them."""

import asyncio
import threading
from collections.abc import Generator
from contextlib import contextmanager

from ...schemas.settings import Settings
from ...store import leases
from ...store.database import connect
from ...streams.supervision import background, every
from .clock import Clock
from .flows import FlowRunner


@contextmanager
def heartbeats(settings: Settings, robot: leases.Robot, flows: FlowRunner, clock: Clock) -> Generator[None]:
    main, own, stop = asyncio.get_running_loop(), asyncio.new_event_loop(), asyncio.Event()

    async def run() -> None:
        async with connect(settings.database, 1) as database:

            async def beat() -> None:
                if lost := await leases.heartbeat(database, robot, flows.held, settings.lease_seconds):
                    main.call_soon_threadsafe(flows.stop, lost, "its lease was lost")
                await clock.set(database)

            async with background(heartbeat=every(min(settings.lease_seconds / 4, 1), beat)):
                await stop.wait()

    thread = threading.Thread(target=own.run_until_complete, args=[run()], name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        own.call_soon_threadsafe(stop.set)
        thread.join()
        own.close()
