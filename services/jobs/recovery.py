"""`anabranch recover`: after PostgreSQL is restored from a backup, takes from Kafka what it can."""

import asyncio
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic_core import from_json

from ...schemas.jobs.ids import JobId
from ...schemas.jobs.recovery import PublishedTree, Recovery
from ...schemas.settings import Settings
from ...schemas.triggers.models import FiringEvent
from ...store.database import Database, connect_as
from ...store.jobs import apply_events, recovery
from ...store.kafka import lost_records
from ...store.migrate import check_schema
from ...store.triggers import firings
from ...streams.admin.positions import Positions
from ...streams.cluster import Cluster
from ...streams.consuming.progress import ReadProgress
from ...streams.consuming.read_by_offset import content_of, read_from, read_since

_RECORDS_AT_ONCE = 20
_TREES_AT_ONCE = 50


async def recover(settings: Settings, since: int) -> Recovery:
    """`since` is no later than the backup. No service may run meanwhile."""
    cluster, done = Cluster(settings), Recovery()
    async with connect_as(settings) as database:
        await check_schema(database)
        await _fold_events(cluster, database, done)
        published = iter((await asyncio.to_thread(_read_statuses, cluster, since)).items())
        while portion := dict(islice(published, _TREES_AT_ONCE)):
            await recovery.reconcile(database, portion, since, done)
        records = await asyncio.to_thread(list[Any], read_since(cluster, cluster.name(firings.TOPIC), since))
        events = {each.id: each for each in (FiringEvent.model_validate_json(record.value()) for record in records)}
        for each in await recovery.unrecorded(database, [each for each in events.values() if each.job_ids]):
            done.losses.append(f"trigger {each.trigger} fired for {each.scheduled_at.isoformat()}, and may fire again")
    return done


async def _fold_events(cluster: Cluster, database: Database, done: Recovery) -> None:
    """As the rollup does, but to a known end."""
    topic = cluster.name("events")
    await ReadProgress(cluster, database).record_topics([topic])
    stored = await apply_events.read_offsets(database, topic)
    firsts = await asyncio.to_thread(Positions(cluster).firsts, [topic])
    starts = {at: stored.get(at[1], 0) for at in firsts}
    if lost := lost_records.dropped_events(firsts, starts):
        await lost_records.note(database, lost)
        done.losses.append("Kafka no longer has all events since the backup: trees that wait for them will be error")
    records: Iterator[Any] = read_from(cluster, starts)
    while portion := await asyncio.to_thread(list[Any], islice(records, _RECORDS_AT_ONCE)):
        batch = [
            apply_events.EventRecord(each.partition(), each.offset(), 0, each.timestamp()[1] * 1000, content_of(each))
            for each in portion
        ]
        await apply_events.apply_batch(database, topic, batch)


def _read_statuses(cluster: Cluster, since: int) -> dict[int, PublishedTree]:
    trees: dict[int, PublishedTree] = {}
    for record in read_since(cluster, cluster.name("status"), since):
        change = from_json(record.value())
        job, version, status = JobId.parse(change["job_id"]), change["version"], change["status"]
        tree = trees.get(job.root) or trees.setdefault(job.root, PublishedTree(change["flow"]))
        if version >= tree.jobs.get(job, (0,))[0]:
            tree.jobs[job] = version, status
        if change["parent_id"] == change["root_id"]:
            tree.sources.add(job)
        elif job.kind == "main" and status == "retry":
            tree.rerun_at = max(tree.rerun_at, version)
    return trees
