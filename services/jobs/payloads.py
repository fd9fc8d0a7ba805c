"""A subjob's payload as JSON and back, for a channel whose format people cannot read."""

from ...schemas.errors import InvalidError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.models import JobInfo
from ...schemas.values import json_checks
from ...store.registry import channels
from ...streams.payloads.formats import as_json
from ..platform import Platform
from .messages import read_message


async def decoded(platform: Platform, job: JobInfo, payload: bytes | None) -> bytes | None:
    """Any other payload stays as it is, and so does one that does not fit its schema."""
    channel = await channels.find(platform.database, job.channel or "")
    if payload is None or channel is None or channel.format != "registry":
        return payload
    try:
        return as_json(await platform.formats.read(channel.format, payload))
    except InvalidError:
        return payload


async def encoded(platform: Platform, job: JobInfo, payload: bytes, *, is_json: bool) -> bytes:
    """An operator's mended payload in the channel's format. Raises InvalidError if it does not fit."""
    channel = await channels.find(platform.database, job.channel or "")
    if channel is None or channel.format in ("bytes", "json" if is_json else "text"):
        return payload
    message = await read_message(platform, channel.name, JobId.parse(job.id))
    original = message.content.value if message else None
    # A channel of the default format may also carry other bytes.
    if channel.format == "json" and original is not None and json_checks.is_json(original):
        json_checks.check_json(payload, "the original payload is JSON, and the mended one")
    topic = channel.topic or platform.cluster.data(channel.name)
    return await platform.formats.mend(channel.format, topic, original, payload)
