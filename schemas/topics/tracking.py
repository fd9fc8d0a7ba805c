"""Which message each record of a tracked channel is.

A plain record's seq is its number within its source. Offsets cannot serve, since transactions and compaction leave gaps
in them. So one reader numbers the records, and everybody else looks them up by position.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import BaseModel

from ..jobs.ids import Place, locate
from ..kafka.records import ROOT, SEQ, SOURCE, read_number, read_origin


class Address(NamedTuple):
    """What the headers of our own sources say."""

    root: str
    source: str
    seq: int

    @property
    def place(self) -> Place:
        return locate(self.root, self.source)


def read_address(headers: Mapping[str, bytes | None]) -> Address:
    """Raises InvalidError if a header is missing or malformed."""
    root, source, _ = read_origin(headers.get(ROOT), headers.get(SOURCE))
    return Address(root, source, read_number(SEQ, headers.get(SEQ)))


class Entry(NamedTuple):
    """A record that has been read."""

    offset: int
    key: bytes | None
    address: Address | None
    """None for one that goes into a window."""


class Stretch(NamedTuple):
    """All that one partition holds from `start` to before `end`."""

    start: int
    end: int
    entries: list[Entry]
    lost: str | None = None
    """Why records are missing from it."""


class Run(NamedTuple):
    """The records of one source within a segment, as parallel lists in the order of their offsets."""

    root: str
    source: str
    offsets: list[int]
    seqs: list[int]
    keys: list[bytes | None]

    @property
    def place(self) -> Place:
        return locate(self.root, self.source)


class Segment(NamedTuple):
    """The records of one partition that were read together."""

    partition: int
    until: int
    created: int
    runs: list[Run]


class WindowSource(BaseModel):
    partition: int
    receivers: list[str]
    messages: int = 0


class Window(BaseModel):
    root: str
    opened: int
    sources: dict[str, WindowSource] = {}

    def source_for(self, partition: int, offset: int, receivers: list[str]) -> str:
        """A source expects the same receivers of all its messages, so a change of them begins another."""
        known = [name for name, source in self.sources.items() if source.partition == partition]
        if known and self.sources[known[-1]].receivers == receivers:
            return known[-1]
        name = f"partition {partition} from offset {offset}" if known else f"partition {partition}"
        self.sources[name] = WindowSource(partition=partition, receivers=receivers)
        return name


class Tracking(BaseModel):
    topic_id: str = ""
    cursors: dict[int, int] = {}
    """The next offset of each partition."""
    window: Window | None = None

    def has_reached(self, offsets: dict[int, int]) -> bool:
        return all(self.cursors.get(partition, 0) >= offset for partition, offset in offsets.items())
