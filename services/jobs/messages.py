"""Reads subjobs' messages back, from our own copies or else from Kafka."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Sequence

from ...schemas.errors import TooLargeError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.replays import REPLAY_SOURCE
from ...schemas.jobs.tree import Leaf
from ...schemas.kafka.records import stored_key
from ...store.jobs import adoption
from ...store.jobs.job_reads import read_rows
from ...store.jobs.job_rows import read_leaf
from ...store.kafka.stored_messages import Redelivery, read_copies, read_mended, with_latest_mends
from ...store.registry import channels
from ...streams.consuming.read_by_offset import find_messages
from ..platform import Platform

_PORTION_MESSAGES = 1000
_PORTION_BYTES = 16_000_000


async def read_portions(
    platform: Platform, channel: str | None, leaves: Sequence[Leaf]
) -> AsyncGenerator[tuple[list[Redelivery], list[Leaf]]]:
    """In order and in portions of a bounded size: the messages that still exist, and the subjobs that have none."""
    first, count = 0, _PORTION_MESSAGES
    while portion := leaves[first : first + count]:
        try:
            found = await _read(platform, channel, portion)
        except TooLargeError:
            count = max(len(portion) // 4, 1)
            continue
        have = {message.leaf for message in found}
        if sum(message.content.size + len(message.mended or b"") for message in found) < _PORTION_BYTES / 4:
            count = min(count * 2, _PORTION_MESSAGES)
        first += len(portion)
        yield found, [leaf for leaf in portion if leaf not in have]


async def read_message(platform: Platform, channel: str | None, job: JobId) -> Redelivery | None:
    """With the payload that a retry would send. None if the subjob or its message is gone."""
    leaves = [read_leaf(row) for row in await read_rows(platform.database, "receiver", [job])]
    found = await _read(platform, channel, leaves) if leaves else []
    return next(iter(await with_latest_mends(platform.database, channel, found) if channel else found), None)


async def _read(platform: Platform, channel: str | None, leaves: Sequence[Leaf]) -> list[Redelivery]:
    database, ids = platform.database, [leaf.id for leaf in leaves]
    most = _PORTION_BYTES if len(leaves) > 1 else sys.maxsize
    copies = await read_copies(database, ids, most)
    mended = await read_mended(database, copies, most) if copies else {}
    wanted = {(leaf.parent, leaf.id.seq): leaf.position for leaf in leaves if leaf.id not in copies}
    found = {}
    if channel and wanted:
        places = await adoption.positions(database, channel, {source.root for source, _ in wanted})
        plain = {message: places[root] for message in wanted if (root := message[0].root) in places}
        # A replayed record's headers name its first tree.
        plain |= {message: at for message, at in wanted.items() if message[0].source == REPLAY_SOURCE}
        wanted |= {message: at for message, at in plain.items() if at is not None}
        adopted = {at: message for message in plain if (at := wanted[message]) is not None}
        known = await channels.find(database, channel)
        existing = known.topic if known else None
        found = await asyncio.to_thread(find_messages, platform.cluster, channel, wanted, adopted, most, existing)
    messages: list[Redelivery] = []
    for leaf in leaves:
        if leaf.id in copies:
            messages.append(Redelivery(leaf, copies[leaf.id], leaf.position, mended.get(leaf.id)))
        elif (message := found.get((leaf.parent, leaf.id.seq))) and (
            leaf.id.source != REPLAY_SOURCE or stored_key(message.content.key) == leaf.key
        ):
            messages.append(Redelivery(leaf, *message))
    return messages
