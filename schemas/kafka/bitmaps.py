"""Bitmaps of the records that are settled beyond an offset, and their form in a commit's metadata."""

import zlib
from base64 import b64decode, b64encode

MOST_BITS = 8_000_000

_PLAIN, _COMPRESSED = "anabranch:", "anabranch-z:"
_PACKED_BYTES = 3000  # Kafka keeps 4096 bytes beside a committed offset.


def is_set(bits: bytes, index: int) -> bool:
    return 0 <= index < 8 * len(bits) and bool(bits[index >> 3] >> (index & 7) & 1)


def pack(bits: bytes) -> str:
    """As much of the bitmap's beginning as fits."""
    while len(bits) > _PACKED_BYTES:
        if len(packed := zlib.compress(bits)) <= _PACKED_BYTES:
            return f"{_COMPRESSED}{b64encode(packed).decode()}"
        bits = bits[: max(len(bits) // 2, _PACKED_BYTES)]
    return f"{_PLAIN}{b64encode(bits).decode()}" if bits else ""


def unpack(metadata: str) -> bytes:
    """Metadata that holds no sound bitmap settles nothing."""
    try:
        if metadata.startswith(_COMPRESSED):
            return zlib.decompressobj().decompress(b64decode(metadata.removeprefix(_COMPRESSED)), MOST_BITS // 8)
        return b64decode(metadata.removeprefix(_PLAIN)) if metadata.startswith(_PLAIN) else b""
    except (ValueError, zlib.error):
        return b""
