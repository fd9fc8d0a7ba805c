"""Triggers and their firings, as the API takes and shows them."""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, model_validator

from ..calendars.models import Description
from ..errors import InvalidError, PermanentError
from ..jobs.models import JobRequest, Launch
from ..jobs.status import Status
from ..limits import Label, Name, Priority, Seconds, TopicName
from ..paging import Paging, Strict
from ..values.encoding import encode
from ..values.matching import ABOUT_MATCH, Match, exclusion, match_in_words
from .describe_rule import in_words
from .parameter_migration import ParameterChange
from .time_rule import LastMoment, Moment, Timing, Zoned

JOBS_PER_FIRING = 1000
PARAMS_BYTES = 64_000
BACKFILL_MOMENTS = 10_000
WATCHERS = 200
"""How many event and database triggers there may be together: each has a connection of its own."""

Kind = Literal["time", "queue", "event", "database", "job"]
Result = Literal["started", "waiting", "skipped", "superseded", "missed", "no_calendar", "failed"]
_Identifier = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]{1,130}$")]


class _Trigger(Zoned):
    """What all types of trigger share. The other layers learn how a type differs from these members."""

    launch: ClassVar[Launch]
    fixed: ClassVar[tuple[str, ...]] = ("type",)
    """The settings that cannot be changed once it is saved."""
    polled: ClassVar[bool] = False
    """Whether it reads outside records, which complete its parameters. Only an admin chooses which."""

    description: Description = ""
    enabled: bool = True
    flow: Name | None = Field(default=None, description="Its active version is started.")
    pipeline: Name | None = Field(default=None, description="In place of a flow: it is run.")
    params: dict[str, Any] = {}
    department: Name | None = Field(default=None, description="Left out, it stays, or is the flow's.")
    robot: Label | None = None
    group: Label | None = None
    priority: Priority = 5
    max_run_time: Seconds | None = None
    valid_for: Seconds | None = None
    record_screen: bool = False

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if bool(self.flow) == bool(self.pipeline):
            raise InvalidError("give either a `flow` or a `pipeline`")
        for name in ("params", "robot", "group", "valid_for", "record_screen") if self.pipeline else ():
            if getattr(self, name):
                raise InvalidError(f"a pipeline's run begins at once and has no robot, so it takes no `{name}`")
        if len(encode(self.params)) > PARAMS_BYTES:
            raise InvalidError(f"`params` is larger than the limit of {PARAMS_BYTES:,} bytes")
        return self

    @property
    def target(self) -> str:
        return f"flow {self.flow!r}" if self.flow else f"pipeline {self.pipeline!r}"

    @property
    def timing(self) -> Timing | None:
        """The time rule that it fires by, if any."""
        return None

    @property
    def watched_queue(self) -> str | None:
        return None

    def job_request(self, params: dict[str, Any]) -> JobRequest:
        return JobRequest(
            flow=self.flow or self.pipeline or "",
            params=params,
            department=self.department,
            robot=self.robot,
            group=self.group,
            priority=self.priority,
            max_run_time=self.max_run_time,
            valid_for=self.valid_for,
            record_screen=self.record_screen,
            metadata={},
        )


class TimeTrigger(Timing, _Trigger):
    launch = "schedule"
    fixed = "type", "timezone"

    type: Literal["time"]
    jobs: int = Field(default=1, ge=1, le=JOBS_PER_FIRING, description="How many each firing starts.")
    missed: Literal["latest", "all", "skip"] = Field(default="latest", description="For moments when no service ran.")
    overlap: Literal["queue_one", "skip", "allow", "replace"] = Field(
        default="queue_one", description="For a moment when its earlier job has not ended its own work."
    )

    @model_validator(mode="after")
    def _check_runs(self) -> Self:
        if self.pipeline and self.jobs > 1:
            raise InvalidError("a pipeline's run is one job, so `jobs` must be 1")
        if self.pipeline and self.overlap == "replace":
            raise InvalidError("a pipeline's run takes up new tasks as it goes, so `overlap` cannot be `replace`")
        return self

    @property
    def timing(self) -> Timing:
        return self

    def in_words(self) -> str:
        return in_words(self)


class QueueTrigger(_Trigger):
    launch = "queue"

    type: Literal["queue"]
    queue: Name
    min_count: int = Field(default=1, ge=1, le=1000, description="It fires once so many resources can be taken.")
    per_job: int = Field(default=1, ge=1, le=100_000, description="How many resources call for one job.")
    flush_every: Seconds | None = Field(default=None, description="Seconds after which fewer than `min_count` do.")
    max_jobs: int | None = Field(
        default=None,
        ge=1,
        le=JOBS_PER_FIRING,
        description="At once. The default is one for each robot that it may use, and 1 for a flow that needs none.",
    )

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if self.flush_every and self.min_count == 1:
            raise InvalidError("`flush_every` needs a `min_count` above 1: at 1 there is never a remainder")
        if self.pipeline and (self.max_jobs or 1) > 1:
            raise InvalidError("a pipeline's run is one job, so `max_jobs` must be 1")
        return self

    @property
    def watched_queue(self) -> str:
        return self.queue

    def in_words(self) -> str:
        flush = f", or fewer for {self.flush_every / 60:g} minutes" if self.flush_every else ""
        days = f", on working days of the calendar {self.calendar}" if self.calendar else ""
        return f"When the queue {self.queue} has {self.min_count} or more{flush}, a job per {self.per_job}{days}"


class JobTrigger(_Trigger):
    launch = "event"

    type: Literal["job"]
    after: Name = Field(description="The flow whose trees it follows.")
    statuses: list[Literal["done", "skipped", "aborted", "error", "expired"]] = Field(
        default=["done"], min_length=1, max_length=5, description="It fires the first time that a tree has one of them."
    )

    @model_validator(mode="after")
    def _has_no_calendar(self) -> Self:
        if self.calendar:
            raise InvalidError("only time and queue triggers take a `calendar`")
        return self

    def in_words(self) -> str:
        return f"After each job of the flow {self.after} that ends {' or '.join(self.statuses)}"


class _Watcher(_Trigger):
    polled = True

    parameter: Label | None = Field(
        default=None, description="Pass the whole record as this parameter, and not each field as one."
    )
    from_beginning: bool = Field(default=False, description="Also start jobs for what is there when it is created.")

    @model_validator(mode="after")
    def _check_watcher(self) -> Self:
        if self.calendar or self.pipeline:
            raise InvalidError("an event or database trigger takes no `calendar` or `pipeline`")
        return self

    def matches(self, record: Any) -> bool:
        """Whether the record starts a job."""
        return True


class EventTrigger(_Watcher):
    launch = "event"

    type: Literal["event"]
    topic: TopicName = Field(description="Its full name.")
    match: Match = Field(default={}, description=ABOUT_MATCH)

    @property
    def source(self) -> tuple[str, ...]:
        """What a position in it is a position in."""
        return (self.topic,)

    @property
    def exposes(self) -> object:
        """Which outside data reaches its jobs."""
        return self.source, self.match

    def matches(self, record: Any) -> bool:
        """Raises InvalidError if a field has a type that can never match."""
        reason = exclusion(self.match, None, record)
        if isinstance(reason, PermanentError):
            raise InvalidError(str(reason))
        return reason is None

    def in_words(self) -> str:
        tests = match_in_words(self.match)
        return f"For each record on the topic {self.topic}{f' whose {tests}' if tests else ''}"


class DatabaseTrigger(_Watcher):
    launch = "activator"

    type: Literal["database"]
    secret: Name = Field(description="The name of the secret that holds the outside database's URL.")
    table: _Identifier = Field(description='As in SQL: `orders`, `sales.orders` or `"Orders"`.')
    key: _Identifier = Field(default="id", description="A unique integer column that new rows have higher values of.")
    columns: list[_Identifier] = Field(default=[], max_length=1600, description="Those to pass. The default is all.")
    poll_every: float = Field(default=5, ge=0.1, le=86_400, description="Seconds between two looks at the table.")

    @property
    def source(self) -> tuple[str, ...]:
        return self.secret, self.table, self.key

    @property
    def exposes(self) -> object:
        return self.source, self.columns

    def in_words(self) -> str:
        return f"For each new row of the table {self.table}"


Watcher = EventTrigger | DatabaseTrigger
TriggerSpec = Annotated[TimeTrigger | QueueTrigger | Watcher | JobTrigger, Field(discriminator="type")]
TRIGGER_SPEC: TypeAdapter[TriggerSpec] = TypeAdapter(TriggerSpec)
TRIGGER_TYPES: dict[str, type[_Trigger]] = {
    get_args(model.model_fields["type"].annotation)[0]: model for model in get_args(get_args(TriggerSpec)[0])
}
POLLED_TYPES = [name for name, model in TRIGGER_TYPES.items() if model.polled]


class Trigger(BaseModel):
    """Beside these it has every setting of its type, as it was given."""

    model_config = ConfigDict(extra="allow")

    name: str
    type: Kind
    description: str
    enabled: bool
    flow: str | None
    pipeline: str | None
    params: dict[str, Any]
    department: str
    timezone: str
    rule: str = Field(description="When it fires, in words.")
    health: Literal["ok", "faulty"]
    cause: str | None = Field(description="Why it is faulty.")
    warnings: list[str]
    next_firing: datetime | None
    flow_version: int
    created_at: datetime
    updated_at: datetime

    @property
    def settings(self) -> dict[str, Any]:
        """What to send to save it as it is."""
        shared = {name: getattr(self, name) for name in type(self).model_fields if name in TimeTrigger.model_fields}
        return shared | (self.model_extra or {})


class TriggerQuery(Paging):
    type: Kind | None = None
    flow: Name | None = None


class TriggerSwitch(Strict):
    enabled: bool


class FiringEvent(BaseModel):
    """A record of the triggers topic."""

    id: str
    trigger: str
    scheduled_at: datetime = Field(description="In the trigger's zone.")
    timezone: str
    recorded_at: datetime = Field(description="When it got this result.")
    result: Result
    detail: str | None
    job_ids: list[str]


class FiredJob(BaseModel):
    id: str
    flow: str
    robot: str | None
    status: Status


class Firing(FiringEvent):
    jobs: list[FiredJob] = Field(description="Those of its jobs that are still kept.")


class FiringQuery(Paging):
    result: Result | None = None


class RunRequest(Strict):
    params: dict[str, Any] = Field(default={}, description="Added to the trigger's own, as a record's fields would be.")
    job_id: str | None = Field(
        default=None, description="Job trigger: the job to follow. The default is the latest that it would fire for."
    )


class BackfillRequest(Strict):
    start: Moment
    end: LastMoment = Field(description="Both ends are included, and a date alone is that whole day.")


class Backfilled(BaseModel):
    queued: int = Field(description="How many moments will now fire, one after another.")
    already: int = Field(description="How many had fired before, or were waiting to.")


class TriggerChange(BaseModel):
    """What a new active version of the flow did to a trigger's parameters."""

    id: str
    at: datetime
    from_version: int
    to_version: int
    changes: list[ParameterChange]
