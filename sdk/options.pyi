"""The SDK's options, for type checkers. `make reference` generates this file."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from typing import Any, Literal, Required

from pydantic import BaseModel
from typing_extensions import TypedDict

REQUEST_MODELS: dict[Any, type[BaseModel]]

class PageOptions(TypedDict, total=False):
    limit: int
    cursor: str | None

class StartOptions(TypedDict, total=False):
    priority: int
    robot: str | None
    group: str | None
    external: bool
    department: str | None
    max_run_time: float | None
    valid_for: float | None
    record_screen: bool
    metadata: Mapping[str, Any]

class JobDict(TypedDict, total=False):
    flow: Required[str]
    params: Mapping[str, Any]
    priority: int
    robot: str | None
    group: str | None
    external: bool
    department: str | None
    max_run_time: float | None
    valid_for: float | None
    record_screen: bool
    metadata: Mapping[str, Any]

class SubscribeOptions(TypedDict, total=False):
    root_id: str | None
    flow: str | None
    kind: Literal['main', 'source', 'receiver'] | None
    status: Literal['new', 'running', 'retry', 'done', 'skipped', 'aborted', 'error', 'expired'] | None
    wait: float | None

class JobFilterOptions(TypedDict, total=False):
    root_id: str | None
    parent_id: str | None
    status: Literal['new', 'running', 'retry', 'done', 'skipped', 'aborted', 'error', 'expired'] | None
    kind: Literal['main', 'source', 'receiver'] | None
    flow: str | None
    receiver: str | None
    key: str | None
    launch: Literal['manual', 'schedule', 'queue', 'activator', 'event', 'subjob'] | None
    department: str | None
    since: datetime | str | None
    until: datetime | str | None
    min_duration: float | None

class JobListOptions(TypedDict, total=False):
    limit: int
    cursor: str | None
    root_id: str | None
    parent_id: str | None
    status: Literal['new', 'running', 'retry', 'done', 'skipped', 'aborted', 'error', 'expired'] | None
    kind: Literal['main', 'source', 'receiver'] | None
    flow: str | None
    receiver: str | None
    key: str | None
    launch: Literal['manual', 'schedule', 'queue', 'activator', 'event', 'subjob'] | None
    department: str | None
    since: datetime | str | None
    until: datetime | str | None
    min_duration: float | None

class BulkOptions(TypedDict, total=False):
    force: bool
    rerun: bool
    failed_only: bool
    ids: list[str] | tuple[str, ...] | None
    filter: JobFilterOptions | None
    count: int | None
    priority: int | None
    comment: str | None

class MessageDict(TypedDict, total=False):
    key: str | int | None
    data: Any
    text: str | None
    headers: Mapping[str, str]

class ReplayOptions(TypedDict, total=False):
    value: str | None
    headers: Mapping[str, str]

class FinishOptions(TypedDict, total=False):
    error: str | None
    result: Any
    metadata: Mapping[str, Any] | None
    started: int | None
    state: Mapping[str, Any] | None
    permanent: bool
    recording: str | None

class AuthDict(TypedDict, total=False):
    secret: Required[str]
    scheme: Literal['bearer', 'basic', 'header', 'oauth2']
    header: str
    token_url: str | None
    scope: str | None

class FlowOptions(TypedDict, total=False):
    department: str
    url: str | None
    auth: AuthDict | None
    parameters: Mapping[str, Any]
    max_attempts: int
    deadline: float
    timeout: float
    patience: float
    subjobs: bool
    concurrency: int | None
    concurrency_key: str | None

class ReceiverOptions(TypedDict, total=False):
    department: str
    url: str | None
    auth: AuthDict | None
    concurrency: int
    max_attempts: int
    backoff: float
    timeout: float
    rate_limit: float | None
    batch_size: int | None
    match: Mapping[str, Any]
    skip_if_missing: list[str] | tuple[str, ...]
    group: str | None
    dead_letters: str | None
    starts: Literal['earliest', 'latest']

class ReceiverChangeOptions(TypedDict, total=False):
    paused: bool | None
    rate_limit: float | None

class ChannelOptions(TypedDict, total=False):
    department: str
    adopt: bool
    shared: bool
    latest_wins: bool
    topic: str | None
    window_seconds: float
    format: Literal['json', 'text', 'bytes', 'registry']
    key_format: Literal['json', 'text', 'bytes', 'registry']

class PipelineOptions(TypedDict, total=False):
    department: str
    enabled: bool
    manual: bool
    fetch_size: int
    order: Literal['step', 'chain']
    on_error: Literal['block', 'continue']

class StepOptions(TypedDict, total=False):
    threads: int
    batch_size: int | None
    max_run_time: float
    max_errors: int
    backoff: float
    channel: str | None

class StepChangeDict(TypedDict, total=False):
    threads: int | None
    batch_size: int | None
    max_run_time: float | None
    max_errors: int | None

class PipelineChangeOptions(TypedDict, total=False):
    enabled: bool | None
    manual: bool | None
    fetch_size: int | None
    steps: Mapping[str, StepChangeDict]

class TaskDict(TypedDict, total=False):
    id: str | int | None
    key: str | int | None
    params: Any

class TaskFilterDict(TypedDict, total=False):
    status: Literal['waiting', 'running', 'done', 'error', 'skipped', 'superseded'] | None
    step: str | None
    key: str | None
    id: str | None

class TaskListOptions(TypedDict, total=False):
    limit: int
    cursor: str | None
    status: Literal['waiting', 'running', 'done', 'error', 'skipped', 'superseded'] | None
    step: str | None
    key: str | None
    id: str | None

class TaskActionOptions(TypedDict, total=False):
    ids: list[str] | tuple[str, ...] | None
    filter: TaskFilterDict | None
    step: str | None

class QueueOptions(TypedDict, total=False):
    department: str | None
    description: str | None
    max_attempts: int
    lease_ms: int
    retention_seconds: int | None

class ResourceOptions(TypedDict, total=False):
    tags: list[str] | tuple[str, ...]
    priority: int
    available_at: datetime | str | None
    expires_at: datetime | str | None
    reference: str | None

class ResourceDict(TypedDict, total=False):
    tags: list[str] | tuple[str, ...]
    priority: int
    available_at: datetime | str | None
    expires_at: datetime | str | None
    value: Required[Any]
    reference: str | None

class EditOptions(TypedDict, total=False):
    tags: list[str] | tuple[str, ...]
    priority: int
    available_at: datetime | str | None
    expires_at: datetime | str | None
    value: Any
    status: Literal['new', 'processed', 'error']
    lease: str | None

class ResourceListOptions(TypedDict, total=False):
    limit: int
    cursor: str | None
    status: Literal['new', 'in_progress', 'processed', 'error'] | None
    tags: list[str] | tuple[str, ...] | None
    min_priority: int | None
    max_priority: int | None
    created_from: datetime | str | None
    created_to: datetime | str | None
    updated_from: datetime | str | None
    updated_to: datetime | str | None
    reference: str | None
    reference_contains: str | None
    abandoned: bool | None

class ResourceFileOptions(TypedDict, total=False):
    lines: bool
    plain: bool
    every_row: bool
    skip_totals: bool
    reference: str | None
    encoding: str
    separator: str | None
    sheet: str | None
    dry_run: bool

class TakeOptions(TypedDict, total=False):
    status: Literal['new', 'in_progress', 'processed', 'error'] | None
    tags: list[str] | tuple[str, ...] | None
    min_priority: int | None
    max_priority: int | None
    created_from: datetime | str | None
    created_to: datetime | str | None
    updated_from: datetime | str | None
    updated_to: datetime | str | None
    sort: Literal['priority', '-priority', 'created_at', '-created_at', 'updated_at', '-updated_at']
    rule: Literal['at_most', 'exactly', 'all']
    count: int
    set_status: Literal['new', 'in_progress', 'processed', 'error'] | None
    lock_read: bool
    lock_write: bool
    lease_ms: int | None

class JobTriggerOptions(TypedDict, total=False):
    timezone: str
    calendar: str | None
    description: str
    enabled: bool
    flow: str | None
    pipeline: str | None
    params: Mapping[str, Any]
    department: str | None
    robot: str | None
    group: str | None
    priority: int
    max_run_time: float | None
    valid_for: float | None
    record_screen: bool
    type: Required[Literal['job']]
    after: Required[str]
    statuses: Sequence[Literal['done', 'skipped', 'aborted', 'error', 'expired']]

class AuditOptions(TypedDict, total=False):
    limit: int
    cursor: str | None
    user: str | None
    text: str | None
    refused: bool | None
    since: datetime | str | None
    until: datetime | str | None

class AlertOptions(TypedDict, total=False):
    on: Required[Sequence[Literal['job_failed', 'job_hung', 'breaker_open', 'receiver_paused', 'receiver_without_worker', 'key_blocked', 'trigger_faulty', 'trigger_changed', 'calendar_warning', 'records_rejected', 'job_recovered', 'silence', 'attention']]]
    secret: Required[str]
    flow: str | None
    department: str | None
    silence: float | None

class PreviewOptions(TypedDict, total=False):
    timezone: str
    calendar: str | None
    cron: str | None
    every: str | None
    at: time | str | Sequence[time | str]
    weekdays: int | str | Sequence[int | str]
    days: int | Literal['last'] | Sequence[int | Literal['last']]
    start: datetime | str | None
    end: datetime | str | None
    on_day_off: Literal['skip', 'next', 'previous']
    working_day: int | Literal['last'] | None
    after: datetime | str | None
    created: datetime | str | None
    count: int

class TimeTriggerOptions(TypedDict, total=False):
    timezone: str
    calendar: str | None
    description: str
    enabled: bool
    flow: str | None
    pipeline: str | None
    params: Mapping[str, Any]
    department: str | None
    robot: str | None
    group: str | None
    priority: int
    max_run_time: float | None
    valid_for: float | None
    record_screen: bool
    cron: str | None
    every: str | None
    at: time | str | Sequence[time | str]
    weekdays: int | str | Sequence[int | str]
    days: int | Literal['last'] | Sequence[int | Literal['last']]
    start: datetime | str | None
    end: datetime | str | None
    on_day_off: Literal['skip', 'next', 'previous']
    working_day: int | Literal['last'] | None
    type: Required[Literal['time']]
    jobs: int
    missed: Literal['latest', 'all', 'skip']
    overlap: Literal['queue_one', 'skip', 'allow', 'replace']

class QueueTriggerOptions(TypedDict, total=False):
    timezone: str
    calendar: str | None
    description: str
    enabled: bool
    flow: str | None
    pipeline: str | None
    params: Mapping[str, Any]
    department: str | None
    robot: str | None
    group: str | None
    priority: int
    max_run_time: float | None
    valid_for: float | None
    record_screen: bool
    type: Required[Literal['queue']]
    queue: Required[str]
    min_count: int
    per_job: int
    flush_every: float | None
    max_jobs: int | None

class EventTriggerOptions(TypedDict, total=False):
    timezone: str
    calendar: str | None
    description: str
    enabled: bool
    flow: str | None
    pipeline: str | None
    params: Mapping[str, Any]
    department: str | None
    robot: str | None
    group: str | None
    priority: int
    max_run_time: float | None
    valid_for: float | None
    record_screen: bool
    parameter: str | None
    from_beginning: bool
    type: Required[Literal['event']]
    topic: Required[str]
    match: Mapping[str, Any]

class DatabaseTriggerOptions(TypedDict, total=False):
    timezone: str
    calendar: str | None
    description: str
    enabled: bool
    flow: str | None
    pipeline: str | None
    params: Mapping[str, Any]
    department: str | None
    robot: str | None
    group: str | None
    priority: int
    max_run_time: float | None
    valid_for: float | None
    record_screen: bool
    parameter: str | None
    from_beginning: bool
    type: Required[Literal['database']]
    secret: Required[str]
    table: Required[str]
    key: str
    columns: list[str] | tuple[str, ...]
    poll_every: float

class CalendarOptions(TypedDict, total=False):
    template: Literal['five_day', 'six_day', 'blank'] | None
    country: str | None
    region: str | None
    department: str | None
    description: str
    extra_days_off: Sequence[date | str] | None
    extra_working_days: Sequence[date | str] | None

class CalendarFileOptions(TypedDict, total=False):
    date_order: Literal['dmy', 'mdy'] | None
    encoding: str
    sheet: str | None
    column: str | None
    off: list[str] | tuple[str, ...]
    working: list[str] | tuple[str, ...]
    every_kind: bool
    range_end: Literal['included', 'excluded'] | None
    dry_run: bool
