"""Follows a consumer group that is somebody else's, and its dead letters.

The order is what keeps `done` true: first the group's commits, then its dead letters to their end, and only then the
outcomes of the messages before those commits.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

from ...schemas.kafka.records import position, stored_key
from ...schemas.topics.dead_letters import ADVICE, Letter, is_of_another_group, read_letter, usual_topics
from ...schemas.topics.observing import GroupView, LetterCursors
from ...store.registry import receivers
from ...store.registry.receivers import Registration
from ...store.topics import settling, tracking
from ...store.topics.settling import Unnamed
from ...store.topics.tracking import OutrunError, StoredProgress
from ...streams.admin.existing import GroupWatch
from ...streams.background import watchdog
from ...streams.consuming.partition_reader import PartitionReader, Read
from ..platform import Platform

Result = TypeVar("Result")

_LOOK_SECONDS = 0.5
_LETTERS_AT_ONCE = 1000


class _DeadLetter(NamedTuple):
    offset: int
    key: bytes | None
    says: Letter


class Observer:
    def __init__(self, platform: Platform, receiver: Registration) -> None:
        self._platform, self._database, self._receiver = platform, platform.database, receiver
        self._group, self._topic = receiver.spec.group or "", platform.cluster.topic_of(receiver)

    async def run(self) -> None:
        cluster = self._platform.cluster
        with ExitStack() as stack:
            self._thread = ThreadPoolExecutor(1, "observer")
            stack.callback(self._thread.shutdown, wait=False)
            self._watch = await self._call(lambda: GroupWatch(cluster, self._group))
            stack.callback(self._thread.submit, self._watch.close)

            @cache
            def reader_of(topic: str) -> PartitionReader:
                return stack.enter_context(closing(PartitionReader(cluster, topic)))

            while True:
                watchdog.tick()
                with suppress(OutrunError):
                    if await self._step(reader_of):
                        continue
                await asyncio.sleep(_LOOK_SECONDS)

    async def _step(self, reader_of: Callable[[str], PartitionReader]) -> bool:
        """Returns whether more may be waiting."""
        database, spec = self._database, self._receiver.spec
        topic_id = (await tracking.read(database, self._receiver.channel)).topic_id
        # Read afresh, since the starting offsets are cleared when the topic is made again.
        receiver = await receivers.find(database, self._receiver.name)
        if receiver is None or (receiver.registered, receiver.spec) != (self._receiver.registered, spec):
            return False
        progress = await StoredProgress.read(database, receiver)
        view = await self._call(lambda: self._watch.look(self._topic))
        if (await self._platform.progress.topic_ids([self._topic])).get(self._topic) != topic_id:
            return False
        known = progress.follow(topic_id)
        known.see(view, self._group, receiver.start_offsets, from_earliest=spec.starts == "earliest")
        await progress.save(database)
        await self._show_absence(receiver, view)
        letters = [spec.dead_letters] if spec.dead_letters else await self._usual_letters()
        if len(letters) > 1:
            cause = f"its dead letters may be in {' or '.join(letters)}: say which with `dead_letters`"
            await receivers.show_breaker(database, receiver.name, cause)
            return False
        if letters and not await self._read_letters(receiver, progress, letters[0], reader_of(letters[0])):
            return True
        passed = {number: each.passed for number, each in known.partitions.items() if each.passed > each.settled}
        if not (passed and await settling.advance(database, receiver, progress, passed)):
            return False
        return any(known.partitions[number].settled < offset for number, offset in passed.items())

    async def _usual_letters(self) -> list[str]:
        return list(await self._platform.progress.topic_ids(usual_topics(self._topic)))

    async def _show_absence(self, receiver: Registration, view: GroupView) -> None:
        waiting = any(end > receiver.start_offset(number) for number, (_, end) in view.spans.items())
        if waiting and view.empty_after and not view.commits:
            cause = f"group {self._group!r} has no members, and has committed nothing on {self._topic}"
            await receivers.show_breaker(self._database, receiver.name, cause)

    async def _read_letters(
        self, receiver: Registration, progress: StoredProgress, topic: str, reader: PartitionReader
    ) -> bool:
        """Takes in the dead letters to their present end. Returns False if that is held up, as by a transaction."""
        known = progress.value
        spans = await self._call(lambda: self._watch.spans(topic))
        topic_id = (await self._platform.progress.topic_ids([topic])).get(topic, "")
        lost: list[str] = []
        if known.letters is None or (known.letters.topic, known.letters.topic_id) != (topic, topic_id):
            if known.letters and known.letters.topic == topic:
                lost.append(f"{topic} was deleted and made again")
            offsets = {number: first for number, (first, _) in spans.items()}
            known.letters = LetterCursors(topic=topic, topic_id=topic_id, offsets=offsets)
        cursors = known.letters.offsets = dict.fromkeys(spans, 0) | known.letters.offsets
        for number, (_, end) in spans.items():
            if cursors[number] > end:
                cursors[number] = end
                lost.append(f"partition {number} of {topic} was cut back")
        if lost:
            await self._take_in(receiver, progress, topic, {}, lost)
        await progress.save(self._database)
        while any(cursors[number] < end for number, (_, end) in spans.items()):
            watchdog.tick()
            found = await reader.read(cursors, _take, _LETTERS_AT_ONCE, _LOOK_SECONDS)
            if not any(each.end > each.start for each in found.values()):
                return False
            cursors |= {number: each.end for number, each in found.items()}
            await self._take_in(receiver, progress, topic, found, [each.lost for each in found.values() if each.lost])
        return True

    async def _take_in(
        self,
        receiver: Registration,
        progress: StoredProgress,
        letters_topic: str,
        found: dict[int, Read[_DeadLetter]],
        lost: list[str],
    ) -> None:
        ends = {number: end for number, (_, end) in (await self._call(lambda: self._watch.spans(self._topic))).items()}
        exists = cache(self._watch.exists)
        letters = await self._call(
            lambda: [
                (number, letter)
                for number, each in found.items()
                for letter in each.items
                if not is_of_another_group(letter.says, self._group, exists)
            ]
        )
        named, needed = dict[int, str](), dict[int, int]()
        unnamed = [Unnamed(None, f"dead letters of {receiver.name!r} may have been lost: {cause}") for cause in lost]
        for number, (offset, key, says) in letters:
            where = f"the dead letter at offset {offset} of partition {number} of {letters_topic}"
            if not says.records:
                error = f"{where} names no record, and may be about one of these at {receiver.name!r}. {ADVICE}"
                readable = await self._platform.formats.read_key(receiver.key_format, key)
                unnamed.append(Unnamed(stored_key(readable), error))
            for topic, partition, failed in says.records:
                if topic == self._topic and receiver.start_offset(partition) <= failed < ends.get(partition, 0):
                    named[position(partition, failed)] = says.text or f"see {where}"
                    needed[partition] = max(needed.get(partition, 0), failed + 1)
        while not (state := await tracking.read(self._database, receiver.channel)).has_reached(
            ends if unnamed else needed
        ):
            if state.topic_id != progress.value.topic_id:
                raise OutrunError("the topic was made again")
            watchdog.tick()
            await asyncio.sleep(0.05)
        await settling.take_letters(self._database, receiver, progress, named, unnamed, ends)

    async def _call(self, function: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._thread.submit(function))


def _take(message: Any) -> _DeadLetter:
    return _DeadLetter(message.offset(), message.key(), read_letter(message.headers() or []))
