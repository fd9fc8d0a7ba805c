"""Pipelines and their tasks, and the rule that keeps a key's order."""

from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from ..access import DEFAULT_DEPARTMENT
from ..errors import InvalidError, TooLargeError
from ..limits import BATCH_MESSAGES, BULK_JOBS, Label, Micros, Name, Seconds
from ..paging import Paging, Strict

PARAMS_BYTES = 900_000
"""A task's params, or a step's result, as JSON. The SQL function `register_tasks` has it too."""
REGISTER_TASKS = 10_000
USUAL_BATCH = 100
DECLARED_STEPS = 100
"""In one version. After a fallback a pipeline may have more, since it keeps those of the newer version."""

TaskStatus = Literal["waiting", "running", "done", "error", "skipped", "superseded"]
_Number = Annotated[int, Field(ge=-(2**63), lt=2**64)]
Threads = Annotated[int, Field(ge=1, le=1000, description="Batches at once, per worker.")]
BatchSize = Annotated[int, Field(ge=1, le=BATCH_MESSAGES)]
MaxErrors = Annotated[int, Field(ge=1, le=100_000, description="So many failures at this step make a task `error`.")]
FetchSize = Annotated[int, Field(ge=1, le=100_000, description="The most tasks that a worker claims in one cycle.")]


class StepSpec(Strict):
    name: Name
    threads: Threads = 4
    batch_size: BatchSize | None = Field(
        default=None, description="Null is 100, and up to 1,000 while batches are quick."
    )
    max_run_time: Seconds = Field(default=3600, description="Seconds that one batch may take.")
    max_errors: MaxErrors = 3
    backoff: float = Field(default=1, ge=0, le=300, description="Seconds before the second attempt; it then doubles.")
    channel: Name | None = Field(default=None, description="Each result is published there, under its task's key.")


class PipelineSpec(Strict):
    department: Name = DEFAULT_DEPARTMENT
    enabled: bool = True
    manual: bool = Field(default=False, description="It works only while it is run.")
    fetch_size: FetchSize = 10_000
    order: Literal["step", "chain"] = Field(default="step", description="What a key's next task waits for the end of.")
    on_error: Literal["block", "continue"] = "block"
    steps: list[StepSpec] = []

    @cached_property
    def ranks(self) -> dict[str, int]:
        return {step.name: rank for rank, step in enumerate(self.steps)}

    def may_start(self, step: str, ahead: str | None, *, alone: bool) -> bool:
        """Whether a task may start its step. `ahead` is the step of the one before it in its key's line."""
        if ahead is None:
            return True
        return self.order == "step" and not alone and self.ranks.get(ahead, -1) > self.ranks.get(step, len(self.steps))

    def first_of(self, steps: Iterable[str | None]) -> str | None:
        """The earliest of those that it has."""
        return min((step for step in steps if step in self.ranks), key=self.ranks.__getitem__, default=None)

    def with_steps_of(self, other: "PipelineSpec") -> "PipelineSpec":
        """This spec with the other's steps that it lacks, each right after the step that it followed there."""
        steps, place = list(self.steps), 0
        for step in other.steps:
            if step.name not in self.ranks:
                steps.insert(place, step)
            place = [each.name for each in steps].index(step.name) + 1
        return PipelineSpec.model_validate(self.model_dump() | {"steps": steps})

    def with_overrides(self, overrides: dict[str, Any]) -> "PipelineSpec":
        steps = [dict(step) | overrides.get("steps", {}).get(step.name, {}) for step in self.steps]
        return PipelineSpec.model_validate(self.model_dump() | overrides | {"steps": steps}, extra="ignore")


class StepChange(Strict):
    threads: Threads | None = None
    batch_size: BatchSize | None = None
    max_run_time: Seconds | None = None
    max_errors: MaxErrors | None = None


class PipelineChange(Strict):
    """An operator's settings, which outlast a deployment. Null goes back to what the code says."""

    enabled: bool | None = None
    manual: bool | None = None
    fetch_size: FetchSize | None = None
    steps: dict[Name, StepChange] = {}


class Pipeline(PipelineSpec):
    name: str
    counts: dict[TaskStatus, int]
    counts_by_step: dict[str, dict[TaskStatus, int]] = Field(description="A finished task counts at its last step.")
    missing_steps: list[str] = Field(description="Steps that no longer exist, and have tasks.")
    unserved_steps: dict[str, str] = Field(description="Steps that no live worker has, and what their tasks wait for.")
    overrides: dict[str, Any]
    run_id: str | None = Field(description="The job of the run in progress.")


class NewTask(Strict):
    id: Label | _Number | None = Field(
        default=None, description="The same id is never a second task. The default is new."
    )
    key: Label | _Number | None = None
    params: Any = None


class TaskRegistration(Strict):
    tasks: list[NewTask] = Field(max_length=REGISTER_TASKS)
    replace_by_key: bool = Field(default=False, description="First supersede these keys' tasks that are not running.")
    continues: Micros | None = Field(
        default=None, description="For a later portion: the first's `since`. Tasks from then on are not superseded."
    )


class Registered(BaseModel):
    ids: list[str] = Field(description="One for each task that was given.")
    added: int
    duplicates: int
    superseded: int
    since: int | None = None


class TaskFilter(Strict):
    status: TaskStatus | None = None
    step: Name | None = None
    key: Label | None = None
    id: Label | None = None


class TaskQuery(TaskFilter, Paging):
    pass


class TaskInfo(BaseModel):
    id: str
    key: str | None
    status: TaskStatus
    step: str
    errors: int = Field(description="Its failures at this step.")
    error: str | None = Field(description="The last of them, or why nobody can run its step.")
    created_at: datetime
    updated_at: datetime


class TaskEvent(BaseModel):
    at: datetime
    event: str = Field(description="`registered`, an attempt's end, `taken back`, `superseded`, or an operator's act.")
    step: str | None
    attempt: int | None
    by: str | None
    duration: float | None
    input: Any = None
    result: Any = None
    error: str | None = None
    traceback: str | None = None
    messages: list[tuple[str, str]] = Field(default=[], description="What it logged or printed: level and text.")
    job_id: str | None = Field(default=None, description="The tree that its result was published in.")


class TaskDetail(TaskInfo):
    params: Any
    history: list[TaskEvent] = Field(description="Its latest 200 entries, the oldest first.")


class BlockedKey(BaseModel):
    key: str
    task: TaskInfo
    waiting: int = Field(description="How many tasks are behind it.")
    age: float = Field(description="Seconds since it was blocked.")


class TaskAction(Strict):
    action: Literal["retry", "skip", "delete"]
    ids: list[Label] | None = Field(default=None, max_length=BULK_JOBS)
    filter: TaskFilter | None = None
    step: Name | None = Field(default=None, description="With `retry`: go on at this step, as after a renaming.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.ids is None) == (self.filter is None):
            raise InvalidError("give either `ids` or `filter`")
        if self.step and self.action != "retry":
            raise InvalidError("only `retry` takes a `step`")
        return self


class RunStarted(BaseModel):
    pipeline: str
    id: str | None = Field(description="The run's job, or null if a run was already in progress.")


def next_batch_size(size: int, tasks: int, ran: int, seconds: float) -> int:
    """For a step with no `batch_size`. Large batches cost less per task, but slow ones keep work from other workers."""
    if seconds > 0.5 or 4 * ran < 3 * tasks:  # Tasks that stood behind a failure were claimed in vain.
        return max(size // 2, USUAL_BATCH)
    return min(size * 2, 10 * USUAL_BATCH) if seconds < 0.1 and 2 * tasks >= size else size


def check_params_size(what: str, encoded: bytes) -> bytes:
    if len(encoded) > PARAMS_BYTES:
        raise TooLargeError(f"{what} is {len(encoded):,} bytes as JSON, and the limit is {PARAMS_BYTES:,}")
    return encoded
