"""Replays: the API works out what to read, and the dispatcher reads it a portion at a time."""

import asyncio
from functools import partial
from typing import Any

from ...schemas.access import Caller
from ...schemas.errors import ConflictError, InvalidError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.models import JobInfo
from ...schemas.jobs.replays import ReplayPlan, ReplayRequest
from ...schemas.kafka.records import ROOT, SOURCE, position, read_origin
from ...schemas.topics.tracking import Address, read_address
from ...schemas.values.encoding import SECOND, to_micros
from ...store.idempotency import Key
from ...store.registry import receivers
from ...store.registry.receivers import Registration
from ...store.runs import replay_keys, replays
from ...store.runs.replays import PastMessage
from ...store.topics import windows
from ...streams.admin.positions import Positions
from ...streams.consuming.read_by_offset import content_of
from ...streams.consuming.read_spans import offsets_at, read_portion
from ..platform import Platform

_SKEW = 300 * SECOND
"""How far a publisher's clock may be from the database's, and how far out of order a partition's times may be."""


async def begin(
    platform: Platform, caller: Caller, name: str, request: ReplayRequest, job: JobInfo | None, key: Key | None
) -> JobInfo:
    """`job` is the one that the request names."""
    receiver = await receivers.read(platform.database, caller, name)
    plan = await make_plan(platform, receiver, request, job)
    return await replays.begin(platform.database, caller, receiver, request, plan, key)


async def make_plan(
    platform: Platform, receiver: Registration, request: ReplayRequest, job: JobInfo | None
) -> ReplayPlan:
    """Only what Kafka holds now is replayed. This changes nothing."""
    database, cluster = platform.database, platform.cluster
    if receiver.spec.group:
        raise ConflictError(f"receiver {receiver.name!r} is only observed, so nothing can be sent to it alone")
    topic = cluster.topic_of(receiver)
    topic_id = (await platform.progress.topic_ids([topic])).get(topic)
    plan = ReplayPlan(channel=receiver.channel, topic=topic, topic_id=topic_id, spans={}, force=request.force)
    if job:
        plan.expected = await replays.count_messages(database, JobId.parse(job.id), receiver.channel)
        if spans := await replays.plain_spans(database, JobId.parse(job.id), plan.expected):
            plan.spans, plan.plain = spans, JobId.parse(job.id).root
        else:
            plan.job, ended = job.id, job.finished_at and job.status == "done" and to_micros(job.finished_at) + _SKEW
            plan.spans = await _spans(platform, topic, JobId.parse(job.id).born - _SKEW, ended or None)
    elif request.since:
        since, until = to_micros(request.since), request.until and to_micros(request.until)
        plan.times = since // 1000 * 1000, 2**62 if until is None else until
        plan.spans = await _spans(platform, topic, since, until and until + _SKEW)
        firsts = await asyncio.to_thread(Positions(cluster).firsts, [topic])
        if any(0 < firsts.get((topic, partition), 0) >= start for partition, (start, _) in plan.spans.items()):
            plan.loss = "the range may begin before the oldest message that Kafka keeps, and the rest was replayed"
    return plan


async def send_portion(platform: Platform) -> bool:
    """Takes one step of one replay, or else clears up after one. Returns whether there was one to take."""
    if not (replay := await replays.claim(platform.database)):
        return await replay_keys.forget_ended(platform.database)
    plan, cluster, messages = replay.plan, platform.cluster, list[PastMessage]()
    receiver = await receivers.find(platform.database, replay.receiver)
    plan.spans = {partition: span for partition, span in plan.spans.items() if span[0] < span[1]}
    if receiver is None or receiver.channel != plan.channel:
        plan.spans, plan.loss = {}, f"receiver {replay.receiver!r} was retired"
    elif plan.spans:
        partition = min(plan.spans)
        (start, end), at = plan.spans.pop(partition), (plan.topic, partition)
        wanted = partial(_is_wanted, plan, JobId.parse(plan.job) if plan.job else None)
        if (await platform.progress.topic_ids([plan.topic])).get(plan.topic) != plan.topic_id:
            plan.spans, plan.loss = {}, "the channel's topic was deleted while it was being read"
        else:
            records, following = await asyncio.to_thread(read_portion, cluster, at, (start, end), wanted)
            # For a job, the count tells whether what was dropped was wanted.
            if plan.times and (await asyncio.to_thread(Positions(cluster).firsts, [plan.topic]))[at] > start:
                plan.loss = plan.loss or "Kafka dropped messages of the range before they were read"
            for record in await _without_flows_messages(platform, plan, records) if plan.plain else records:
                key = await platform.formats.read_key(receiver.key_format, record.key())
                place = position(partition, record.offset())
                messages.append(PastMessage(content_of(record), place, _time(record), key))
            plan.spans |= {partition: (following, end)} if following < end else {}
    await replays.advance(platform.database, replay, messages, plan)
    return True


async def _spans(platform: Platform, topic: str, since: int, until: int | None) -> dict[int, tuple[int, int]]:
    starts, ends = [await asyncio.to_thread(offsets_at, platform.cluster, topic, time) for time in (since, until)]
    return {partition: (start, ends[partition]) for partition, start in starts.items()}


async def _without_flows_messages(platform: Platform, plan: ReplayPlan, records: list[Any]) -> list[Any]:
    """The tracker's rule: a record whose headers name no source of this channel is a plain one."""
    addresses = [_address(record) for record in records]
    others = {each for each in addresses if each and each.place.id.root != plan.plain}
    own = await windows.own_sources(platform.database, plan.channel, others)
    return [record for record, each in zip(records, addresses, strict=True) if not each or each[:2] not in own]


def _address(record: Any) -> Address | None:
    try:
        return read_address(dict(record.headers() or ()))
    except InvalidError:
        return None


def _is_wanted(plan: ReplayPlan, job: JobId | None, record: Any) -> bool:
    if plan.times:
        return plan.times[0] <= _time(record) < plan.times[1]
    if job is None:
        return True
    headers = dict[str, bytes | None](record.headers() or ())
    try:
        source = read_origin(headers.get(ROOT), headers.get(SOURCE)).place.id
    except InvalidError:
        return False
    return source.root == job.root and job.source in (0, source.source)


def _time(record: Any) -> int:
    return max(record.timestamp()[1], 0) * 1000
