"""What operators ask of jobs, and what they are shown beside them."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from .errors import InvalidError
from .jobs import JobFilter, JobInfo
from .limits import BULK_JOBS, Label, Priority
from .paging import Strict


class RetryRequest(Strict):
    force: bool = Field(default=False, description="Also retry messages that a later one of their key has overtaken.")
    rerun: bool = Field(default=False, description="Run the job's own code again, even if it did not fail.")


class Retried(JobInfo):
    retried: int = Field(description="How many jobs will run again.")
    refused: dict[str, int] = Field(description="How many will not, by the reason's code.")


class JobChange(Strict):
    priority: Priority


class JobCount(BaseModel):
    count: int
    more: bool = Field(description="More match than one bulk request takes.")


class BulkRequest(RetryRequest):
    action: Literal["retry", "abort", "delete", "priority"]
    ids: list[str] | None = Field(default=None, max_length=BULK_JOBS)
    filter: JobFilter | None = None
    count: int | None = Field(
        default=None, ge=0, description="With `filter`: the count. If more match, nothing is done."
    )
    priority: Priority | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.ids is None) == (self.filter is None):
            raise InvalidError("give either `ids` or `filter`")
        if self.filter is not None and self.count is None:
            raise InvalidError("with `filter`, give the `count` that GET /jobs/count showed")
        if (self.action == "priority") != (self.priority is not None):
            raise InvalidError("the action `priority`, and no other, takes a `priority`")
        return self


class BulkResult(BaseModel):
    matched: int
    changed: int = Field(description="For a retry, the number of jobs that will run again.")
    refused: dict[str, int] = {}


class LogEntry(BaseModel):
    at: datetime
    text: str
    by: str | None = Field(default=None, description="Job log: the user or robot that made the change.")
    level: str | None = None
    attempt: int | None = None


class ReceiverTimings(BaseModel):
    subjobs: int
    median: float
    p95: float
    longest: float


class TimelineStep(BaseModel):
    at: datetime
    finished: int
    failed: int


class Timings(BaseModel):
    """All in seconds."""

    waited: float | None = Field(description="From its creation to its start.")
    duration: float | None
    receivers: dict[str, ReceiverTimings]
    timeline: list[TimelineStep] = Field(description="How many subjobs ended in each step.")
    step: float
    sampled: bool = Field(description="The tree has more subjobs than were looked at.")


class RejectedRecord(BaseModel):
    """Bytes that are not UTF-8 are shown as escapes. A replay sends them unchanged."""

    id: str
    at: datetime
    topic: str
    partition: int
    offset: int
    reason: str
    key: str | None
    value: str | None = Field(description="Its beginning, if it is long.")
    headers: dict[str, str | None]


class Replay(Strict):
    """What to mend before the record goes back on its topic."""

    value: str | None = None
    headers: dict[Label, Label] = Field(
        default={}, max_length=100, description="Added, or put in place of those with the same names."
    )
