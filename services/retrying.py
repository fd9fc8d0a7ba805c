"""An operator's retry, and the request data that it needs."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..schemas.errors import AnabranchError, DataExpiredError, NoReceiverError, OvertakenError
from ..schemas.fold import Forest
from ..schemas.ids import JobId
from ..schemas.jobs import RetryRequest
from ..schemas.retrying import retry_targets
from ..schemas.tree import Leaf, Root
from ..store import receivers, retries
from ..streams.lookup import MessageId, find_messages
from .platform import Platform

_CHUNK = 1000
_REFUSALS: dict[type[AnabranchError], str] = {
    OvertakenError: "a later message with the same key has been handled, and only `force` overwrites it",
    DataExpiredError: "Kafka no longer has the message",
    NoReceiverError: "the receiver is retired or was never registered",
}


async def retry_job(platform: Platform, job: JobId, request: RetryRequest) -> tuple[int, Counter[str]]:
    """Returns how many jobs will run again, and how many were refused by the reason's code.

    If all of them are refused, it raises the reason.
    """
    database = platform.database
    forest, node = await retries.load_job(database, job)
    targets = retry_targets(forest, node, rerun=request.rerun)
    if targets and isinstance(targets[0], Root):
        return await retries.rerun_root(database, targets[0]), Counter()

    by_receiver: defaultdict[str, list[Leaf]] = defaultdict(list)
    for leaf in targets:
        assert isinstance(leaf, Leaf)
        by_receiver[leaf.id.receiver].append(leaf)
    channels = {each.name: each.channel for each in await receivers.current(database)}
    retried, refused = 0, Counter[str]()
    for receiver, leaves in by_receiver.items():
        if (channel := channels.get(receiver)) is None:
            refused[NoReceiverError.code] += len(leaves)
            continue
        overtaken = set[JobId]() if request.force else await retries.find_overtaken(database, channel, receiver, leaves)
        refused[OvertakenError.code] += len(overtaken)
        # In the order of the channel, which is each key's order.
        leaves = sorted((leaf for leaf in leaves if leaf.id not in overtaken), key=lambda x: (x.position or 0, x.id))
        for first in range(0, len(leaves), _CHUNK):
            chunk = leaves[first : first + _CHUNK]
            found = await read_messages(platform, channel, forest, chunk)
            refused[DataExpiredError.code] += len(chunk) - len(found)
            retried += await retries.redeliver(database, job.root, found)
    if (refused := +refused) and not retried:
        error, reason = next(item for item in _REFUSALS.items() if item[0].code in refused)
        raise error(f"nothing was retried: {reason} ({refused[error.code]} of {len(targets)})")
    return retried, refused


async def read_messages(
    platform: Platform, channel: str | None, forest: Forest, leaves: Sequence[Leaf]
) -> list[retries.Redelivery]:
    """The messages of those of the subjobs whose messages still exist, from our copies or else from Kafka."""
    copies = await retries.read_copies(platform.database, [leaf.id for leaf in leaves])
    wanted = {_message_id(leaf): leaf.position for leaf in leaves if leaf.id not in copies}
    found = await asyncio.to_thread(find_messages, platform.cluster, channel, wanted) if channel and wanted else {}
    messages: list[retries.Redelivery] = []
    for leaf in leaves:
        source = forest.sources[_message_id(leaf)[0]]
        if leaf.id in copies:
            messages.append(retries.Redelivery(leaf, source, copies[leaf.id], leaf.position))
        elif message := found.get(_message_id(leaf)):
            messages.append(retries.Redelivery(leaf, source, *message))
    return messages


def _message_id(leaf: Leaf) -> MessageId:
    return JobId(leaf.id.root, leaf.id.source), leaf.id.seq
