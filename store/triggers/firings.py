"""Firings. A firing's record, its jobs and its Kafka event are written in one transaction."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict

from ...schemas.errors import AnabranchError, PipelineNotFoundError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.models import JobInfo
from ...schemas.kafka.records import Content
from ...schemas.triggers.firing_policy import Decision
from ...schemas.triggers.models import FiredJob, Firing, FiringEvent, FiringQuery
from ...schemas.values.encoding import clip, encode, to_time
from .. import outbox
from ..database import Connection, Database, Row
from ..jobs.create import Start, insert_jobs
from ..maintenance.retention import micros_of_days
from ..pipelines import pipeline_runs
from ..sql import array_text, transpose
from .trigger_rows import Stored, usual_request

TOPIC = "triggers"

_RECORD = """
    insert into anabranch.firings (trigger, scheduled, recorded, in_sequence, result, jobs, detail, input)
    select trigger, scheduled, $8, in_sequence, result, jobs::bigint[], detail, input
    from unnest($1::bigint[], $2::bigint[], $3::boolean[], $4::text[], $5::text[], $6::bytea[], $7::bytea[])
        as new (trigger, scheduled, in_sequence, result, jobs, detail, input)
    on conflict (trigger, scheduled) do update set recorded = $8, in_sequence = excluded.in_sequence,
        result = excluded.result, jobs = excluded.jobs, detail = excluded.detail, input = excluded.input
"""
_WAITING = "select scheduled, anabranch.clock() from anabranch.firings where trigger = $1 and result = 'waiting'"
_LIST = """
    select * from anabranch.firings where trigger = $1 and scheduled < $2 and coalesce(result = $3, true)
    order by scheduled desc limit $4
"""
_JOBS = "select root, flow, robot, status from anabranch.main_jobs where root = any($1)"
# A firing whose trigger is in use is left for the next round, so that this never waits for a lock.
_FORGET = """
    with old as materialized (
        select trigger, scheduled from anabranch.firings
        where result <> 'waiting' and recorded < anabranch.clock() - $1 order by recorded limit 20000
    ), free as materialized (
        select id from anabranch.triggers where id in (select trigger from old) for no key update skip locked
    ), gone as (
        delete from anabranch.firings as firing using old
        where (firing.trigger, firing.scheduled) = (old.trigger, old.scheduled) and recorded < anabranch.clock() - $1
            and (old.trigger in (select id from free) or old.trigger not in (select id from anabranch.triggers))
        returning firing.trigger, firing.scheduled, result
    ), noted as (
        update anabranch.triggers set forgotten = range_merge(forgotten, span) from (
            select trigger, int8range(min(scheduled), max(scheduled), '[]') as span
            from gone where result = 'started' group by 1
        ) as spans where id = trigger
    )
    select count(*) from gone
"""


class FiringInput(BaseModel):
    """What a firing was for, beside its trigger's settings."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    about: str
    record: bytes | None = None
    params: dict[str, Any] = {}
    after: JobInfo | None = None


class PendingFiring(NamedTuple):
    """A firing to record. Its trigger is locked."""

    trigger: Stored
    scheduled: int
    decision: Decision
    jobs: int = 1
    """How many to start, if the decision is to start any."""
    params: dict[str, Any] | None = None
    """In place of the trigger's own."""
    input: FiringInput | None = None
    """It is kept if the firing fails."""


async def fire(connection: Connection, shots: Sequence[PendingFiring], now: int) -> list[list[int]]:
    """Returns each firing's jobs. One whose jobs are refused is recorded as `failed`, and the others go ahead."""
    if not shots:
        return []
    shots = [_unless_unconfirmed(shot) for shot in shots]
    flows = [shot for shot in shots if shot.decision.result == "started" and shot.trigger.spec.flow]
    starts = [start for shot in flows for start in [_start(shot)] * shot.jobs]
    made = iter(await insert_jobs(connection, starts) if starts else ())
    recorded, results = to_time(now), list[list[int]]()
    rows, events = list[tuple[Any, ...]](), list[tuple[str, int, Content]]()
    for trigger, scheduled, decision, count, _, given in shots:
        roots, about = list[int](), decision.detail
        if decision.result == "started" and trigger.spec.pipeline:
            roots, decision = await _run_pipeline(connection, trigger, scheduled, decision)
        for job in islice(made, count if decision.result == "started" and trigger.spec.flow else 0):
            if isinstance(job, AnabranchError):
                decision = Decision("failed", clip(f"{about}: {job}" if about else str(job), 1000))
            else:
                roots.append(job[0].id.root)
        ids, (result, detail, in_sequence) = [str(JobId(root)) for root in roots], decision
        results.append(roots)
        kept = given.model_dump_json().encode() if given and result == "failed" else None
        rows.append((trigger.id, scheduled, in_sequence, result, array_text(roots), detail and detail.encode(), kept))
        event = FiringEvent(
            **_names(trigger, scheduled), recorded_at=recorded, result=result, detail=detail, job_ids=ids
        )
        events.append((TOPIC, -1, Content(key=trigger.name.encode(), value=encode(event), headers=[])))
    await connection.execute(_RECORD, *transpose(rows), now)
    await outbox.add_records(connection, events)
    return results


async def drop_waiting(connection: Connection, trigger: Stored, reason: str) -> None:
    if rows := await connection.fetch(_WAITING, trigger.id):
        shots = [PendingFiring(trigger, row[0], Decision("skipped", reason)) for row in rows]
        await fire(connection, shots, rows[0][1])


async def list_firings(database: Database, trigger: Stored, query: FiringQuery) -> list[Firing]:
    """The newest first, and up to one more than the page holds."""
    rows = await database.search(_LIST, trigger.id, query.number(2**63 - 1), query.result, query.limit + 1)
    return await describe_firings(database, trigger, rows)


async def describe_firings(source: Database | Connection, trigger: Stored, rows: Sequence[Row]) -> list[Firing]:
    jobs = {
        row["root"]: FiredJob(id=str(JobId(row["root"])), flow=row["flow"], robot=row["robot"], status=row["status"])
        for row in await source.fetch(_JOBS, [root for row in rows for root in row["jobs"]])
    }
    return [
        Firing(
            **_names(trigger, row["scheduled"]),
            recorded_at=to_time(row["recorded"]),
            result=row["result"],
            detail=row["detail"] and row["detail"].decode(),
            job_ids=[str(JobId(root)) for root in row["jobs"]],
            jobs=[jobs[root] for root in row["jobs"] if root in jobs],
        )
        for row in rows
    ]


async def forget_old(database: Database, days: float) -> int:
    async with database.transaction() as connection:
        return await connection.fetchval(_FORGET, micros_of_days(days))


async def _run_pipeline(
    connection: Connection, trigger: Stored, scheduled: int, decision: Decision
) -> tuple[list[int], Decision]:
    spec = trigger.spec
    options: dict[str, Any] = {
        "priority": spec.priority,
        "max_run_time": spec.max_run_time,
        "department": spec.department,
    }
    try:
        job = await pipeline_runs.start(
            connection, trigger.caller, spec.pipeline or "", spec.launch, scheduled, **options
        )
    except PipelineNotFoundError as error:
        return [], Decision("failed", str(error))
    if not job:
        return [], Decision("skipped", "the pipeline is disabled, or a run is in progress")
    return [int(job.id, 16)], decision


def _unless_unconfirmed(shot: PendingFiring) -> PendingFiring:
    cause = shot.trigger.row["unconfirmed"]
    return shot._replace(decision=Decision("failed", cause)) if cause and shot.decision.result == "started" else shot


def _start(shot: PendingFiring) -> Start:
    spec = shot.trigger.spec
    request = usual_request(shot.trigger.row["spec"]) if shot.params is None else spec.job_request(shot.params)
    return Start(request, shot.trigger.caller, spec.launch, shot.scheduled, after=shot.input and shot.input.after)


def _names(trigger: Stored, scheduled: int) -> dict[str, Any]:
    zone = trigger.spec.timezone
    at = to_time(scheduled).astimezone(ZoneInfo(zone))
    return {"id": f"{trigger.id}-{scheduled}", "trigger": trigger.name, "scheduled_at": at, "timezone": zone}
