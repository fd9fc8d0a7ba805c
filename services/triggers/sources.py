"""What polled triggers read from: a class for each type, listed in `SOURCES`."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import closing, suppress
from typing import Any, Protocol

from pydantic import BaseModel, TypeAdapter

from ...schemas.errors import InvalidError, SetupError, Skip
from ...schemas.triggers.models import DatabaseTrigger, EventTrigger
from ...schemas.triggers.table_cursor import RowCursor
from ...schemas.values.encoding import encode
from ...schemas.values.matching import exclusion
from ...store import outbox
from ...store.triggers import firings
from ...store.triggers.external_tables import ROWS, open_table
from ...store.triggers.polled_triggers import Arrival
from ...streams.consuming.topic_reader import Offsets, Tail
from ...streams.payloads.formats import as_json
from ..platform import Platform
from ..secrets import read_secret

Batches = AsyncGenerator[tuple[list[Arrival], bytes]]
"""What has arrived, perhaps nothing, and the cursor after it."""


class Source(Protocol):
    def check(self, platform: Platform, name: str, spec: Any) -> None:
        """Raises InvalidError for settings that it cannot take. It is called each time that the trigger is saved."""

    async def first_cursor(self, platform: Platform, spec: Any) -> bytes:
        """Taken as the trigger is saved, so nothing is lost before a service gets to it."""
        ...

    def read(self, platform: Platform, spec: Any, cursor: bytes) -> Batches: ...


class _TopicCursor(BaseModel):
    topic_id: str | None
    offsets: Offsets


_TOPIC_CURSOR = TypeAdapter[_TopicCursor | Offsets](_TopicCursor | Offsets)
"""Release 0.1.0 stored the offsets alone, and left out the partitions that it was to read from their start."""
_RECREATED = "the topic was deleted and made again, and any records that the trigger had not read by then are lost"


class TopicSource(Source):
    def check(self, platform: Platform, name: str, spec: EventTrigger) -> None:
        """Each job of a trigger writes to these topics, and must not thereby start another."""
        for topic, field, own in (outbox.CHANGES, "flow", spec.flow), (firings.TOPIC, "trigger", name):
            match = {path: wanted for path, wanted in spec.match.items() if path == field}
            if spec.topic == platform.cluster.name(topic) and not isinstance(
                exclusion(match, None, {field: own}), Skip
            ):
                raise InvalidError(f"its own jobs would fire it without end: `match` a `{field}` other than {own!r}")

    async def first_cursor(self, platform: Platform, spec: EventTrigger) -> bytes:
        with closing(Tail(platform.cluster, spec.topic)) as topic:
            offsets = await (topic.starts() if spec.from_beginning else topic.ends())
        topic_id = (await platform.progress.topic_ids([spec.topic])).get(spec.topic)
        return encode(_TopicCursor(topic_id=topic_id, offsets=offsets))

    async def read(self, platform: Platform, spec: EventTrigger, cursor: bytes) -> Batches:
        """Ends when the topic has been made again. The next call reads the new one from its start."""
        stored, progress = _TOPIC_CURSOR.validate_json(cursor), platform.progress
        place = stored if isinstance(stored, _TopicCursor) else _TopicCursor(topic_id=None, offsets=stored)
        if not (ids := await progress.topic_ids([spec.topic])):
            raise InvalidError(f"Kafka has no topic {spec.topic!r}, or its ACLs hide it")
        topic_id, offsets = ids[spec.topic], place.offsets
        with closing(Tail(platform.cluster, spec.topic)) as topic:
            if place.topic_id is None:
                offsets = await topic.starts() | offsets
            elif place.topic_id != topic_id:
                offsets = Offsets()
                yield [Arrival(_RECREATED, None)], encode(_TopicCursor(topic_id=topic_id, offsets=offsets))
            while True:
                arrivals, offsets = await topic.read(offsets)
                # A record fires only once, so none is taken before it is known which topic it is from.
                if (await progress.topic_ids([spec.topic])) != ids:
                    return
                if platform.settings.schema_registry:
                    arrivals = [await _decoded(platform, each) for each in arrivals]
                yield arrivals, encode(_TopicCursor(topic_id=topic_id, offsets=offsets))


async def _decoded(platform: Platform, arrival: Arrival) -> Arrival:
    """A record in the registry's wire format, as JSON. Any other stays as it is. No JSON begins with a zero byte."""
    if arrival.content and arrival.content.startswith(b"\0"):
        with suppress(InvalidError):
            return arrival._replace(content=as_json(await platform.formats.read("registry", arrival.content)))
    return arrival


class TableSource(Source):
    async def first_cursor(self, platform: Platform, spec: DatabaseTrigger) -> bytes:
        try:
            async with open_table(read_secret(platform.settings, spec.secret), spec) as table:
                return encode(await table.beginning())
        except SetupError as error:
            raise InvalidError(str(error)) from None

    async def read(self, platform: Platform, spec: DatabaseTrigger, cursor: bytes) -> Batches:
        seen = RowCursor.model_validate_json(cursor)
        async with open_table(read_secret(platform.settings, spec.secret), spec) as table:
            while True:
                arrivals, seen = await table.read(seen)
                yield arrivals, encode(seen)
                if len(arrivals) < ROWS:
                    await asyncio.sleep(spec.poll_every)


SOURCES: dict[str, Source] = {"event": TopicSource(), "database": TableSource()}
