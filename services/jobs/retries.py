"""An operator's retry.

Failed messages are sent again first, in the order of their channel. Only then are aborts lifted and main jobs run
again, so that nothing newer passes them. What workers drop after that, the dispatcher sends on behind them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from ...schemas.errors import (
    AlreadyRetriedError,
    AnabranchError,
    ConflictError,
    DataExpiredError,
    InvalidError,
    NoReceiverError,
    NoScenarioError,
    ObservedError,
    OvertakenError,
    PreconditionFailedError,
)
from ...schemas.jobs.fold import Forest
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.operator_actions import (
    REPEAT_SECONDS,
    Retry,
    amend,
    find_earlier_failures,
    find_postponed,
    needs_no_retry,
    plan_rerun,
    plan_retry,
    repeats_a_retry,
)
from ...schemas.jobs.operator_models import BulkResult, RetryOptions
from ...schemas.jobs.tree import NOT_RETRIED, Leaf, Node, Root
from ...schemas.kafka.records import check_size
from ...store.database import Connection
from ...store.jobs import aborts, resolutions, retries, trees
from ...store.jobs.later_messages import find_overtaken
from ...store.registry import receivers
from ...streams.background.supervisor import for_each
from ..platform import Platform
from .messages import read_portions

_CHUNK = 1000
_REFUSALS: dict[type[AnabranchError], str] = {
    OvertakenError: (
        "a later message with the same key has been handled, or may have come through another partition or from a "
        "deleted job, and only `force` overwrites it"
    ),
    AlreadyRetriedError: (
        f"it was retried less than {REPEAT_SECONDS} s ago or that retry has not begun, and only `force` asks again"
    ),
    PreconditionFailedError: "it is not failed any more",
    DataExpiredError: "Kafka no longer has the message",
    NoScenarioError: "it has no code of its own to run again; for a pipeline, retry the tasks and start a new run",
    ObservedError: (
        "the receiver is somebody else's consumer group, and a record sent again would reach every group of its topic: "
        "handle the record in that system, and then resolve the job"
    ),
    NoReceiverError: "the receiver is retired or was never registered",
    ConflictError: "the subjob that failed was deleted, so resolve this job to clear it",
}


async def retry_job(
    platform: Platform, by: str, job: JobId, options: RetryOptions, payload: bytes | None = None
) -> BulkResult:
    """If everything that it would retry is refused, it raises the reason. `payload` mends a subjob's message."""
    if payload is not None and not job.receiver:
        raise InvalidError("only a receiver subjob has a payload to mend")
    result = await _Retrying(platform, by, options, payload).run([job])
    for error, reason in _REFUSALS.items():
        if not result.changed and error.code in result.refused:
            raise error(f"nothing was retried: {reason} ({result.refused[error.code]} of them)")
    return result


async def retry_jobs(platform: Platform, by: str, jobs: Sequence[JobId], options: RetryOptions) -> BulkResult:
    return await _Retrying(platform, by, options, None).run(jobs)


async def send_dropped_messages(platform: Platform) -> None:
    """Sends on the messages that workers have dropped for an abort since an operator lifted it."""
    await for_each(await retries.trees_with_redeliveries_due(platform.database), partial(_send_dropped_of, platform))


async def _send_dropped_of(platform: Platform, root: int) -> None:
    database = platform.database
    channels = {each.name: each.channel for each in await receivers.current(database)}
    for receiver, leaves in _in_channel_order(await retries.read_redeliveries_due(database, root)).items():
        if receiver not in channels:
            await retries.fail_redeliveries(database, leaves, f"{NOT_RETRIED}: {_REFUSALS[NoReceiverError]}")
            continue
        async for found, expired in read_portions(platform, channels[receiver], leaves):
            if await retries.redeliver(database, channels[receiver], found, None) < len(found):
                return  # A subjob has changed, and the order must be worked out afresh.
            if expired:
                await retries.fail_redeliveries(database, expired, f"{NOT_RETRIED}: {_REFUSALS[DataExpiredError]}")


class _Retrying:
    def __init__(self, platform: Platform, by: str, options: RetryOptions, payload: bytes | None) -> None:
        self._platform, self._database = platform, platform.database
        self._by, self._options, self._payload = by, options, payload
        self._plan = plan_rerun if options.rerun or payload is not None else plan_retry
        self._rerun: set[JobId] = set()
        self._refused: dict[JobId, str] = {}

    async def run(self, jobs: Sequence[JobId]) -> BulkResult:
        leaves, unfinished = dict[JobId, Leaf](), list[tuple[Sequence[JobId], Retry]]()
        postponed: set[JobId] = set()
        for chunk in chunks(jobs):
            async with self._database.transaction() as connection:
                forest, nodes = await trees.load_jobs(connection, chunk)
                if self._options.failed_only:
                    self._refuse(filter(needs_no_retry, nodes), PreconditionFailedError)
                    nodes = [job for job in nodes if not needs_no_retry(job)]
                plan = self._without_repeats(self._plan(forest, nodes), forest.now)
                self._refuse(plan.deleted, ConflictError)
                postponed |= (later := find_postponed(plan))
                if own := {job.id: job for job in plan.reruns if isinstance(job, Leaf) and job.id not in later}:
                    leaves |= own
                    unfinished.append(([job.id for job in nodes], plan))
                else:
                    await self._go_on(connection, forest, nodes, plan)
        if self._options.rerun:  # A main job that runs afresh stands for its subjobs too.
            whole = self._rerun | {job.id for _, plan in unfinished for job in plan.reruns if isinstance(job, Root)}
            leaves = {job: leaf for job, leaf in leaves.items() if JobId(job.root) not in whole}
        sent = len(postponed) + await self._send_again(leaves.values())
        for chunk, plan in unfinished:
            async with self._database.transaction() as connection:
                await self._go_on(connection, *await trees.load_jobs(connection, chunk), plan)

        resolved = 0
        if self._options.rerun:
            publishers = [job for job, leaf in leaves.items() if leaf.children and job not in self._refused]
            comment = "the job was run again from its start"
            for chunk in chunks([*self._rerun, *publishers]):
                resolved += await resolutions.resolve_below(
                    self._database, chunk, find_earlier_failures, self._by, comment
                )
        refused = Counter(self._refused.values())
        return BulkResult(matched=len(jobs), changed=sent + len(self._rerun), refused=refused, resolved=resolved)

    def _without_repeats(self, plan: Retry, now: int) -> Retry:
        if self._options.force:
            return plan
        repeats = {job for job in plan.reruns if repeats_a_retry(job, now)}
        self._refuse(repeats, AlreadyRetriedError)
        return plan._replace(reruns=[job for job in plan.reruns if job not in repeats])

    async def _send_again(self, leaves: Iterable[Leaf]) -> int:
        database, force, sent = self._database, self._options.force, 0
        known = {each.name: each for each in await receivers.current(database)}
        for receiver, line in _in_channel_order(leaves).items():
            if receiver not in known or known[receiver].spec.group:
                self._refuse(line, ObservedError if receiver in known else NoReceiverError)
                continue
            channel = known[receiver].channel
            if not force:
                overtaken = await find_overtaken(database, channel, receiver, line, queued_too=True)
                self._refuse((leaf for leaf in line if leaf.id in overtaken), OvertakenError)
                line = [leaf for leaf in line if leaf.id not in overtaken]
            async for found, expired in read_portions(self._platform, channel, line):
                self._refuse(expired, DataExpiredError)
                if self._payload is not None:
                    for message in found:
                        check_size(message.leaf.id.seq, message.content.key, self._payload)
                    found = [message._replace(mended=self._payload) for message in found]
                sent += await retries.redeliver(
                    database, channel, found, self._by, force=force, mend=self._payload is not None
                )
        return sent

    async def _go_on(self, connection: Connection, forest: Forest, jobs: Sequence[Node], planned: Retry) -> None:
        """Lifts the aborts, and runs the main jobs again. `planned` may be from an earlier transaction."""
        holds = [node for node in self._plan(forest, jobs).holds if node.id not in self._refused]
        await aborts.lift(connection, [*planned.holds, *holds])
        # Of two requests at once, only the first begins a new run.
        roots = [
            root
            for seen in planned.reruns
            if isinstance(seen, Root) and seen.id not in self._rerun
            if (root := forest.roots.get(seen.id.root)) and root.generation == seen.generation
        ]
        rerun = await retries.rerun_roots(connection, forest, roots, self._by, afresh=self._options.rerun)
        begun = {JobId(root) for root in rerun}
        self._rerun |= begun
        self._refuse((root for root in roots if root.id not in begun), NoScenarioError)
        if below := {job.id.root for job in planned.reruns if isinstance(job, Leaf) and job.id not in self._refused}:
            own = {job.id for job in planned.reruns}
            above = [job for job in jobs if job.id.root in below and job.id not in own and job.children]
            await trees.apply(connection, forest, [amend(forest, job, "retry", self._by) for job in above])
        await retries.resume_aborted(connection, forest, jobs, [node for node in holds if node.held], self._by)

    def _refuse(self, jobs: Iterable[Node], reason: type[AnabranchError]) -> None:
        self._refused |= {job.id: reason.code for job in jobs}


def chunks(jobs: Sequence[JobId]) -> list[Sequence[JobId]]:
    """As many jobs as one transaction of an operator's change takes."""
    return [jobs[first : first + _CHUNK] for first in range(0, len(jobs), _CHUNK)]


def _in_channel_order(leaves: Iterable[Leaf]) -> dict[str, list[Leaf]]:
    """By receiver. The order of a channel is the order of each of its keys."""
    lines: defaultdict[str, list[Leaf]] = defaultdict(list)
    for leaf in sorted(leaves, key=lambda leaf: (leaf.position or 0, leaf.id)):
        lines[leaf.id.receiver].append(leaf)
    return lines
