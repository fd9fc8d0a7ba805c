"""The records of one partition that are read and not yet committed."""

from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterable
from itertools import repeat

WINDOW_RECORDS = 10_000
WINDOW_BYTES = 16_000_000

_MARK = "anabranch:"
_MAP_BYTES = 3000  # Kafka keeps 4096 bytes beside a committed offset.


class Window:
    """The committed offset never passes an unsettled record.

    A map of the settled records beyond it is committed beside it, so that the partition's next
    owner does not handle those again.
    """

    __slots__ = "_inherited", "_inherited_from", "_next", "_offsets", "_open", "at", "bytes"

    def __init__(self, at: tuple[str, int], start: int, metadata: str | None) -> None:
        self.at = at
        self._offsets: deque[int] = deque()
        self._open: dict[int, int] = {}
        self._next = self._inherited_from = start
        self._inherited = b64decode(metadata[len(_MARK) :]) if metadata and metadata.startswith(_MARK) else b""
        self.bytes = 0

    def add(self, offset: int, size: int) -> bool:
        """Takes in the next record. False means that an earlier owner settled it."""
        self._next = offset + 1
        if self._inherited and self._was_settled(offset):
            return False
        self._offsets.append(offset)
        self._open[offset] = size
        self.bytes += size
        return True

    def settle(self, offsets: Iterable[int]) -> None:
        self.bytes -= sum(map(self._open.pop, offsets, repeat(0)))

    @property
    def load(self) -> float:
        """1 or more when it is full."""
        self._trim()
        return max(len(self._offsets) / WINDOW_RECORDS, self.bytes / WINDOW_BYTES)

    def checkpoint(self) -> tuple[int, str]:
        """The offset to commit, and its metadata."""
        self._trim()
        first = self._offsets[0] if self._offsets else self._next
        settled = (1 << min(max(self._next - first, 0), 8 * _MAP_BYTES)) - 1
        bits = bytearray(settled.to_bytes(_MAP_BYTES, "little"))
        for offset in self._open:
            if 0 <= (index := offset - first) < 8 * _MAP_BYTES:
                bits[index >> 3] &= ~(1 << (index & 7))
        settled = int.from_bytes(bits, "little")
        if first >= self._inherited_from:
            settled |= int.from_bytes(self._inherited, "little") >> (first - self._inherited_from)
        packed = settled.to_bytes(_MAP_BYTES, "little").rstrip(b"\0")
        return first, f"{_MARK}{b64encode(packed).decode()}" if packed else ""

    def _trim(self) -> None:
        offsets, unsettled = self._offsets, self._open
        if not unsettled:
            offsets.clear()
        while offsets and offsets[0] not in unsettled:
            offsets.popleft()

    def _was_settled(self, offset: int) -> bool:
        index = offset - self._inherited_from
        return 0 <= index < 8 * len(self._inherited) and bool(self._inherited[index >> 3] >> (index & 7) & 1)
