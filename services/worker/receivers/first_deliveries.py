"""Puts on record where a worker begins in each partition of its channel, for the case that Kafka loses its repeats."""

import asyncio
import contextlib
from collections.abc import Callable

from ....schemas.errors import UnreachableError
from ....store.database import Database
from ....store.kafka import readings
from ....store.kafka.readings import Reading
from ....streams.consuming.group_consumer import Windows
from .delivery import Delivery

_PATIENCE_SECONDS = 2


class FirstDeliveries:
    """For one assignment of partitions. `end_of` tells where a partition ends."""

    def __init__(self, database: Database, receiver: str, topic: str, end_of: Callable[[tuple[str, int]], int]) -> None:
        self._database, self._receiver, self._topic, self._end_of = database, receiver, topic, end_of
        self._begun: set[tuple[str, int]] = set()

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
            with contextlib.suppress(UnreachableError, TimeoutError):  # Receivers work on without PostgreSQL.
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await readings.begin(self._database, self._receiver, new)
