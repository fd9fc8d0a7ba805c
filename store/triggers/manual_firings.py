"""The firings that an operator asks for: a trigger that is run now, and a failed firing that is run again."""

from ...schemas.access import Caller
from ...schemas.errors import ConflictError, InvalidError, JobNotFoundError, NotFoundError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.models import JobInfo
from ...schemas.jobs.parameters import check_params
from ...schemas.triggers.firing_policy import Decision
from ...schemas.triggers.models import Firing, JobTrigger, RunRequest, TimeTrigger
from ...schemas.values.encoding import SECOND
from ..database import Connection, Database, read_clock
from ..idempotency import Key, once
from .firings import FiringInput, PendingFiring, describe_firings
from .job_triggers import fire_and_link, read_ended
from .polled_triggers import Arrival, firing_for
from .trigger_reads import flow_fault, lock_managed, targets_of
from .trigger_rows import Stored, open_jobs

_ONE = "select * from anabranch.firings where (trigger, scheduled) = ($1, $2)"
_LAST = "select max(scheduled) from anabranch.firings where trigger = $1"
_LATEST_ENDED = """
    select root from anabranch.main_jobs where flow = $1 and status::text = any($2) and department = any($3)
    order by root desc limit 1
"""
_NOTE = "update anabranch.triggers set fired = greatest(fired, $2), jobs = $3 where id = $1"


async def run_now(database: Database, caller: Caller, name: str, request: RunRequest, key: Key | None) -> Firing:
    """Fires a trigger once, even a disabled one, whatever its rule, its calendar and its `overlap` say."""

    async def run() -> bytes:
        if request.params and trigger.spec.pipeline:
            raise InvalidError("a pipeline's run takes no `params`")
        flow = (await targets_of(connection, [trigger.spec])).get(trigger.spec.target)
        if request.params and flow and trigger.caller.sees(flow.department):
            check_params(flow, whole := trigger.spec.params | request.params)
            request.params = {name: whole[name] for name in request.params}
        after = await _job_to_follow(connection, caller, trigger, request.job_id)
        at = max(await read_clock(connection), (await connection.fetchval(_LAST, trigger.id) or 0) + 1)
        given = FiringInput(about=f"run by {caller.name}", params=request.params, after=after)
        # Whole seconds are the moments of time triggers.
        return (await _fire(connection, _plain(trigger, at + (at % SECOND == 0), given))).model_dump_json().encode()

    async with database.transaction() as connection:
        trigger = await lock_managed(connection, caller, name)
        return Firing.model_validate_json(await once(connection, key, run))


async def run_again(database: Database, caller: Caller, name: str, firing_id: str) -> Firing:
    """Fires a `failed` firing again, for the same moment, record or job, with the trigger's present settings."""
    async with database.transaction() as connection:
        trigger = await lock_managed(connection, caller, name)
        number, _, moment = firing_id.partition("-")
        known = number == str(trigger.id) and moment.isascii() and moment.isdigit() and len(moment) < 19
        if not known or not (row := await connection.fetchrow(_ONE, trigger.id, int(moment))):
            raise NotFoundError(f"trigger {name!r} has no firing {firing_id!r}")
        if row["result"] != "failed":
            raise ConflictError(f"only a `failed` firing can be run again, and this one is `{row['result']}`")
        if row["input"] is None and trigger.spec.polled:
            raise ConflictError("no record is kept with it: to make up for one, run the trigger with `params`")
        given = FiringInput.model_validate_json(row["input"] or b'{"about": "run again"}')
        if given.record is None:
            return await _fire(connection, _plain(trigger, row["scheduled"], given))
        flow = (await targets_of(connection, [trigger.spec])).get(trigger.spec.target)
        if (fault := flow_fault(trigger, flow)) or flow is None:
            raise ConflictError(f"the trigger is faulty: {fault}")
        shot = firing_for(trigger, flow, row["scheduled"], Arrival(given.about, given.record))
        unmatched = Decision("skipped", f"{given.about}: it no longer matches")
        return await _fire(connection, shot or PendingFiring(trigger, row["scheduled"], unmatched))


def _plain(trigger: Stored, at: int, given: FiringInput) -> PendingFiring:
    jobs = trigger.spec.jobs if isinstance(trigger.spec, TimeTrigger) else 1
    return PendingFiring(trigger, at, Decision("started", given.about), jobs, trigger.spec.params | given.params, given)


async def _fire(connection: Connection, shot: PendingFiring) -> Firing:
    """A time or queue trigger's later firings take these jobs into account, as they do its others."""
    trigger = shot.trigger
    [started] = await fire_and_link(connection, [shot], await read_clock(connection))
    watched = [*await open_jobs(connection, [trigger.row]), *started] if trigger.spec.type in ("time", "queue") else []
    await connection.execute(_NOTE, trigger.id, 0 if trigger.spec.timing else shot.scheduled, watched)
    return (await describe_firings(connection, trigger, await connection.fetch(_ONE, trigger.id, shot.scheduled)))[0]


async def _job_to_follow(connection: Connection, caller: Caller, trigger: Stored, job_id: str | None) -> JobInfo | None:
    spec, departments = trigger.spec, [trigger.row["department"], trigger.row["after_department"]]
    if not isinstance(spec, JobTrigger):
        if job_id is not None:
            raise InvalidError("only a job trigger takes a `job_id`")
        return None
    if job_id is None:
        root: int | None = await connection.fetchval(_LATEST_ENDED, spec.after, spec.statuses, departments)
        return None if root is None else (await read_ended(connection, [root])).get(root)
    job = (await read_ended(connection, [root := JobId.parse(job_id).root])).get(root)
    if job is None or not caller.sees(job.department):
        raise JobNotFoundError(job_id)
    if job.id != job_id or job.flow != spec.after or job.department not in departments or not job.final:
        raise InvalidError(f"the trigger follows main jobs of flow {spec.after!r} that have ended, and this is not one")
    return job
