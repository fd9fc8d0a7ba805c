"""Records that could not be understood."""

from collections.abc import Sequence

from ..schemas.limits import COPY_BYTES
from ..schemas.records import Content, Rejection
from ..schemas.values import clip
from . import outbox
from .database import Connection

_ADD = """
    insert into anabranch.rejected (topic, partition, "offset", reason, content) values ($1, $2, $3, $4, $5)
    on conflict do nothing returning true
"""


async def reject(connection: Connection, rejections: Sequence[Rejection]) -> None:
    """Keeps each record and queues it for the rejected topic, once however many readers met it."""
    records: list[tuple[str, int, Content]] = []
    for topic, partition, offset, content, reason in sorted(rejections, key=lambda rejection: rejection[:3]):
        if content.size > COPY_BYTES:
            content = Content(key=None, value=(content.value or b"")[:COPY_BYTES])
            reason = f"{reason} (only the value's first {COPY_BYTES:,} bytes are kept)"
        text = clip(reason, 2000).encode()
        if await connection.fetchval(_ADD, topic, partition, offset, text, content.model_dump_json().encode()):
            origin = [
                ("anabranch-reason", text),
                ("anabranch-topic", topic.encode()),
                ("anabranch-partition", b"%d" % partition),
                ("anabranch-offset", b"%d" % offset),
            ]
            records.append(("rejected", -1, content.model_copy(update={"headers": [*content.headers, *origin]})))
    await outbox.add_records(connection, records)
