"""What a pipeline's runner needs of a worker, with no broker."""

import asyncio
from types import SimpleNamespace

from anabranch.services.worker.clock import Clock

LEASE = 3600


class Publisher:
    """Kafka takes messages, and acknowledges them once `acknowledged` is done."""

    cluster, clock = SimpleNamespace(settings=SimpleNamespace(lease_seconds=LEASE)), Clock()

    def __init__(self, database):
        self.database, self.sent, self.loop = database, [], asyncio.get_running_loop()
        self.acknowledged = self.loop.create_future()

    def now(self):
        return 0

    def topic(self, channel):
        return channel

    async def receivers(self, channel):
        return ["bus"]

    async def writer(self, channel):
        return None

    async def send(self, records):
        self.sent += records
        return await self.acknowledged

    def report(self, root, event):
        return asyncio.create_task(asyncio.sleep(0))
