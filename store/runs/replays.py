"""Replays. A portion's subjobs, its records in the outbox and the place that the replay has reached commit together."""

from collections.abc import Sequence
from typing import NamedTuple

from ...schemas.access import Caller
from ...schemas.errors import ConflictError, InvalidError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.models import JobInfo, JobRequest
from ...schemas.jobs.replays import MAYBE_OVERTAKEN, OVERTAKEN, REPLAY_SOURCE, ReplayPlan, ReplayRequest, replay_place
from ...schemas.jobs.reports import LeafReport, Report, RootReport, SourceReport
from ...schemas.jobs.status import FINAL
from ...schemas.jobs.tree import Leaf, Outcome, SourceNode
from ...schemas.kafka.records import Content, split_position, stored_key
from ...schemas.values.encoding import SECOND, encode
from ...schemas.values.stored import read_stored
from .. import outbox
from ..database import Connection, Database
from ..idempotency import Key, once
from ..jobs import trees
from ..jobs.blocks import subjobs
from ..jobs.create import Start, create_jobs
from ..jobs.job_rows import read_source
from ..jobs.later_messages import Overtaking, judge_overtaking
from ..jobs.retries import retry_record
from ..kafka.run_floor import NEXT_RUN
from ..kafka.stored_messages import Redelivery, lock_mends, store_mend, with_latest_mends
from ..registry.receivers import Registration

_WAITING_ENTRIES = 5000
_CLAIM = f"""
    update anabranch.replays set due = anabranch.clock() + {30 * SECOND} where root = (
        select root from anabranch.replays
        where due <= anabranch.clock() and not exists (
            select from anabranch.outbox where topic = 'retry.' || receiver offset {_WAITING_ENTRIES}
        )
        order by due, root limit 1 for update skip locked
    )
    returning root, receiver, plan
"""
_SOURCES = "select * from anabranch.sources where root = $1 and $2::bigint in (0, source) and channel = $3"
_PLAIN_IS_OPEN = "select finished is null from anabranch.main_jobs where root = $1 and standalone and launch = 'event'"
_POSITIONS = f"""
    select min(position), max(position), count(distinct position)
    from {subjobs("root = $1 and $2::bigint in (0, source)")} as job
    where position is not null group by position >> 48
"""


class Replaying(NamedTuple):
    root: int
    receiver: str
    stored: bytes

    @property
    def plan(self) -> ReplayPlan:
        return read_stored(ReplayPlan, self.stored)


class PastMessage(NamedTuple):
    content: Content
    position: int
    published: int
    key: bytes | None
    """As its subjobs show it, which depends on the channel's `key_format`."""


async def count_messages(database: Database, job: JobId, channel: str) -> int:
    """How many messages the job is known to have published there. Raises InvalidError if it has no source there."""
    sources = [read_source(row) for row in await database.fetch(_SOURCES, job.root, job.source, channel)]
    if job.receiver or not (sources := [each for each in sources if each.id.source != REPLAY_SOURCE]):
        raise InvalidError(f"job {job} is not a main job or a source that has published to the channel {channel!r}")
    return sum(each.sent for each in sources)


async def plain_spans(database: Database, job: JobId, messages: int) -> dict[int, tuple[int, int]] | None:
    """Where a tree's records lie, if the platform made it for records that have no headers to name it.

    Only its subjobs say that, so it raises ConflictError while some of its `messages` may still be without one.
    """
    if (is_open := await database.fetchval(_PLAIN_IS_OPEN, job.root)) is None:
        return None
    rows = await database.search(_POSITIONS, job.root, job.source)
    if is_open and not 0 < messages <= sum(row["count"] for row in rows):
        raise ConflictError(
            f"job {job} is still open, and not all of its records are known yet: wait, or replay their time range"
        )
    if not rows:
        raise InvalidError(f"no subjob of job {job} says where its records are: replay their time range instead")
    ends = [(split_position(row["min"]), split_position(row["max"])) for row in rows]
    return {partition: (first, last + 1) for (partition, first), (_, last) in ends}


async def begin(
    database: Database, caller: Caller, receiver: Registration, asked: ReplayRequest, plan: ReplayPlan, key: Key | None
) -> JobInfo:
    async def create() -> bytes:
        params = {"receiver": receiver.name} | asked.model_dump(mode="json", exclude_none=True)
        name, department = f"replay-{receiver.name}"[:100], receiver.spec.department
        request = JobRequest(flow=name, params=params, external=True, department=department)
        [job] = await create_jobs(connection, [Start(request, caller, standalone=True)])
        query = "insert into anabranch.replays (root, receiver, plan) values ($1, $2, $3)"
        await connection.execute(query, JobId.parse(job.id).root, receiver.name, encode(plan))
        return encode(job)

    async with database.transaction() as connection:
        return JobInfo.model_validate_json(await once(connection, key, create))


async def claim(database: Database) -> Replaying | None:
    """The replay that has waited longest, unless the relay is behind with it. The lease only saves work."""
    return next((Replaying(*row) for row in await database.fetch(_CLAIM)), None)


async def advance(database: Database, replay: Replaying, messages: Sequence[PastMessage], plan: ReplayPlan) -> None:
    """Sends the messages, after which `plan` is what is left. It does nothing if another copy got there first."""
    place, first = replay_place(replay.root), replay.plan.sent
    # A subjob's first time is its message's, which tells it from later ones on other partitions or in deleted trees.
    leaves = [
        Leaf(
            JobId(*place.id[:2], replay.receiver, seq),
            history=[(each.published, None, "")],
            key=stored_key(each.key),
            position=each.position,
        )
        for seq, each in enumerate(messages, first)
    ]
    originals = [Redelivery(leaf, each.content, leaf.position) for leaf, each in zip(leaves, messages, strict=True)]
    overtaken = Overtaking(set(), set())
    if not plan.force:  # A worker judges again when each would run. An outside consumer does not.
        overtaken = await judge_overtaking(database, plan.channel, replay.receiver, leaves, queued_too=False)
    async with database.transaction() as connection:
        await lock_mends(connection, replay.receiver, to_change=False)
        again = await with_latest_mends(connection, plan.channel, originals)
        forest = await trees.lock(connection, [replay.root])
        if (
            await connection.fetchval("select plan from anabranch.replays where root = $1", replay.root)
            != replay.stored
        ):
            return None
        if not (root := forest.roots.get(replay.root)):
            return await _forget(connection, replay)
        await trees.load_sources(connection, forest, [place.id])
        if root.outcome.status in FINAL or ((known := forest.sources.get(place.id)) and known.held):
            leaves, plan = [], plan.model_copy(update={"spans": {}, "loss": "it was stopped before it had read all"})
        plan.sent, run = first + len(leaves), await connection.fetchval(f"select {NEXT_RUN}")
        source = SourceNode(place.id, path=place.path)
        reports, records = _progress(replay, plan, forest.now), list[tuple[str, int, Content]]()
        for leaf, message, redelivery in zip(leaves, messages, again, strict=False):
            # Even one that is not sent begins like this, since a retry of it needs its message's time.
            outcome, at = Outcome(run, 0, "retry"), min(message.published, forest.now)
            queued = LeafReport(place.root, place, *leaf.id[2:], outcome, at, forest.now, leaf.key, leaf.position)
            reports.append(queued)
            if redelivery.mended is not None:
                await store_mend(connection, redelivery)
            if refusal := _refusal(overtaken, leaf.id, run):
                reports.append(queued._replace(outcome=refusal, at=forest.now))
            else:
                record = retry_record(redelivery, source, run, 0, force=plan.force)
                records.append((f"retry.{replay.receiver}", split_position(message.position)[0], record))
        await trees.apply(connection, forest, reports)
        await outbox.add_records(connection, records)
        if not plan.spans:
            return await _forget(connection, replay)
        query = "update anabranch.replays set plan = $2, due = anabranch.clock() where root = $1"
        await connection.execute(query, replay.root, encode(plan))
    return None


def _refusal(overtaken: Overtaking, job: JobId, run: int) -> Outcome | None:
    """One in doubt may be its key's latest, so to skip it could make the replay `done` with a record missing."""
    if job in overtaken.sure:
        return Outcome(run, 1, "skipped", 0, {"result": OVERTAKEN})
    return Outcome(run, 1, "error", 0, {"error": MAYBE_OVERTAKEN}) if job in overtaken.doubtful else None


def _progress(replay: Replaying, plan: ReplayPlan, now: int) -> list[Report]:
    """The source's count so far and, once all is read, its close and the end of the job's own work."""
    place, error = replay_place(replay.root), None if plan.spans else plan.error
    detail = {"receivers": [replay.receiver]} | ({"error": error} if error else {})
    status = "running" if plan.spans else "error" if error else "done"
    reports: list[Report] = [
        SourceReport(place.root, place, plan.channel, Outcome(0, 1, status, plan.sent, detail), now)
    ]
    if not plan.spans:
        own = {"error": error} if error else {"result": {"messages": plan.sent}}
        reports.append(RootReport(place.root, Outcome(0, 1, status, 1, own), now))
    return reports


async def _forget(connection: Connection, replay: Replaying) -> None:
    await connection.execute("delete from anabranch.replays where root = $1", replay.root)
