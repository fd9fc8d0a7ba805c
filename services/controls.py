"""An operator's changes to jobs, one or many."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..schemas.access import Caller
from ..schemas.controls import plan_retry
from ..schemas.errors import (
    AnabranchError,
    CountChangedError,
    DataExpiredError,
    NoReceiverError,
    NoScenarioError,
    OvertakenError,
    TooLargeError,
)
from ..schemas.ids import JobId
from ..schemas.limits import BULK_JOBS
from ..schemas.operating import BulkRequest, BulkResult, RetryRequest
from ..schemas.tree import Leaf, Root
from ..store import adoption, controls, receivers, retries, trees
from ..store.listing import list_ids
from ..store.views import read_roots
from ..streams.lookup import find_messages
from .platform import Platform

_CHUNK = 1000
_REFUSALS: dict[type[AnabranchError], str] = {
    OvertakenError: "a later message with the same key has been handled, and only `force` overwrites it",
    DataExpiredError: "Kafka no longer has the message",
    NoScenarioError: "it has no code of its own to run again; for a pipeline, retry the tasks and start a new run",
    NoReceiverError: "the receiver is retired or was never registered",
}


async def change_jobs(platform: Platform, caller: Caller, request: BulkRequest) -> BulkResult:
    """Works a portion at a time, so that the rollup is never kept waiting for long."""
    jobs = await _select(platform, caller, request)
    if request.action == "retry":
        return await _retry(platform, caller, jobs, request)
    changed = 0
    for first in range(0, len(jobs), _CHUNK):
        chunk = jobs[first : first + _CHUNK]
        async with platform.database.transaction() as connection:
            if request.priority is not None:
                changed += await controls.set_priority(connection, chunk, request.priority, caller.name)
            else:
                act = controls.abort if request.action == "abort" else controls.delete
                changed += await act(connection, chunk, caller.name)
    return BulkResult(matched=len(jobs), changed=changed)


async def retry_job(platform: Platform, caller: Caller, job: JobId, request: RetryRequest) -> BulkResult:
    """If everything that it would retry is refused, it raises the reason."""
    result = await _retry(platform, caller, [job], request)
    for error, reason in _REFUSALS.items():
        if not result.changed and error.code in result.refused:
            raise error(f"nothing was retried: {reason} ({result.refused[error.code]} of them)")
    return result


async def read_messages(platform: Platform, channel: str | None, leaves: Sequence[Leaf]) -> list[retries.Redelivery]:
    """The messages of those of the subjobs whose messages still exist, from our copies or else from Kafka."""
    copies = await retries.read_copies(platform.database, [leaf.id for leaf in leaves])
    wanted = {(leaf.parent, leaf.id.seq): leaf.position for leaf in leaves if leaf.id not in copies}
    found = {}
    if channel and wanted:
        places = await adoption.positions(platform.database, channel, {source.root for source, _ in wanted})
        adopted = {places[message[0].root]: message for message in wanted if message[0].root in places}
        wanted |= {message: at for at, message in adopted.items()}
        found = await asyncio.to_thread(find_messages, platform.cluster, channel, wanted, adopted)
    messages: list[retries.Redelivery] = []
    for leaf in leaves:
        if leaf.id in copies:
            messages.append(retries.Redelivery(leaf, copies[leaf.id], leaf.position))
        elif message := found.get((leaf.parent, leaf.id.seq)):
            messages.append(retries.Redelivery(leaf, *message))
    return messages


async def _select(platform: Platform, caller: Caller, request: BulkRequest) -> list[JobId]:
    if request.filter is None:
        named = {JobId.parse(job) for job in request.ids or ()}
        roots = await read_roots(platform.database, {job.root for job in named})
        return sorted(job for job in named if job.root in roots and caller.sees(roots[job.root].department))
    jobs = await list_ids(platform.database, caller, request.filter, BULK_JOBS + 1)
    if len(jobs) > BULK_JOBS:
        raise TooLargeError(f"more jobs match than the limit of {BULK_JOBS:,}: narrow the filter")
    if len(jobs) > (request.count or 0):
        raise CountChangedError(f"{len(jobs)} jobs match now, and not {request.count}: nothing was changed")
    return sorted(jobs)


async def _retry(platform: Platform, caller: Caller, jobs: Sequence[JobId], request: RetryRequest) -> BulkResult:
    database, retried, rerun, refused = platform.database, 0, set[int](), Counter[str]()
    by_receiver: defaultdict[str, dict[JobId, Leaf]] = defaultdict(dict)
    for first in range(0, len(jobs), _CHUNK):
        async with database.transaction() as connection:
            chunk = [job for job in jobs[first : first + _CHUNK] if job.root not in rerun]
            forest, nodes = await trees.load_jobs(connection, chunk)
            plan = plan_retry(forest, nodes, rerun=request.rerun)
            roots = [job for job in plan.reruns if isinstance(job, Root)]
            begun = await retries.rerun_roots(connection, forest, roots, caller.name)
            await retries.let_go_on(connection, forest, nodes, plan.lifts, caller.name)
        rerun.update(begun)
        refused[NoScenarioError.code] += len(roots) - len(begun)
        for leaf in plan.reruns:
            if isinstance(leaf, Leaf):
                by_receiver[leaf.id.receiver][leaf.id] = leaf

    channels = {each.name: each.channel for each in await receivers.current(database)}
    for receiver, by_id in by_receiver.items():
        leaves = list(by_id.values())
        if (channel := channels.get(receiver)) is None:
            refused[NoReceiverError.code] += len(leaves)
            continue
        overtaken = set[JobId]() if request.force else await retries.find_overtaken(database, channel, receiver, leaves)
        refused[OvertakenError.code] += len(overtaken)
        # In the order of the channel, which is each key's order.
        leaves.sort(key=lambda leaf: (leaf.position or 0, leaf.id))
        leaves = [leaf for leaf in leaves if leaf.id not in overtaken]
        for first in range(0, len(leaves), _CHUNK):
            found = await read_messages(platform, channel, portion := leaves[first : first + _CHUNK])
            refused[DataExpiredError.code] += len(portion) - len(found)
            retried += await retries.redeliver(database, found, caller.name)
    return BulkResult(matched=len(jobs), changed=retried + len(rerun), refused=+refused)
