"""Gives a message that comes from its channel the payload that an operator has put in its place meanwhile."""

import asyncio
import logging

from ....schemas.errors import UnreachableError
from ....schemas.jobs.ids import JobId
from ....schemas.kafka.records import position
from ....schemas.values.encoding import format_error
from ....store.database import Database
from ....store.kafka.stored_messages import Mends, identity, read_mends_from
from ....streams.consuming.group_consumer import Windows
from .delivery import Delivery

log = logging.getLogger("anabranch")

_PATIENCE_SECONDS = 2


class MendedPayloads:
    """A repeat after a crash may run after the mended retry, and must not undo it."""

    def __init__(self, database: Database, channel: str, receiver: str, topic: str) -> None:
        self._database, self._channel, self._receiver, self._topic = database, channel, receiver, topic
        self._mends: Mends = {}
        """Of the messages that are not committed."""
        self._of_retries: dict[JobId, bytes | None] = {}
        """The payloads of the retries that came while PostgreSQL was away."""
        self.any = False
        """False means that `apply` would change nothing."""

    async def refresh(self, windows: Windows, retries: list[Delivery]) -> None:
        """Call it as an assignment begins, and whenever retries come."""
        firsts = [position(at[1], each.checkpoint()[0]) for at, each in windows.items() if at[0] == self._topic]
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                self._mends = await read_mends_from(self._database, self._channel, self._receiver, firsts)
            self._of_retries = {}
        except (UnreachableError, TimeoutError) as error:  # Receivers work on without PostgreSQL.
            log.warning("%s could not read its mended payloads: %s", self._receiver, format_error(error))
            self._of_retries |= {each.id: each.value for each in retries}
        self.any = bool(self._mends or self._of_retries)

    def apply(self, deliveries: list[Delivery]) -> None:
        for each in deliveries if self.any else ():
            if each.urgency:
                continue
            if self._of_retries and each.id in self._of_retries:
                each.mend(self._of_retries[each.id])
            elif (mends := self._mends.get(each.position)) and (mend := mends.get(identity(each.content))):
                each.mend(mend.value)
