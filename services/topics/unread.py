"""Fails the records of an existing topic that one of our own receivers passed without getting them.

Compaction can remove a record after it has joined a window and before a receiver reads it, and leaves no other sign.
A receiver commits only what it has reported. So once the rollup has read all that was reported by then, a message
before the commit that has no subjob will never get one.
"""

from contextlib import suppress

from ...store.registry import receivers
from ...store.registry.receivers import Registration
from ...store.topics import settling, tracking
from ...store.topics.tracking import OutrunError, StoredProgress
from ...streams.background import watchdog
from ..platform import Platform


async def settle_passed(platform: Platform, registered: Registration) -> None:
    database, topic = platform.database, platform.cluster.topic_of(registered)
    state = await tracking.read(database, registered.channel)
    receiver = await receivers.find(database, registered.name)
    if receiver is None or receiver.registered != registered.registered:
        return
    progress = await StoredProgress.read(database, receiver)
    known = progress.follow(state.topic_id)
    if all(known.of(n, receiver.start_offset(n)).settled >= offset for n, offset in state.cursors.items()):
        return
    committed = await platform.progress.receiver_offsets(receiver)
    passed = {number: offset for (name, number), offset in committed.items() if name == topic}
    if (await platform.progress.topic_ids([topic])).get(topic) != state.topic_id:
        return
    await platform.progress.wait_for_rollup()
    with suppress(OutrunError):
        while await settling.advance(database, receiver, progress, passed):
            watchdog.tick()
