"""Ends the waits for records that were dropped, deleted or passed over before they were read.

Nothing says which messages a gap held, so they are found by what is left. All messages of a closed source lie before
its channel's present end, and a receiver commits only what it has reported. Once the receiver has passed that end,
and the rollup has then passed the end of the events, whatever the source still waits for will never come.
Nor will the repeat of a message that a crash had left uncommitted.
"""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass

from ...schemas.jobs.tree import SourceNode
from ...schemas.values.encoding import SECOND
from ...store.kafka import lost_records, lost_repeats, readings
from ...store.kafka.lost_records import ROLLUP, Gap
from ...store.maintenance import orphaned_subjobs
from ...store.registry import receivers
from ...store.registry.receivers import Registration
from ...streams.admin.positions import Offsets, Positions
from ...streams.background import watchdog
from ..platform import Platform

LOOK_SECONDS = 2

_CAUSES: dict[lost_records.Cause, str] = {
    "dropped": "Kafka dropped it from {channel!r} before {name!r} handled it",
    "recreated": "its topic was deleted and made again before {name!r} handled it",
    "skipped": "the offsets of {name!r} were moved past it",
}


@dataclass
class _Inquiry:
    began: int
    sources: list[SourceNode]
    messages_end: Offsets
    unchecked: int | None = None
    """The gaps noticed until then are to be checked for lost repeats."""
    events_end: Offsets | None = None


class Losses:
    """What it remembers is only a head start: a new dispatcher begins each inquiry afresh."""

    def __init__(self, platform: Platform) -> None:
        self._database, self._cluster = platform.database, platform.cluster
        self._positions, self._events = Positions(platform.cluster), platform.cluster.name("events")
        self._progress = platform.progress
        self._inquiries: dict[str, _Inquiry] = {}
        self._firsts: Offsets = {}
        self._ids: dict[str, str] = {}

    async def look(self) -> None:
        readers = {each.name: each for each in await receivers.current(self._database)}
        topics = [self._events, *(topic for each in readers.values() for topic in self._cluster.starts(each))]
        ids = await self._progress.record_topics(topics)
        # The starts first. Read after a reader's offsets, they could have overtaken those with nothing lost.
        firsts = await asyncio.to_thread(self._positions.firsts, topics)
        events = {at: first for at, first in firsts.items() if at[0] == self._events}
        found = lost_records.dropped_events(events, await self._progress.rollup_offsets())
        # Kafka drops records only as the start of a log moves.
        moved = firsts.items() - (self._firsts if ids == self._ids else {}).items()
        for name, reader in readers.items():
            if dropped := {at: first for at, first in moved if first and at[0] in self._cluster.starts(reader)}:
                read = await self._progress.receiver_offsets(reader)
                found += [Gap(name, *at, first) for at, first in dropped.items() if first > read.get(at, 0)]
        await lost_records.note(self._database, found)
        if ids != self._ids:
            self._inquiries.clear()  # A new topic may never reach the old one's end.
        self._firsts, self._ids = firsts, ids

        for name, noticed in (await lost_records.noticed(self._database)).items():
            if name == ROLLUP:
                await self._inquire_into_events(noticed)
            elif name in readers:
                await self._inquire(readers[name], noticed)
        await readings.forget_finished(self._database)

    async def _inquire_into_events(self, noticed: int) -> None:
        inquiry = self._inquiries.setdefault(ROLLUP, _Inquiry(noticed, [], {}))
        if await self._all_folded(inquiry):
            await lost_records.fail_open_trees(self._database, inquiry.began)
            del self._inquiries[ROLLUP]

    async def _inquire(self, reader: Registration, noticed: int) -> None:
        if not (inquiry := self._inquiries.get(reader.name)):
            began = await self._database.now()
            sources = await lost_records.suspects(self._database, reader.name, noticed)
            # For up to a session after a gap, a worker may yet begin or report a repeat that it had fetched.
            quiet_since = began - int(self._cluster.settings.session_seconds * SECOND)
            unchecked = await lost_records.unchecked_for_repeats(self._database, reader.name, quiet_since)
            if not (sources or unchecked):
                return
            end = await self._progress.mark_messages(reader)
            inquiry = self._inquiries[reader.name] = _Inquiry(began, sources, end, unchecked)
        if inquiry.events_end is None and not await self._progress.receiver_has_passed(reader, inquiry.messages_end):
            return
        if await self._all_folded(inquiry):
            cause = _CAUSES[await lost_records.latest_cause(self._database, reader.name)]
            cause = cause.format(channel=reader.channel, name=reader.name)
            error = f"the message was lost: {cause}"
            for source in inquiry.sources:
                await orphaned_subjobs.end_outstanding(
                    self._database, source, reader.name, "error", error, inquiry.began
                )
            if inquiry.unchecked:
                await self._fail_undone(reader, cause, inquiry.began)
                await lost_records.note_repeats_checked(self._database, reader.name, inquiry.unchecked)
            del self._inquiries[reader.name]

    async def _fail_undone(self, reader: Registration, cause: str, before: int) -> None:
        """First what the job logs prove, and then what a worker may have died without reporting."""
        database, lost = self._database, f"after it, and its own repeat was lost: {cause}"
        async for repeats in lost_repeats.repeated(database, reader.name):
            watchdog.tick()
            error = f"an earlier message with its key ran again {lost}"
            await lost_repeats.fail_undone(database, reader.channel, repeats, error, before)
        async with aclosing(readings.in_doubt(database, reader.channel, reader.name, before)) as pages:
            async for leaves in pages:
                watchdog.tick()
                await lost_repeats.fail(database, leaves, f"an earlier message with its key may have run again {lost}")

    async def _all_folded(self, inquiry: _Inquiry) -> bool:
        inquiry.events_end = inquiry.events_end or await self._progress.mark_events()
        return await self._progress.rollup_has_passed(inquiry.events_end)
