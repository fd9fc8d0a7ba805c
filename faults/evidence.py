"""Everything that the checker judges by: the ledger, the tables and the topics, read as they stand."""

import asyncio
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from confluent_kafka import Consumer, TopicPartition
from pydantic_core import from_json

from anabranch.store.jobs.blocks import subjobs
from faults.ledger import OBSERVED, RECEIVERS, read_ledger
from faults.rig import Rig

_ALWAYS_READ = "people", "audit", "renewed"
_ROOT = "lpad(to_hex(root), 16, '0')"
_SOURCE = f"{_ROOT} || '-' || lpad(to_hex(source), 16, '0')"
_JOB = """
    status::text, own_status::text, version, children, convert_from(detail, 'UTF8') as detail,
    held, resolution is not null as resolved, position('"resolved: ' in history) > 0 as was_resolved
"""
_OBSERVED = subjobs(f"receiver = '{OBSERVED}'")
_QUERIES = {
    "roots": f"""
        select {_ROOT} as id, {_JOB}, generation as run, overdue, flow, max_attempts, scheduled,
            given ->> 'seed' as seed, given ->> 'trigger' as trigger, moved_from,
            given ->> 'tenant' as tenant, (given ->> 'pages')::integer as pages, first_started, state_result,
            lpad(to_hex(after_root), 16, '0') as after,
            (select convert_from(spec, 'UTF8')::json ->> 'deadline' from anabranch.flow_versions as known
                where (known.flow, known.version) = (main_jobs.flow, flow_version))::float8 as versions_deadline
        from anabranch.main_jobs, cast(convert_from(params, 'UTF8') as json) as given
    """,
    "sources": f"""
        select {_SOURCE} as id, {_JOB}, parent, parent_run, path, orphaned, convert_from(drained, 'UTF8') as drained
        from anabranch.sources
    """,
    "leaves": f"select {_SOURCE} as source, receiver, seq, run, {_JOB} from {subjobs('true')} as job",
    "states": "select key, (convert_from(value, 'UTF8')::json ->> 'next')::integer as next from anabranch.flow_states",
    "observed": f"select {_ROOT} as root, convert_from(key, 'UTF8') as key, status::text from {_OBSERVED} as job",
    "tasks": "select id::integer, status from anabranch.tasks",
    "resources": "select id::text, status::text, convert_from(result, 'UTF8') as result from anabranch.resource_states",
    "firings": "select name, scheduled, result from anabranch.firings join anabranch.triggers on id = trigger",
    "rejected": 'select topic, partition, "offset" from anabranch.rejected',
}


class Acknowledged(NamedTuple):
    at: float
    root: str
    path: str
    seq: int
    channel: str


@dataclass
class Evidence:
    ledger: dict[str, list[list[Any]]]
    tables: dict[str, list[Any]]
    published: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Each job's highest version on the status topic. Two statuses under one version are joined by a slash."""
    first_done: dict[str, float] = field(default_factory=dict)
    """When each main job was first published as `done`."""
    messages: list[Acknowledged] = field(default_factory=list)
    """All that the channels hold of the trees' messages, whether or not their publishers lived to note them."""
    outside_keys: list[str] = field(default_factory=list)
    """Those of the existing topic's committed records."""


async def gather(rig: Rig) -> Evidence:
    tables = {name: await rig.query(query) for name, query in _QUERIES.items()}
    evidence = Evidence(read_ledger(rig.folder / "ledger"), tables)
    await asyncio.to_thread(_read_changes, rig, evidence)
    await asyncio.to_thread(_read_messages, rig, evidence)
    evidence.outside_keys = await asyncio.to_thread(outside_keys, rig)
    return evidence


def outside_keys(rig: Rig) -> list[str]:
    return [record.key().decode() for record in _records(rig.settings["kafka"], OBSERVED)]


def _read_messages(rig: Rig, evidence: Evidence) -> None:
    for channel in _ALWAYS_READ:
        for record in _records(rig.settings["kafka"], rig.topic(f"data.{channel}")):
            if "anabranch-source" in (headers := dict(record.headers() or ())):
                root, path, seq = (headers[f"anabranch-{name}"].decode() for name in ("root", "source", "seq"))
                at = record.timestamp()[1] / 1000
                evidence.messages.append(Acknowledged(at, root.partition(".")[0], path, int(seq), channel))


def _read_changes(rig: Rig, evidence: Evidence) -> None:
    for record in _records(rig.settings["kafka"], rig.topic("status")):
        change = from_json(record.value())
        job, version, status = change["job_id"], change["version"], change["status"]
        known = evidence.published.get(job, (0, ""))
        if version > known[0]:
            evidence.published[job] = version, status
        elif version == known[0] and status != known[1]:
            evidence.published[job] = version, f"{known[1]}/{status}"
        if change["kind"] == "main" and status == "done":
            evidence.first_done.setdefault(job, record.timestamp()[1] / 1000)


def _records(kafka: str, topic: str) -> Iterator[Any]:
    options = {"group.id": "checker", "enable.partition.eof": True, "enable.auto.commit": False, "log_level": 0}
    consumer = Consumer({"bootstrap.servers": kafka, "fetch.queue.backoff.ms": 10, **options})
    unfinished = set(consumer.list_topics(topic, timeout=60).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, 0) for partition in unfinished])
    while unfinished:
        for record in consumer.consume(5000, 0.2):
            if record.error():
                unfinished.discard(record.partition())
            else:
                yield record
    consumer.close()


def unread(rig: Rig, folded: dict[int, int]) -> list[str]:
    """Where a receiver has not committed to the end of its channel, or `folded` is short of the end of the events."""
    places = [(f"receiver.{name}", f"data.{each}") for each in _ALWAYS_READ for name in RECEIVERS[each]]
    behind: list[str] = []
    for group, suffix in [*places, ("receiver.pager", "data.pages"), ("checker", "events")]:
        topic, options = rig.topic(suffix), {"group.id": rig.topic(group), "log_level": 0}
        with closing(Consumer({"bootstrap.servers": rig.settings["kafka"], **options})) as consumer:
            partitions = [TopicPartition(topic, n) for n in consumer.list_topics(topic, 60).topics[topic].partitions]
            for each in consumer.committed(partitions, 60):
                offset = folded.get(each.partition, 0) if suffix == "events" else max(each.offset, 0)
                if offset < (end := consumer.get_watermark_offsets(each, 60)[1]):
                    behind.append(f"{group} is at {offset} of {end} in partition {each.partition} of {suffix}")
    return behind
