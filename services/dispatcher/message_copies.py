"""Copies the messages of failures that were reported without one, so that they can be retried once Kafka drops them."""

from ...store.kafka import message_copies
from ...streams.background.supervisor import for_each
from ..jobs.messages import read_portions
from ..platform import Platform


async def copy_due(platform: Platform) -> bool:
    """Returns whether more may be waiting."""
    due = await message_copies.due(platform.database)

    async def copy(channel: str | None) -> None:
        async for found, gone in read_portions(platform, channel, sorted(due[channel], key=lambda leaf: leaf.id)):
            await message_copies.keep(platform.database, found, [leaf.id for leaf in gone])

    await for_each(due, copy)
    return sum(map(len, due.values())) == message_copies.PORTION
