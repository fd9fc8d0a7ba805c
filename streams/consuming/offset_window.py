"""The records of one partition that are read and not yet committed."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable
from itertools import repeat

Bitmap = bytes

WINDOW_RECORDS = 10_000
WINDOW_BYTES = 16_000_000
_PROCESS_BYTES, _LEAST_BYTES = 64_000_000, 1_000_000

_PLAIN, _COMPRESSED = "anabranch:", "anabranch-z:"
_MAP_BYTES = 3000  # Kafka keeps 4096 bytes beside a committed offset.
_SPAN_BYTES = 1_000_000


def byte_limit(held: int) -> int:
    """The decoded bytes that a window may hold while all in this process hold so many. None is ever left no room."""
    return WINDOW_BYTES if held < _PROCESS_BYTES else _LEAST_BYTES


class Window:
    """The committed offset never passes an unsettled record, and only unsettled records fill the window.

    A bitmap of the settled records beyond that offset is committed beside it, so that the partition's next
    owner does not handle those again.
    """

    __slots__ = "_inherited", "_open", "at", "bytes", "next", "start"

    def __init__(self, at: tuple[str, int], start: int, metadata: str | None) -> None:
        self.at = at
        self._open: dict[int, int] = {}
        self.next = self.start = start
        self._inherited = _unpack(metadata or "")
        self.bytes = 0

    def add(self, offset: int, size: int) -> bool:
        """Takes in the next record. False means that an earlier owner settled it."""
        self.next = offset + 1
        if self._inherited and self._was_settled(offset):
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
        first, settled = self.progress()
        return first, _pack(settled)

    def progress(self) -> tuple[int, Bitmap]:
        """The first unsettled offset, and the bitmap of the settled records from there on."""
        first = min(self._open, default=self.next)
        span = min(max(self.next - first, 0), 8 * _SPAN_BYTES)
        bits = bytearray(((1 << span) - 1).to_bytes(span // 8 + 1, "little"))
        for offset in self._open:
            if (index := offset - first) < span:
                bits[index >> 3] &= ~(1 << (index & 7))
        settled = int.from_bytes(bits, "little")
        if first >= self.start:
            settled |= int.from_bytes(self._inherited, "little") >> (first - self.start)
        return first, settled.to_bytes((settled.bit_length() + 7) // 8, "little")

    def _was_settled(self, offset: int) -> bool:
        index = offset - self.start
        return 0 <= index < 8 * len(self._inherited) and bool(self._inherited[index >> 3] >> (index & 7) & 1)


def _pack(bits: bytes) -> str:
    """As much of the bitmap's beginning as fits."""
    while len(bits) > _MAP_BYTES:
        if len(packed := zlib.compress(bits)) <= _MAP_BYTES:
            return f"{_COMPRESSED}{b64encode(packed).decode()}"
        bits = bits[: max(len(bits) // 2, _MAP_BYTES)]
    return f"{_PLAIN}{b64encode(bits).decode()}" if bits else ""


def _unpack(metadata: str) -> bytes:
    if metadata.startswith(_COMPRESSED):
        return zlib.decompressobj().decompress(b64decode(metadata.removeprefix(_COMPRESSED)), _SPAN_BYTES)
    return b64decode(metadata.removeprefix(_PLAIN)) if metadata.startswith(_PLAIN) else b""
