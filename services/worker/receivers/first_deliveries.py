"""Puts on record where a worker begins in each partition of its channel, for the case that Kafka loses its repeats."""

import asyncio
from collections.abc import Callable
from functools import partial

from ....store.database import Database
from ....store.kafka import readings
from ....store.kafka.readings import Reading
from ....streams.background.supervisor import retry_forever
from ....streams.consuming.group_consumer import Windows
from .delivery import Delivery

_PATIENCE_SECONDS = 2


class FirstDeliveries:
    """For one assignment of partitions. `end_of` tells where a partition ends."""

    def __init__(self, database: Database, receiver: str, topic: str, end_of: Callable[[tuple[str, int]], int]) -> None:
        self._database, self._receiver, self._topic, self._end_of = database, receiver, topic, end_of
        self._begun: set[tuple[str, int]] = set()
        self._writes: list[asyncio.Task[None]] = []

    async def note(self, deliveries: list[Delivery], windows: Windows) -> None:
        """Call it before the deliveries go to the executor."""
        new = list[tuple[Reading, int]]()
        for at, window in windows.items():
            if at[0] != self._topic or at in self._begun or not window.load():
                continue
            if delivery := next((each for each in deliveries if each.window is window), None):
                self._begun.add(at)
                first, settled = window.progress()
                reading = Reading(*at, delivery.run, first, self._end_of(at), settled, delivery.id.born)
                new.append((reading, window.start))
        if new:
            write = partial(readings.begin, self._database, self._receiver, new)
            self._writes.append(asyncio.create_task(retry_forever("noting where it began to read", write)))
            await asyncio.wait(self._writes[-1:], timeout=_PATIENCE_SECONDS)  # Receivers work on without PostgreSQL.

    def close(self) -> None:
        for write in self._writes:
            write.cancel()
