"""Finds a message that kills its worker, so that it fails and the others go on.

Nothing is written per message until a partition's owner begins where one began that did not leave in good order. Then
each message of the first window is watched: a death is counted against it before its handler is called, and taken back
after.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ....schemas.errors import PermanentError, UnreachableError
from ....store.database import Database
from ....store.kafka import poison_messages
from ....store.kafka.poison_messages import RecordPosition
from ....streams.background.batcher import Batcher
from ....streams.background.supervisor import retry_forever
from ....streams.consuming.group_consumer import Windows
from ....streams.consuming.offset_window import WINDOW_RECORDS
from ..execution.thread_pool import Abandoned
from .delivery import Delivery

DEATHS = 3
_PATIENCE_SECONDS = 2
_LEAVE_SECONDS = 0.5
"""The group waits for this, and without it the next owner is only slower."""

# Of the whole process: two suspects that ran together would both be blamed.
_one_suspect = asyncio.Lock()


class Watch:
    """For one assignment of partitions."""

    def __init__(self, database: Database, receiver: str) -> None:
        self._database, self._receiver = database, receiver
        self._begun: set[tuple[str, int]] = set()
        self._firsts: list[RecordPosition] = []
        self._stuck: dict[tuple[str, int], tuple[int, dict[int, int]]] = {}
        """By partition: how many more messages to watch, and the deaths by offset."""
        self._record = Batcher[tuple[RecordPosition, int], None](self._write)
        self.watched: dict[RecordPosition, int] = {}
        """The messages to call through `call`, with the deaths counted against each."""

    async def admit(self, deliveries: list[Delivery], windows: Windows) -> None:
        for at, window in windows.items():
            if at not in self._begun and window.bytes:
                self._begun.add(at)
                first = window.checkpoint()[0]
                with contextlib.suppress(UnreachableError, TimeoutError):  # Receivers work on without PostgreSQL.
                    async with asyncio.timeout(_PATIENCE_SECONDS):
                        known = await poison_messages.begin_reading(self._database, self._receiver, (*at, first))
                    self._firsts.append((*at, first))
                    if known is not None:
                        self._stuck[at] = WINDOW_RECORDS, known
        for delivery in deliveries if self._stuck else ():
            spot = _spot(delivery)
            left, known = self._stuck.get(spot[:2], (0, dict[int, int]()))
            if left:
                self._stuck[spot[:2]] = left - 1, known
                self.watched[spot] = known.get(delivery.offset, 0)
                delivery.alone = delivery.offset in known
            else:
                self._stuck.pop(spot[:2], None)

    async def leave(self) -> None:
        """Says that the partitions are being handed over in good order."""
        firsts, self._firsts = self._firsts, []
        if firsts:
            with contextlib.suppress(UnreachableError, TimeoutError):
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await poison_messages.leave(self._database, self._receiver, firsts)

    async def call(self, handle: Callable[[list[Delivery]], Awaitable[Any]], deliveries: list[Delivery]) -> Any:
        counts = {spot: self.watched[spot] for spot in map(_spot, deliveries) if spot in self.watched}
        if not counts:
            return await handle(deliveries)
        if (most := max(counts.values())) >= DEATHS:
            raise PermanentError(f"its worker died {most} times while handling it")
        async with _one_suspect if most else contextlib.nullcontext():
            has_left_a_thread = False
            try:
                await asyncio.gather(*(self._record((spot, count + 1)) for spot, count in counts.items()))
                return await handle(deliveries)
            except Abandoned:
                has_left_a_thread = True
                raise
            finally:
                self.watched |= dict.fromkeys(counts, 0)
                clearing = asyncio.gather(*(self._record((spot, 0)) for spot in counts))
                if not has_left_a_thread:  # The executor must hear of that even while PostgreSQL is away.
                    await clearing

    async def _write(self, counts: list[tuple[RecordPosition, int]]) -> list[None]:
        await retry_forever(
            "watching messages", partial(poison_messages.record, self._database, self._receiver, counts)
        )
        return [None] * len(counts)


def _spot(delivery: Delivery) -> RecordPosition:
    return *delivery.window.at, delivery.offset
