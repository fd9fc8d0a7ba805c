"""The state of the whole system as numbers, read when someone asks. Each query keeps to work that is open or recent."""

from collections import defaultdict
from typing import NamedTuple

from ...schemas.access import PLATFORM
from ...schemas.values.encoding import SECOND
from ..database import Database
from ..pipelines import pipelines
from ..queues.resource_rows import TAKEABLE
from . import throughput

WINDOW_SECONDS = 60

_NOW = "(select anabranch.clock())"
_SINCE = f"{_NOW} - {WINDOW_SECONDS * SECOND}"


def _age(moment: str) -> str:
    return f"coalesce(greatest({_NOW} - {moment}, 0), 0) / 1e6"


# A column that `_LABELS` names is a label. Every other is a reading, named as the column is.
_LABELS = {"flow", "status", "receiver", "queue", "pipeline"}
_QUERIES = [
    f"""select name as flow, jobs_waiting, {_age("oldest")} as jobs_oldest_waiting_seconds
        from anabranch.flows, lateral (
            select count(*) as jobs_waiting, min(greatest(created, due)) as oldest from anabranch.main_jobs
            where flow = name and status in ('new', 'retry') and not queued and due <= {_NOW}
        ) as waiting""",
    f"""select name as flow, coalesce(held, 0) as jobs_on_robots, {_age("oldest")} as jobs_longest_on_robot_seconds
        from anabranch.flows left join (
            select flow as name, count(*) as held, min(started) as oldest from anabranch.main_jobs
            where root = any(array(select root from anabranch.leases)) group by 1
        ) as leased using (name)""",
    """select count(*) as jobs_running from anabranch.main_jobs where status = 'running'""",
    f"""select flow, status::text, count(*) / {WINDOW_SECONDS}.0 as jobs_per_second
        from anabranch.main_jobs where finished > {_SINCE} and flow_version is not null group by 1, 2""",
    f"""select flow, percentile_disc(0.5) within group (order by finished - created) / 1e6 as job_latency_p50_seconds,
            percentile_disc(0.99) within group (order by finished - created) / 1e6 as job_latency_p99_seconds
        from anabranch.main_jobs where finished > {_SINCE} and flow_version is not null group by 1""",
    f"""select name as receiver, paused::int as receiver_paused, (breaker_until > {_NOW})::int as receiver_breaker_open,
            coalesce(failed, 0) / {WINDOW_SECONDS}.0 as subjob_failures_per_second
        from anabranch.receivers left join (
            select receiver as name, sum(failed) as failed from anabranch.activity where at > {_SINCE} group by 1
        ) as recent using (name) where retired is null""",
    f"""select name as queue, resources_waiting, {_age("oldest")} as resources_oldest_waiting_seconds, (
            select count(*) from anabranch.resource_states where queue = queues.id and status = 'in_progress'
        ) as resources_in_progress
        from anabranch.queues, lateral (
            select count(*) as resources_waiting, min(greatest(created, available)) as oldest from anabranch.resources
            where queue = queues.id and status = 'new' and {TAKEABLE} and write_lock is null
        ) as waiting""",
    f"""select name as pipeline, {_age("oldest")} as tasks_oldest_waiting_seconds, (
            select count(distinct key) from anabranch.tasks where pipeline = pipelines.id and status = 'error' and open
        ) as blocked_keys
        from anabranch.pipelines, lateral (
            select min(due) as oldest from anabranch.ready_tasks where pipeline = pipelines.id
        ) as waiting""",
    f"select count(*) as outbox_entries, {_age('min(created)')} as outbox_age_seconds from anabranch.outbox",
    f"""select {_age("(select min(due) from anabranch.triggers where type = 'time')")} as trigger_lateness_seconds,
            (select count(*) from anabranch.triggers where due is not null and (fault is not null
                or flow <> '' and flow not in (select name from anabranch.flows)
                or unconfirmed is not null or queue is not null and not exists (
                    select from anabranch.queues
                    where queues.name = queue and queues.department in (triggers.department, queue_department)
                ))) as triggers_faulty""",
]
_SERVICES = f"""
    select (select {_age("seen")} from anabranch.trigger_presence) as triggers_silent_seconds,
        (select {_age("min(expires)")} from anabranch.leases) as leases_overdue_seconds,
        array(
            select distinct flow from anabranch.flow_versions as known
            where not esb
                and exists (
                    select from anabranch.main_jobs
                    where (flow, flow_version) = (known.flow, known.version) and status in ('new', 'retry')
                )
                and not exists (
                    select from anabranch.robots where flow = any(robots.flows) and seen > {_NOW} - $1
                        and coalesce((versions -> 'flow' ->> flow)::integer = known.version, true)
                )
            order by 1
        ) as flows_without_robot
"""

Readings = dict[str, list[tuple[dict[str, str], float]]]
"""For each name, its values with their labels."""


class Services(NamedTuple):
    triggers_silent_seconds: float
    leases_overdue_seconds: float
    flows_without_robot: list[str]


async def read(database: Database) -> Readings:
    readings: Readings = defaultdict(list)
    for query in _QUERIES:
        for row in await database.search(query):
            labels = {name: value for name, value in row.items() if name in _LABELS}
            for name in set(row.keys()) - _LABELS:
                readings[name].append((labels, float(row[name])))
    rates, backlogs = await throughput.rates(database), await throughput.backlogs(database)
    for labels, _ in readings["receiver_paused"]:
        readings["subjobs_per_second"].append((labels, float(rates.get(labels["receiver"], 0))))
        readings["subjobs_waiting"].append((labels, backlogs.get(labels["receiver"], 0)))
    for pipeline in await pipelines.all_pipelines(database, PLATFORM):
        for status, count in pipeline.counts.items():
            readings["tasks"].append(({"pipeline": pipeline.name, "status": status}, count))
    return readings


async def services(database: Database, lease_seconds: float) -> Services:
    """The traces that services leave by running, or by not running."""
    [row] = await database.fetch(_SERVICES, int(lease_seconds * SECOND))
    return Services(float(row[0]), float(row[1]), row[2])
