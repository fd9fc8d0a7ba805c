"""One message on its way through one receiver."""

from collections.abc import Hashable

from ....schemas.jobs.ids import JobId, nested_path
from ....schemas.kafka.records import FORCE, POSITION, ROOT, SEQ, SOURCE, Content, Headers, Origin
from ....sdk.jobs.source import Publisher, Sources
from ....streams.consuming.offset_window import Window
from ..execution.key_scheduler import KeyedWork


class Route:
    """What all the messages of one source have in common at one receiver."""

    __slots__ = "origin", "publisher", "receiver", "root"

    def __init__(self, origin: Origin, receiver: str, publisher: Publisher) -> None:
        self.origin, self.receiver, self.publisher = origin, receiver, publisher
        self.root = origin.place.id.root


class Delivery(KeyedWork):
    """It does not keep its Kafka record: freeing that while it is fresh in the cache saves a fifth of the work."""

    __slots__ = (
        "__weakref__",
        "announced",
        "asked",
        "offset",
        "original",
        "position",
        "raw_key",
        "replaced",
        "route",
        "run",
        "seq",
        "sources",
        "unusual",
        "value",
        "window",
    )

    raw_key: bytes | None
    """Set only where `key` has been made readable."""
    original: bytes | None
    """Set only where `value` has been replaced by a mended payload."""
    announced: bool
    """Set only on a retry: its start has been reported ahead of its call."""
    replaced: bool
    """Set only on a retry: this worker has a later retry of the same subjob, or another copy of this one."""

    def __init__(
        self, key: bytes | None, value: bytes | None, route: Route, seq: int, run: int, window: Window, offset: int
    ) -> None:
        self.key, self.value, self.route = key, value, route
        self.seq, self.run = seq, run
        self.window, self.offset = window, offset
        self.urgency = self.attempt = self.displaced = self.asked = 0
        self.alone = False
        self.failures = self.hold = None
        self.position: int | None = None
        """Its place in the channel, unless it came as a retry."""
        self.sources: Sources | None = None
        self.unusual: Headers | None = None
        """Its headers, unless they are just what our own sources write."""

    @property
    def origin(self) -> Origin:
        return self.route.origin

    @property
    def id(self) -> JobId:
        return JobId(*self.origin.place.id[:2], self.route.receiver, self.seq)

    @property
    def headers(self) -> Headers:
        if self.unusual is not None:
            return self.unusual
        return [(ROOT, self.origin.root.encode()), (SOURCE, self.origin.source.encode()), (SEQ, b"%d" % self.seq)]

    @property
    def first_position(self) -> int:
        """Its message's place in the channel, or -1 for a retry that does not say."""
        if self.position is not None:
            return self.position
        written = dict(self.headers).get(POSITION) or b""
        return int(written) if written.isdigit() and len(written) < 20 and int(written) < 2**63 else -1

    @property
    def line(self) -> Hashable:
        """Without a key, one message's deliveries still take turns, or an old payload could be written last."""
        return self._message if self.key is None else self.key

    @property
    def _message(self) -> Hashable:
        return place if (place := self.first_position) >= 0 else self.id

    @property
    def work(self) -> object:
        return self._message, self.value

    @property
    def is_forced(self) -> bool:
        """Of a retry: whether it is meant to write over later messages of its key."""
        return FORCE in dict(self.headers)

    @property
    def content(self) -> Content:
        """Its record, as Kafka has it."""
        key, value = getattr(self, "raw_key", self.key), getattr(self, "original", self.value)
        return Content(key=key, value=value, headers=self.headers)

    def precedes(self, other: KeyedWork) -> bool:
        return (
            isinstance(other, Delivery)
            and (self.window.at, self.window.topic_id) == (other.window.at, other.window.topic_id)
            and self.offset < other.offset
        )

    def mend(self, value: bytes | None) -> None:
        self.original, self.value = getattr(self, "original", self.value), value

    def open_sources(self) -> Sources:
        if self.sources is None:
            prefix = nested_path(self.origin.source, self.seq, self.route.receiver, self.run)
            self.sources = Sources(self.route.publisher, self.origin.root, prefix)
        return self.sources
