"""Puts on record where a worker begins in each partition of its channel, for the case that Kafka loses its repeats."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from ....schemas.kafka.events import ReadingBegan
from ....schemas.values.encoding import format_error
from ....store.kafka import readings
from ....streams.consuming.group_consumer import Windows
from ..execution.throttle import Throttle
from ..publisher import KafkaPublisher
from .delivery import Delivery

log = logging.getLogger("anabranch")

_PATIENCE_SECONDS = 2


class ReadingReports:
    """For one assignment of partitions. `end_of` tells where a partition ends."""

    def __init__(
        self, publisher: KafkaPublisher, throttle: Throttle, topic: str, end_of: Callable[[tuple[str, int]], int]
    ) -> None:
        self._publisher, self._throttle, self._topic, self._end_of = publisher, throttle, topic, end_of
        self._begun: set[tuple[str, int]] = set()

    def admit(self, deliveries: list[Delivery], windows: Windows) -> None:
        """Call it before the deliveries go to the executor."""
        for at, window in windows.items():
            is_new = at[0] == self._topic and at not in self._begun and window.load()
            if is_new and (first := next((each for each in deliveries if each.window is window), None)):
                self._begun.add(at)
                offset, settled = window.checkpoint()
                reading = ReadingBegan(
                    root=first.origin.root,
                    run=first.run,
                    at=self._publisher.now(),
                    receiver=first.route.receiver,
                    topic=self._topic,
                    partition=at[1],
                    first=offset,
                    until=max(self._end_of(at), window.next),
                    settled=settled,
                )
                self._throttle.require(partial(self._report, first.route.root, reading))

    async def _report(self, root: int, reading: ReadingBegan) -> None:
        """Twice, since PostgreSQL may be away, and Kafka may lose the event together with the messages."""
        sent = self._publisher.report(root, reading.model_dump())
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await readings.store(self._publisher.database, reading)
        except Exception as error:
            log.warning("only Kafka was told where %s begins to read: %s", reading.receiver, format_error(error))
        await sent
