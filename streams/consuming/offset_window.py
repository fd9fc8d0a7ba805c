"""The records of one partition that are read and not yet committed."""

from collections.abc import Iterable
from itertools import repeat

from ...schemas.kafka import bitmaps

WINDOW_RECORDS = 10_000
WINDOW_BYTES = 16_000_000
_PROCESS_BYTES, _LEAST_BYTES = 64_000_000, 1_000_000


def byte_limit(held: int) -> int:
    """The decoded bytes that a window may hold while all in this process hold so many. None is ever left no room."""
    return WINDOW_BYTES if held < _PROCESS_BYTES else _LEAST_BYTES


class Window:
    """The committed offset never passes an unsettled record, and only unsettled records fill the window.

    A bitmap of the settled records beyond that offset is committed beside it, so that the partition's next
    owner does not handle those again.
    """

    __slots__ = "_inherited", "_open", "_start", "at", "bytes", "next", "topic_id"

    def __init__(self, at: tuple[str, int], start: int, metadata: str | None, *, topic_id: str) -> None:
        self.at, self.topic_id = at, topic_id
        self._open: dict[int, int] = {}
        self.next = self._start = start
        self._inherited = bitmaps.unpack(metadata or "")
        self.bytes = 0

    def add(self, offset: int, size: int) -> bool:
        """Takes in the next record. False means that an earlier owner settled it."""
        self.next = offset + 1
        if self._inherited and bitmaps.is_set(self._inherited, offset - self._start):
            return False
        self._open[offset] = size
        self.bytes += size
        return True

    def settle(self, offsets: Iterable[int]) -> None:
        self.bytes -= sum(map(self._open.pop, offsets, repeat(0)))

    def load(self, most_bytes: int = WINDOW_BYTES) -> float:
        """1 or more when it is full."""
        return max(len(self._open) / WINDOW_RECORDS, self.bytes / most_bytes)

    def checkpoint(self) -> tuple[int, str]:
        """The offset to commit, and its metadata."""
        first = min(self._open, default=self.next)
        span = min(max(self.next - first, 0), bitmaps.MOST_BITS)
        bits = bytearray(((1 << span) - 1).to_bytes(span // 8 + 1, "little"))
        for offset in self._open:
            if (index := offset - first) < span:
                bits[index >> 3] &= ~(1 << (index & 7))
        settled = int.from_bytes(bits, "little")
        if first >= self._start:
            settled |= int.from_bytes(self._inherited, "little") >> (first - self._start)
        return first, bitmaps.pack(settled.to_bytes((settled.bit_length() + 7) // 8, "little"))
