"""Gives a message that its channel delivers again the payload that an operator has put in its place meanwhile."""

import asyncio

from ....schemas.errors import UnreachableError
from ....schemas.jobs.ids import JobId
from ....schemas.kafka.records import position
from ....store.database import Database
from ....store.jobs.stored_messages import read_mended_from
from ....streams.consuming.group_consumer import Windows
from .delivery import Delivery

_PATIENCE_SECONDS = 2


class MendedPayloads:
    """The repeat may run after the mended retry, and must not undo it."""

    def __init__(self, database: Database, receiver: str, topic: str) -> None:
        self._database, self._receiver, self._topic = database, receiver, topic
        self.known: dict[JobId, bytes] = {}
        """It need not hold those of messages that are committed."""

    async def refresh(self, windows: Windows, retries: list[Delivery]) -> None:
        """Call it as an assignment begins, and whenever retries come."""
        firsts = [position(at[1], each.checkpoint()[0]) for at, each in windows.items() if at[0] == self._topic]
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                self.known = await read_mended_from(self._database, self._receiver, firsts)
        except (UnreachableError, TimeoutError):  # Receivers work on without PostgreSQL. A retry has its payload.
            self.known |= {each.id: each.value for each in retries if each.value is not None}

    def apply(self, deliveries: list[Delivery]) -> None:
        for each in deliveries:
            if not each.urgency:
                each.value = self.known.get(each.id, each.value)
