"""Gives each delivery the payload that an operator has last put in place of its message's."""

import asyncio
import logging
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from ....schemas.errors import UnreachableError
from ....schemas.kafka.records import position
from ....schemas.values.encoding import format_error
from ....store.jobs.job_reads import read_rows
from ....store.jobs.job_rows import read_leaf
from ....store.kafka import stored_messages
from ....store.kafka.stored_messages import Mends, Redelivery, identity
from ....store.registry.receivers import Registration
from ....streams.background.supervisor import retry_forever
from ....streams.consuming.group_consumer import Windows
from ..publisher import KafkaPublisher
from .delivery import Delivery

log = logging.getLogger("anabranch")

_PATIENCE_SECONDS = 2
_SKEW_MILLISECONDS = 3_600_000
"""By so much a producer's clock may be ahead of the relay's."""


class MendedPayloads:
    """A repeat after a crash may run after the mended retry, and must not undo it.

    Receivers work on without PostgreSQL. Only retries wait for it, and a takeover of messages that may have had one.
    """

    def __init__(self, publisher: KafkaPublisher, receiver: Registration) -> None:
        self._publisher, self._database, self._receiver = publisher, publisher.database, receiver
        self._topic = publisher.cluster.topic_of(receiver)
        self._mends: Mends = {}
        """Of the channel's messages that are not committed."""
        self._unmended_from: float | None = None
        """None while `_mends` is whole. Otherwise, messages with this timestamp or a later one need none of it."""
        self._refreshing, self._holds = asyncio.Lock(), set[asyncio.Task[None]]()
        self.any = False
        """False means that `apply` would change nothing."""

    async def begin(self, windows: Windows) -> None:
        """Call it as an assignment begins."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._refresh(windows)
        except (UnreachableError, TimeoutError) as error:
            log.warning("%s could not read its mended payloads: %s", self._receiver.name, format_error(error))
            self._mends, self.any, self._unmended_from = {}, False, float("inf")

    async def prepare_for(self, records: Sequence[Any], windows: Windows) -> None:
        """Call it with all that is fetched."""
        if self._unmended_from is None or not records:
            return
        if (oldest := min(each.timestamp()[1] for each in records)) < self._unmended_from:
            since = min(oldest, self._publisher.now() // 1000) - _SKEW_MILLISECONDS
            ask = partial(self._publisher.progress.has_retries_since, self._receiver, since)
            if await retry_forever("looking for retries", ask):
                await retry_forever("reading mended payloads", partial(self._refresh, windows))
            else:
                self._unmended_from = oldest

    async def read_for(self, retries: list[Delivery], windows: Windows) -> None:
        """A retry may come a second time, or stand in line ahead of a mend that will not run again."""
        await retry_forever("reading mended payloads", partial(self._refresh, windows))
        await retry_forever("reading mended payloads", partial(self._mend_retries, retries))

    def hold(self, retries: list[Delivery], windows: Windows) -> None:
        """Keeps them in their lines until their mends are known, and until the holds that they have are over."""

        async def wait() -> None:
            await self.read_for(retries, windows)
            for each in earlier:
                await asyncio.shield(each)

        earlier = {each.hold for each in retries if each.hold}
        self._holds.add(hold := asyncio.create_task(wait()))
        hold.add_done_callback(self._holds.discard)
        for each in retries:
            each.hold = hold

    def end(self) -> None:
        """Call it once the assignment's executor has stopped."""
        for each in self._holds:
            each.cancel()

    def apply(self, deliveries: list[Delivery]) -> None:
        """Mends those that come from the channel."""
        for each in deliveries if self.any else ():
            if (
                not each.urgency
                and (mends := self._mends.get(each.position))
                and (mend := mends.get(identity(each.content)))
            ):
                each.mend(mend.value)

    async def _refresh(self, windows: Windows) -> None:
        firsts = [position(at[1], each.checkpoint()[0]) for at, each in windows.items() if at[0] == self._topic]
        known = self._receiver
        async with self._refreshing:  # Or an older answer could come last.
            self._mends = await stored_messages.read_mends_from(self._database, known.channel, known.name, firsts)
        self._unmended_from, self.any = None, bool(self._mends)

    async def _mend_retries(self, retries: list[Delivery]) -> None:
        database, positions = self._database, [each.first_position for each in retries]
        mended = await stored_messages.find_mended_positions(database, self._receiver.name, positions)
        if not (retries := [each for each, place in zip(retries, positions, strict=True) if place in mended]):
            return
        leaves = {
            leaf.id: leaf
            for leaf in map(read_leaf, await read_rows(database, "receiver", {each.id for each in retries}))
        }
        # A retry's own record has the original only if no mend was known when it was sent.
        originals = await stored_messages.read_copies(database, leaves, sys.maxsize)
        retries = [each for each in retries if each.id in leaves]
        messages = [
            Redelivery(leaves[each.id], originals.get(each.id, each.content), each.first_position) for each in retries
        ]
        latest = await stored_messages.with_latest_mends(database, self._receiver.channel, messages)
        for retry, message in zip(retries, latest, strict=True):
            if message.mended is not None:
                retry.mend(message.mended)
