"""Turns what happens into notices for the alerts that cover it. Each thing is noticed once, by whichever copy."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b

from ...schemas.access import PLATFORM, Caller
from ...schemas.alerts import DIGEST_NOTICES, Notice, about_tree, commonest_error, in_hours
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.models import JobInfo
from ...schemas.jobs.status import FAILED
from ...schemas.values.encoding import SECOND, clip, encode, to_time
from ..database import Connection, Database, Row
from ..jobs import failures
from ..jobs.job_reads import read_jobs
from ..maintenance.isolating import Faults
from ..monitoring.attention import Concern, needs_attention
from ..sql import Bulk, write
from .alerts import StoredAlert, stored_alert

_ENDINGS = 500
_CONCERNS = 100
_FORGET_SECONDS = 120
"""A condition that comes back within this time is the same one, so a breaker that flaps is told of once."""
_GRACE_SECONDS = {"receiver_without_worker": 60}
"""A worker that is only being restarted is no news."""

# Under it, notices get their ids in the order in which they commit.
_LOCK = "select pg_advisory_xact_lock(hashtext('anabranch.alerts'), 0)"
_ALERTS = "select * from anabranch.alerts order by id"
_ADD = Bulk(
    """
    insert into anabranch.alert_notices ({columns}) select * from {rows}
    where exists (select from anabranch.alerts where id = new.alert for key share)
    """,
    {"alert": "bigint", "kind": "text", "notice": "bytea"},
)
_FAILS = "insert into anabranch.failed_trees values ($1, $2, $3, $4) on conflict do nothing returning true"
_FOLLOWS = """
    with followed as (
        update anabranch.failed_trees set followed = true
        where (flow, key, department) = ($2, $3, $4) and not followed and root < $1 returning 1
    )
    select count(*) from followed
"""
_SEEN = f"""
    with gone as (
        delete from anabranch.alert_conditions
        where alert = $1 and subject <> all($2)
            and (not told or seen < anabranch.clock() - {_FORGET_SECONDS * SECOND})
    )
    insert into anabranch.alert_conditions (alert, subject)
    select id, unnest($2::text[]) from anabranch.alerts where id = $1
    on conflict (alert, subject) do update set seen = excluded.seen
    returning subject, told, (seen - since) / {SECOND} as seconds
"""
_TOLD = "update anabranch.alert_conditions set told = true where alert = $1 and subject = any($2)"
_LAST_DONE = """
    select anabranch.clock(), (
        select finished from anabranch.main_jobs where (flow, department) = ($1, $2) and status = 'done'
        order by root desc limit 1
    )
"""
_DONE_SINCE = (
    "select from anabranch.main_jobs where (flow, department) = ($1, $2) and status = 'done' and finished > $3"
)


async def notice_endings(database: Database) -> int:
    """Takes a portion of the trees that have ended, in order, and returns how many it took."""
    if not (seen := await database.fetch(f"select * from anabranch.tree_endings order by id limit {_ENDINGS}")):
        return 0
    jobs = await read_jobs(database, {JobId(row["root"]) for row in seen})
    failed: defaultdict[tuple[str, str], list[JobId]] = defaultdict(list)
    for row in seen:
        if (info := jobs.get(JobId(row["root"]))) and info.counts["error"]:
            failed[row["flow"], row["department"]].append(JobId(row["root"]))
    # A digest spells out only its first and its last, and an alert may cover one flow alone.
    spelt_out = {job for line in failed.values() for job in (*line[:DIGEST_NOTICES], *line[-DIGEST_NOTICES:])}
    errors = {job: await _commonest(database, job) for job in spelt_out}
    async with database.transaction(_LOCK) as connection:
        query = "delete from anabranch.tree_endings where id = any($1) returning *"
        endings = sorted(await connection.fetch(query, [row["id"] for row in seen]), key=lambda row: row["id"])
        alerts, notices = [stored_alert(row) for row in await connection.fetch(_ALERTS)], list[tuple[int, Notice]]()
        for row in endings:
            job = JobId(row["root"])
            if job in jobs and (notice := await _judge(connection, row, jobs[job], errors.get(job))):
                covering = [each for each in alerts if each.spec.covers(notice.kind, row["flow"], row["department"])]
                notices += [(each.id, notice) for each in covering]
        await _add(connection, notices)
    return len(seen)


async def notice_conditions(database: Database) -> None:
    """One look at what needs attention, and at flows that have been silent."""
    by_scope: dict[tuple[str | None, str | None], list[Concern]] = {}
    with Faults() as faults:
        for row in await database.fetch(_ALERTS):
            with faults.of(f"alert {row['name']!r}"):
                alert = stored_alert(row)
                department, flow = scope = alert.spec.department, alert.spec.flow
                if (kinds := alert.spec.kinds - {"job_failed", "job_recovered", "silence"}) and scope not in by_scope:
                    caller = Caller("(alerts)", "viewer", (department,)) if department else PLATFORM
                    by_scope[scope] = await needs_attention(database, caller, _CONCERNS, flow)
                found = {_subject(each): _about(each) for each in by_scope.get(scope, ()) if each.kind in kinds}
                if kinds or alert.spec.silence:
                    await _tell_new(database, alert, found | await _silence(database, alert))


async def _judge(connection: Connection, ending: Row, job: JobInfo, commonest: str | None) -> Notice | None:
    tree = ending["root"], ending["flow"], ending["key"], ending["department"]
    if (status := ending["status"]) in FAILED:
        if not await connection.fetchval(_FAILS, *tree):
            return None
        title = {"error": "failed", "aborted": "was aborted", "expired": "expired"}[status]
        title += "" if job.status == status else f", and is now {job.status}"
        return about_tree("job_failed", title, job, commonest)
    if await connection.fetchval("delete from anabranch.failed_trees where root = $1 returning true", tree[0]):
        return about_tree("job_recovered", f"recovered: the job that had failed is {status}", job)
    if status == "done" and (earlier := await connection.fetchval(_FOLLOWS, *tree)):
        failed = "an earlier one stays" if earlier == 1 else f"{earlier:,} earlier ones stay"
        return about_tree("job_recovered", f"recovered: a later job is done, and {failed} failed", job)
    return None


async def _commonest(database: Database, job: JobId) -> str | None:
    groups = await failures.grouped(database, job)
    return commonest_error(groups[0].receiver, groups[0].pattern, len(groups[0].jobs)) if groups else None


async def _silence(database: Database, alert: StoredAlert) -> dict[str, Notice]:
    spec = alert.spec
    if not spec.silence:
        return {}
    [(now, last)] = await database.search(_LAST_DONE, spec.flow, spec.department)
    since = now - int(spec.silence * SECOND)
    if max(last or 0, alert.created) > since or await database.search(
        f"{_DONE_SINCE} limit 1", spec.flow, spec.department, since
    ):
        return {}
    text = (
        f"Its latest ended at {to_time(last):%Y-%m-%d %H:%M} UTC." if last else "None of those that are kept is done."
    )
    title = f"No done {spec.flow} for {in_hours(spec.silence)}"
    return {f"silence {spec.flow}": Notice("silence", title, text, f"/jobs?flow={spec.flow}")}


async def _tell_new(database: Database, alert: StoredAlert, found: dict[str, Notice]) -> None:
    async with database.transaction(_LOCK) as connection:
        new = [
            subject
            for subject, told, seconds in await connection.fetch(_SEEN, alert.id, list(found))
            if not told and seconds >= _GRACE_SECONDS.get(found[subject].kind, 0)
        ]
        if new:
            await connection.execute(_TOLD, alert.id, new)
            await _add(connection, [(alert.id, found[subject]) for subject in new])


async def _add(connection: Connection, notices: Sequence[tuple[int, Notice]]) -> None:
    await write(connection, _ADD([(alert, notice.kind, encode(notice)) for alert, notice in notices]))


def _subject(concern: Concern) -> str:
    return blake2b(encode((concern.what, concern.identity or concern.name)), digest_size=16).hexdigest()


def _about(concern: Concern) -> Notice:
    title = clip(f"{concern.what}: {concern.name}", 300)
    return Notice(concern.kind, title, clip(concern.detail or "", 1000), concern.link)
