"""The records of the events topic."""

from codecs import BOM_UTF8
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator
from pydantic_core import from_json, to_json

from ..errors import InvalidError
from ..jobs.ids import JobId, locate, parse_root
from ..jobs.state import Cursor, StateValue
from ..limits import (
    ERROR_CHARACTERS,
    KEY_CHARACTERS,
    RECEIVERS_PER_SOURCE,
    SEQ_MAX,
    Label,
    Micros,
    Name,
    Run,
    Seq,
    TopicName,
)
from ..values.encoding import clip, encode, format_validation_error, storable_result
from ..values.exact import quote_long_fractions
from .records import Content, stored_key

Count = Annotated[int, Field(ge=0, le=SEQ_MAX + 1)]
Position = Annotated[int, Field(ge=0, lt=2**63)]
Offset = Annotated[int, Field(ge=0, lt=2**48)]
Key = Annotated[bytes, AfterValidator(stored_key)]
Text = Annotated[str, Field(max_length=6 * ERROR_CHARACTERS)]
"""Room for a clipped text, in which each character may have been escaped."""
Asked = Annotated[
    Run | None,
    Field(description="The record's header `anabranch-run`, or 0 if it is from the channel. The default is the `run`."),
]
FinalStatus = Literal["done", "skipped", "aborted", "error"]


def _check_root(text: str) -> str:
    parse_root(text)
    return text


RootText = Annotated[str, AfterValidator(_check_root)]


class _Event(BaseModel):
    model_config = ConfigDict(defer_build=True)

    root: RootText = Field(description="The value that the scenario was handed.")
    run: Run = Field(default=0, description="Rises with each delivery; its start in milliseconds will do.")
    attempt: int = Field(default=1, ge=1, le=SEQ_MAX)
    at: Micros | None = Field(
        default=None, description="Microseconds since 1970. The default is the record's timestamp."
    )


class _EndFields(BaseModel):
    error: Annotated[str, AfterValidator(clip)] | None = None
    result: Annotated[Any, AfterValidator(storable_result)] = None
    metadata: Annotated[dict[str, Any] | None, AfterValidator(storable_result)] = None
    started: Micros | None = Field(default=None, description="When the work began, if no earlier event said so.")


class _OfSource(_Event):
    source: str = Field(description="The source's name, unique in its tree.")

    @model_validator(mode="after")
    def _has_a_place(self) -> Self:
        locate(self.root, self.source)
        return self


class _OfReceiver(_OfSource):
    seq: Seq
    receiver: Name
    key: Key | None = Field(default=None, description="The message's key, to search by.")
    position: Position | None = Field(default=None, description="The message's partition * 2**48 + its offset.")


class SourceOpened(_OfSource):
    type: Literal["source.opened"] = "source.opened"
    channel: Name


class SourceCount(_OfSource):
    """How many messages a source has published, and for whom."""

    channel: Name
    messages: Count
    receivers: Annotated[list[Name], Field(max_length=RECEIVERS_PER_SOURCE)] | None = Field(
        default=None,
        description="Who must get each message. The default is whom the channel had when the root was created.",
    )


class SourceCheckpoint(SourceCount):
    """Send it once Kafka has every seq below `messages`. The tree then waits for those, even if no close follows."""

    type: Literal["source.checkpoint"] = "source.checkpoint"
    cursor: Cursor = Field(description="Any JSON. The job's next attempt is handed it, under the source's name.")

    @model_validator(mode="after")
    def _is_of_a_main_job(self) -> Self:
        if "/" in self.source:
            raise InvalidError("only a main job's own source has checkpoints: a receiver's begins afresh each time")
        return self


class SourceClosed(_EndFields, SourceCount):
    type: Literal["source.closed"] = "source.closed"
    status: FinalStatus
    unsent: list[Seq] = Field(
        default_factory=list[int], description="On a source that failed: the seqs that Kafka did not acknowledge."
    )

    @model_validator(mode="after")
    def _only_a_failure_leaves_gaps(self) -> Self:
        if self.unsent and self.status not in ("error", "aborted"):
            raise InvalidError("a source with `unsent` messages cannot be `done` or `skipped`")
        return self


class ReceiverStarted(_OfReceiver):
    type: Literal["receiver.started"] = "receiver.started"


class ReceiverFinished(_EndFields, _OfReceiver):
    type: Literal["receiver.finished"] = "receiver.finished"
    status: FinalStatus | Literal["retry"]
    sources: Count = Field(default=0, description="How many sources this run of the receiver opened.")
    message: Content | None = Field(
        default=None, description="On a failure: the message, in base64, for a later retry."
    )
    dropped: bool = Field(
        default=False,
        description="With `aborted`: it was given up for an operator's abort, and is sent again once that is lifted.",
    )
    asked: Asked = None


class ReceiverBatch(_OfSource):
    """The dense form of `receiver.finished`, for messages that ended well and opened no source."""

    type: Literal["receiver.batch"] = "receiver.batch"
    receiver: Name
    status: Literal["done", "skipped"] = "done"
    asked: Asked = None
    done: list[tuple[Seq, Annotated[bytes, Field(max_length=4 * KEY_CHARACTERS)] | None, Position, Micros, Micros]] = (
        Field(description="For each message: its seq, key, position, start and end.")
    )
    results: list[tuple[Seq, Any]] = Field(
        default_factory=list[Any], description="For each message with a result: its seq, and that."
    )
    reasons: list[tuple[Seq, Text]] = Field(
        default_factory=list[Any], description="For each message that was skipped with a reason: its seq, and that."
    )


class ReadingBegan(_Event):
    """Only workers send it, before they handle a partition's first message. `root` and `run` are that message's."""

    type: Literal["reading.began"] = "reading.began"
    receiver: Name
    topic: TopicName
    partition: int = Field(ge=0, lt=2**15)
    first: Offset
    until: Offset = Field(description="The partition's end at the time.")
    settled: str = Field(max_length=4096, description="The metadata of a commit at `first`.")


class ScenarioEnd(_EndFields):
    """How a scenario's own work ended: in an event, a robot's report or an ESB's reply."""

    status: FinalStatus
    sources: Count | None = Field(default=None, description="How many sources to expect. Only a failure may omit it.")
    state: StateValue | None = Field(default=None, description="The flow's new state, to save once the tree is done.")

    @model_validator(mode="after")
    def _says_what_to_expect(self) -> Self:
        if self.sources is None and self.status in ("done", "skipped"):
            raise InvalidError("`sources` is missing: say how many sources to expect, or 0")
        return self


class JobFinished(ScenarioEnd, _Event):
    type: Literal["job.finished"] = "job.finished"


class LogLine(_Event):
    """A line of the execution log of the main job, of a source, or (with `seq` and `receiver`) of a subjob."""

    type: Literal["log"] = "log"
    source: str | None = None
    seq: Seq | None = None
    receiver: Name | None = None
    level: Label = "INFO"
    text: Annotated[str, AfterValidator(clip)]
    line: Seq | None = Field(default=None, description="Orders lines of the same instant.")

    @property
    def job(self) -> JobId:
        job = JobId(parse_root(self.root).id) if self.source is None else locate(self.root, self.source).id
        return job._replace(receiver=self.receiver or "", seq=self.seq or 0)

    @model_validator(mode="after")
    def _names_a_job(self) -> Self:
        if (self.seq is None) != (self.receiver is None) or (self.job.receiver and not self.job.source):
            raise InvalidError("a subjob is named by `source`, `seq` and `receiver` together")
        return self


class LogBatch(_OfSource):
    """The dense form of `log`, for the subjobs of one source at one receiver."""

    type: Literal["log.batch"] = "log.batch"
    receiver: Name
    lines: list[tuple[Seq, Micros, Seq, Label, Text]] = Field(
        description="For each line: its subjob's seq, its time, its number, its level and its text."
    )


TreeEvent = (
    SourceOpened | SourceCheckpoint | SourceClosed | ReceiverStarted | ReceiverFinished | ReceiverBatch | JobFinished
)
Event = Annotated[TreeEvent | LogLine | LogBatch | ReadingBegan, Field(discriminator="type")]
EVENTS = TypeAdapter(list[Event])
_EVENT = TypeAdapter[Event](Event)
_USERS_JSON = b'"result', b'"metadata"', b'"state"', b'"cursor"'


def parse_events(value: bytes | None) -> tuple[list[Event], list[str]]:
    """The events in a record, and what is wrong with the rest of it. A bad event does not spoil its neighbours."""
    if value is None:
        return [], ["the record has no value"]
    try:
        exact = quote_long_fractions(value) if any(value.find(name) >= 0 for name in _USERS_JSON) else value
        return EVENTS.validate_json(exact) if exact.startswith(b"[") else [_EVENT.validate_json(exact)], []
    except ValidationError:
        pass
    try:
        parsed: Any = from_json(quote_long_fractions(value.removeprefix(BOM_UTF8)))
    except ValueError as error:
        return [], [f"the value is not JSON: {error}"]
    is_array = value.removeprefix(BOM_UTF8).lstrip().startswith(b"[")
    events, problems = list[Event](), list[str]()
    items: list[object] = parsed if is_array else [parsed]
    for index, item in enumerate(items):
        where = f"event {index}: " if is_array else ""
        if not isinstance(item, dict):
            problems.append(f"{where}an event must be a JSON object, not {encode(item)[:40].decode(errors='ignore')}")
            continue
        try:
            events.append(_EVENT.validate_json(to_json(item)))
        except ValidationError as error:
            problems.append(f"{where}{format_validation_error(error)}")
    return events, problems
