"""Reports and messages over HTTP, for a scenario that cannot reach Kafka."""

from collections.abc import Collection

from fastapi import APIRouter, Request
from pydantic import BaseModel

from ....schemas.access import Caller
from ....schemas.errors import InvalidError, JobNotFoundError, LeaseLostError, NoReceiverError
from ....schemas.jobs.ids import RootRef, locate, parse_root
from ....schemas.jobs.tree import RUN_FINAL_VERDICT, Root
from ....schemas.kafka.events import Event, JobFinished, SourceCheckpoint, SourceCount, SourceOpened, parse_events
from ....schemas.kafka.records import ROOT, SEQ, SOURCE, Publication, Record, Writer, check_size
from ....schemas.limits import SEQ_MAX
from ....schemas.values.exact import decode_exactly
from ....store.idempotency import once_outside
from ....store.jobs.job_reads import read_roots
from ....store.registry import channels, receivers
from ..bodies import JsonRoute, Verbatim, verbatim
from ..permissions import Once, Scenario
from ..state import ApiState, State

router = APIRouter(route_class=JsonRoute, tags=["reports"])

_EVENTS = {"type": "array", "items": {"type": "object"}, "description": "See events.schema.json."}


class Accepted(BaseModel):
    accepted: int


@router.post(
    "/events",
    status_code=202,
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": _EVENTS}}}},
)
async def report_events(state: State, caller: Scenario, request: Request) -> Accepted:
    """Takes an array of the events of the Kafka contract: all of them or, if one is bad, none."""
    events, problems = parse_events(await request.body())
    if problems:
        raise InvalidError("; ".join(problems[:10]))
    if any(event.type == "reading.began" for event in events):
        raise InvalidError("only workers send `reading.began`")
    refs = [parse_root(event.root) for event in events]
    roots = await _read_roots(state, caller, set(refs))
    for event, ref in zip(events, refs, strict=True):
        if isinstance(event, JobFinished | SourceCheckpoint):
            _require_current(roots[ref.id], ref)
    await _require_own_channels(state, caller, events)
    # A copy of a message would be published as it stands when an operator retries, past the channel's department.
    await state.reporter.send(
        [
            (ref.id, event.model_dump_json(exclude_unset=True, exclude={"message"}).encode())
            for event, ref in zip(events, refs, strict=True)
        ]
    )
    return Accepted(accepted=len(events))


@router.post("/messages", status_code=202)
async def publish(state: State, caller: Scenario, key: Once, request: Request, publication: Publication) -> Accepted:
    """Replies once Kafka has them all. After a failure, send the same request again: each seq counts once."""
    ref, name = locate(publication.root, publication.source).root, publication.channel
    _require_current((await _read_roots(state, caller, [ref]))[ref.id], ref)
    channel = await channels.find(state.database, name)
    destination = (await receivers.destinations(state.database, [name])).get(name)
    if not (channel and caller.sees(channel.department) and destination and destination.receivers):
        raise NoReceiverError(f"channel {name!r} has no receiver")
    topic = channel.topic or state.platform.cluster.data(name)
    writer = await state.platform.formats.writer(topic, channel.format, channel.key_format)
    records = _records(topic, publication, verbatim(request), writer, as_is=channel.format == "json")
    await once_outside(state.database, key, lambda: state.producer.send_all(records))
    return Accepted(accepted=len(records))


def _records(
    topic: str, publication: Publication, body: Verbatim, writer: Writer | None, *, as_is: bool
) -> list[Record]:
    """With `as_is`, the channel's format is JSON, and `data` keeps its very bytes."""
    if publication.first_seq + len(publication.messages) > SEQ_MAX + 1:
        raise InvalidError(f"a source's seqs end at {SEQ_MAX}")
    origin = (ROOT, publication.root.encode()), (SOURCE, publication.source.encode())
    records = list[Record]()
    for seq, (message, raw) in enumerate(zip(publication.messages, body.messages, strict=True), publication.first_seq):
        if ("data" in message.model_fields_set) == (message.text is not None):
            raise InvalidError(f"message {seq} needs either `data` or `text`")
        key = None if message.key is None else str(message.key).encode()
        value = bytes(raw.data) if message.text is None else message.text.encode()
        if writer:
            try:
                key, value = writer(value if as_is or message.text is not None else decode_exactly(value), message.key)
            except InvalidError as error:
                raise InvalidError(f"message {seq}: {error}") from None
        headers = [(name, text.encode()) for name, text in message.headers.items()]
        if any(name.startswith("anabranch-") for name in message.headers):
            raise InvalidError(f"message {seq} has a header whose name begins with `anabranch-`")
        check_size(seq, b"".join([key or b"", *(name.encode() + text for name, text in headers)]), value)
        records.append((topic, key, value, [*origin, (SEQ, b"%d" % seq), *headers], -1))
    return records


async def _read_roots(state: ApiState, caller: Caller, refs: Collection[RootRef]) -> dict[int, Root]:
    roots = await read_roots(state.database, {ref.id for ref in refs})
    for ref in refs:
        if ref.id not in roots or not caller.sees(roots[ref.id].department) or ref.run > roots[ref.id].generation:
            raise JobNotFoundError(ref)
    return roots


async def _require_own_channels(state: ApiState, caller: Caller, events: Collection[Event]) -> None:
    """A source on another department's channel, or for its receivers, would count in that department's backlog."""
    sources = [event for event in events if isinstance(event, SourceOpened | SourceCount)]
    if caller.scope is None or not sources:
        return
    for name in {source.channel for source in sources}:
        if (channel := await channels.find(state.database, name)) and not caller.sees(channel.department):
            raise NoReceiverError(f"channel {name!r} has no receiver")
    closes = [source for source in sources if isinstance(source, SourceCount)]
    for channel, name in {(close.channel, name) for close in closes for name in close.receivers or ()}:
        known = await receivers.find(state.database, name)
        if known and known.channel != channel and not caller.sees(known.spec.department):
            raise NoReceiverError(f"channel {channel!r} has no receiver {name!r}")


def _require_current(root: Root, ref: RootRef) -> None:
    if ref.run < root.generation or root.outcome.run == RUN_FINAL_VERDICT:
        raise LeaseLostError(f"the run {ref} is over: the job was aborted, lost its lease or has been run again")
