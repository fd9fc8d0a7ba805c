"""Reads a tracked channel, and stores which message each record is."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from ...schemas.errors import InvalidError
from ...schemas.kafka.records import ROOT, SEQ, SOURCE, Content, Rejection, stored_key
from ...schemas.topics.tracking import Address, Entry, Stretch, Tracking, read_address
from ...store.jobs import adoption
from ...store.kafka import lost_records
from ...store.kafka.rejected import reject
from ...store.registry import channels
from ...store.registry.receivers import Registration
from ...store.topics import windows
from ...streams.admin.partitions import match_partitions
from ...streams.background import watchdog
from ...streams.consuming.partition_reader import PartitionReader, Read
from ...streams.consuming.read_by_offset import content_of
from ..platform import Platform

_RECORDS_AT_ONCE = 10_000
_IDLE_SECONDS = 0.25
_LOOK_SECONDS = 2
"""Between two looks for new partitions, and for a topic that has been made again."""


class _Record(NamedTuple):
    offset: int
    key: bytes | None
    address: Address | None
    plain: bool
    """It has none of our headers."""
    problem: tuple[Content, str] | None = None


class Tracker:
    """`readers` gives the channel's tracked receivers as they are now."""

    def __init__(self, platform: Platform, channel: str, readers: Callable[[], Sequence[Registration]]) -> None:
        self._platform, self._database = platform, platform.database
        self._channel, self._readers = channel, readers

    async def run(self) -> None:
        """Returns when the channel has no receiver, or another topic. Call it again then."""
        if not (readers := self._readers()):
            await windows.advance(self._database, self._channel, "", "", [], {})
            return await asyncio.sleep(_IDLE_SECONDS)
        self._topic, self._existing = self._platform.cluster.topic_of(readers[0]), readers[0].topic is not None
        with closing(PartitionReader(self._platform.cluster, self._topic)) as reader:
            try:
                return await self._follow(reader)
            except InvalidError:  # The topic is gone, and its last window must close all the same.
                await windows.advance(self._database, self._channel, "", "", [], {})
                raise

    async def _follow(self, reader: PartitionReader) -> None:
        platform, topic = self._platform, self._topic
        partitions, looked = await reader.partitions(), time.monotonic()
        topic_id = (await platform.progress.record_topics([topic])).get(topic, "")
        read: dict[int, Stretch] = {}
        state: Tracking | None = None
        while (readers := self._readers()) and platform.cluster.topic_of(readers[0]) == topic:
            watchdog.tick()
            if read or state is None or state.window or state.cursors.keys() != set(partitions):
                state = await windows.advance(self._database, self._channel, topic, topic_id, partitions, read)
                if state.topic_id != topic_id:
                    return await asyncio.sleep(_IDLE_SECONDS)
            found = await reader.read(state.cursors, self._take, _RECORDS_AT_ONCE, _IDLE_SECONDS)
            if due := time.monotonic() > looked + _LOOK_SECONDS:
                partitions, looked = await reader.partitions(), time.monotonic()
            # After the fetch, so that the records are surely of that topic.
            if (found or due) and (await platform.progress.topic_ids([topic])).get(topic) != topic_id:
                return None
            read = await self._place(found) if found else {}
            if any(each.start == each.end for each in found.values()):
                await asyncio.sleep(_IDLE_SECONDS)
        return None

    def _take(self, message: Any) -> _Record:
        offset, key = message.offset(), message.key()
        headers: dict[str, bytes | None] = dict(message.headers() or ())
        plain = ROOT not in headers and SOURCE not in headers and SEQ not in headers
        if plain and self._existing:
            return _Record(offset, key, None, True)
        try:
            return _Record(offset, key, read_address(headers), False)
        except InvalidError as error:
            return _Record(offset, key, None, plain, (content_of(message), str(error)))

    async def _place(self, found: dict[int, Read[_Record]]) -> dict[int, Stretch]:
        """On an existing topic every record is tracked: one that is not of our own trees goes into a window."""
        database, topic = self._database, self._topic
        named = {record.address for each in found.values() for record in each.items if record.address}
        own = await windows.own_sources(database, self._channel, named)
        channel = await channels.find(database, self._channel)
        adopted = await self._adopt(found) if channel and channel.adopt else {}
        key_format = channel.key_format if channel else "text"
        stretches, rejections = dict[int, Stretch](), list[Rejection]()
        for partition, (start, end, records, lost) in found.items():
            entries: list[Entry] = []
            for offset, key, address, _, problem in records:
                if address is None or address[:2] not in own:
                    address = adopted.get((partition, offset)) if adopted else None
                if key_format != "text":
                    key = await self._platform.formats.read_key(key_format, key)
                if address or self._existing:
                    entries.append(Entry(offset, stored_key(key), address))
                if problem and not address:
                    rejections.append(Rejection(topic, partition, offset, *problem))
            stretches[partition] = Stretch(start, end, entries, lost)
            if lost:  # Our own trees' messages may have been among them.
                gaps = [lost_records.Gap(each.name, topic, partition, end) for each in self._readers()]
                await lost_records.note(database, gaps)
        if rejections:
            async with database.transaction() as connection:
                await reject(connection, rejections)
        return stretches

    async def _adopt(self, found: dict[int, Read[_Record]]) -> dict[tuple[int, int], Address]:
        places = [(partition, each.offset) for partition, read in found.items() for each in read.items if each.plain]
        trees = await adoption.adopt(self._database, self._channel, places) if places else None
        return {at: Address(tree.root, tree.source, tree.seq) for at, tree in zip(places, trees or (), strict=False)}


async def grow_retry_topics(platform: Platform, readers: Sequence[Registration]) -> None:
    """The owner of an existing topic may add partitions at any time, and a retry must find the one its message had."""
    if ours := [each for each in readers if each.topic and not each.spec.group]:
        await asyncio.to_thread(match_partitions, platform.cluster, ours)
