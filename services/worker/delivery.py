"""One message on its way through one receiver."""

from typing import Any

from ...schemas.ids import JobId, nested_path
from ...schemas.records import Content, Headers, Origin
from ...sdk.source import Publisher, Sources
from ...streams.lookup import content_of
from ...streams.window import Window
from .lines import Task


class Route:
    """What all the messages of one source have in common at one receiver."""

    __slots__ = "origin", "publisher", "receiver", "root"

    def __init__(self, origin: Origin, receiver: str, publisher: Publisher) -> None:
        self.origin, self.receiver, self.publisher = origin, receiver, publisher
        self.root = origin.place.id.root


class Delivery(Task):
    __slots__ = "asked", "offset", "position", "record", "route", "run", "seq", "sources", "value", "window"

    def __init__(
        self, record: Any, value: bytes | None, route: Route, seq: int, run: int, window: Window, offset: int
    ) -> None:
        self.record, self.value, self.route, self.seq, self.run = record, value, route, seq, run
        self.window, self.offset, self.key = window, offset, record.key()
        self.urgency = self.attempt = self.displaced = self.asked = 0
        self.alone, self.failures = False, None
        self.position: int | None = None
        """Its place in the channel, unless it came as a retry."""
        self.sources: Sources | None = None

    @property
    def origin(self) -> Origin:
        return self.route.origin

    @property
    def id(self) -> JobId:
        return JobId(*self.origin.place.id[:2], self.route.receiver, self.seq)

    @property
    def headers(self) -> Headers:
        return self.record.headers() or []

    @property
    def content(self) -> Content:
        return content_of(self.record)

    def open_sources(self) -> Sources:
        if self.sources is None:
            prefix = nested_path(self.origin.source, self.seq, self.route.receiver, self.run)
            self.sources = Sources(self.route.publisher, self.origin.root, prefix)
        return self.sources
