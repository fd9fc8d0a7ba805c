"""Status changes: packed for the outbox, and unpacked into the records of the status topic."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..jobs.fold import Folded, Forest
from ..jobs.ids import hex_id
from ..jobs.tree import Node, SourceNode, parent_of
from ..values.encoding import to_time

_FIELDS = "job_id", "root_id", "parent_id", "kind", "flow", "name", "status", "previous", "version", "at"
_Change: Any = msgspec.defstruct("Change", _FIELDS, gc=False)
_encode = msgspec.json.Encoder().encode


def name_of(node: Node, flow: str) -> str:
    return node.path.rpartition("/")[2] if isinstance(node, SourceNode) else node.id.receiver or flow


def pack_changes(forest: Forest, folded: Folded) -> bytes | None:
    """A subjob that is first heard of as `done` or `skipped` takes only its seq."""
    fresh = [
        (str(place.id), forest.roots[root.id].flow, receiver, [row[0] for row in rows], outcome.status)
        for root, place, receiver, outcome, rows, *_ in folded.fresh
    ]
    others: list[tuple[object, ...]] = []
    for node, previous in folded.touched:
        if node.status != previous:
            flow, parent = forest.roots[node.id.root].flow, parent_of(node)
            place = str(node.id), hex_id(node.id.root), parent and str(parent), node.id.kind
            others.append((*place, flow, name_of(node, flow), node.status, previous, node.version))
    return _encode((to_time(forest.now), fresh, others)) if fresh or others else None


def unpack_changes(packed: bytes) -> Iterator[tuple[bytes, list[bytes]]]:
    """Yields a key and the values to publish under it, children before their parents."""
    at, fresh, others = msgspec.json.decode(packed)
    for source, flow, receiver, seqs, *stated in fresh:
        root, status = source.partition("-")[0], stated[0] if stated else "done"  # 0.1.0 packed no other status.
        # No name can hold a percent sign, so the record serves as a format.
        template = _encode(
            _Change(f"{source}-%d-{receiver}", root, source, "receiver", flow, receiver, status, None, 1, at)
        )
        yield root.encode(), [template % seq for seq in seqs]
    for values in others:
        yield values[1].encode(), [_encode(_Change(*values, at))]
