"""The blocking classes, for type checkers. `make reference` generates this file."""

import asyncio
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from typing import Any, Self
from ..schemas.access import AuditEntry
from ..schemas.access import DEFAULT_DEPARTMENT
from ..schemas.access import Department
from ..schemas.access import Named
from ..schemas.access import Role
from ..schemas.access import Token
from ..schemas.access import User
from ..schemas.alerts import Alert
from ..schemas.calendars.models import Calendar
from ..schemas.calendars.models import CalendarSummary
from ..schemas.calendars.models import Imported
from ..schemas.jobs.models import JobInfo
from ..schemas.jobs.models import StatusChange
from ..schemas.jobs.operator_models import BulkResult
from ..schemas.jobs.operator_models import JobCount
from ..schemas.jobs.operator_models import LogEntry
from ..schemas.jobs.operator_models import RejectedRecord
from ..schemas.jobs.operator_models import Resolved
from ..schemas.jobs.operator_models import Retried
from ..schemas.jobs.operator_models import Timings
from ..schemas.jobs.state import FlowState
from ..schemas.jobs.trail import Trail
from ..schemas.kafka.events import FinalStatus
from ..schemas.paging import Page
from ..schemas.pipelines.models import BlockedKey
from ..schemas.pipelines.models import Pipeline
from ..schemas.pipelines.models import Registered
from ..schemas.pipelines.models import RunStarted
from ..schemas.pipelines.models import TaskDetail
from ..schemas.pipelines.models import TaskInfo
from ..schemas.queues.models import AddedResource
from ..schemas.queues.models import ChangedResources
from ..schemas.queues.models import ImportedResources
from ..schemas.queues.models import Lease
from ..schemas.queues.models import Outcome
from ..schemas.queues.models import Queue
from ..schemas.queues.models import QueueState
from ..schemas.queues.models import Resource
from ..schemas.queues.models import ResourceEvent
from ..schemas.queues.models import ResourcePage
from ..schemas.queues.models import Taken
from ..schemas.registry.models import Adopted
from ..schemas.registry.models import Channel
from ..schemas.registry.models import Flow
from ..schemas.registry.models import Receiver
from ..schemas.registry.robots import Assignments
from ..schemas.registry.robots import RobotInfo
from ..schemas.registry.rollouts import Rollout
from ..schemas.registry.rollouts import Versioned
from ..schemas.sharing import Collaborator
from ..schemas.sharing import Shareable
from ..schemas.sharing import SharedRole
from ..schemas.topics.models import TopicInfo
from ..schemas.triggers.models import Backfilled
from ..schemas.triggers.models import Firing
from ..schemas.triggers.models import Kind
from ..schemas.triggers.models import Result
from ..schemas.triggers.models import Trigger
from ..schemas.triggers.models import TriggerChange
from ..schemas.triggers.time_rule import Preview
from .jobs.source import Key
from .options import AlertOptions
from .options import AuditOptions
from .options import BulkOptions
from .options import CalendarFileOptions
from .options import CalendarOptions
from .options import ChannelOptions
from .options import DatabaseTriggerOptions
from .options import EditOptions
from .options import EventTriggerOptions
from .options import FinishOptions
from .options import FlowOptions
from .options import JobDict
from .options import JobFilterOptions
from .options import JobListOptions
from .options import JobTriggerOptions
from .options import MessageDict
from .options import PipelineChangeOptions
from .options import PreviewOptions
from .options import QueueOptions
from .options import QueueTriggerOptions
from .options import ReceiverChangeOptions
from .options import ReceiverOptions
from .options import ReplayOptions
from .options import ResourceDict
from .options import ResourceFileOptions
from .options import ResourceListOptions
from .options import ResourceOptions
from .options import StartOptions
from .options import SubscribeOptions
from .options import TakeOptions
from .options import TaskActionOptions
from .options import TaskDict
from .options import TaskListOptions
from .options import TimeTriggerOptions
from .queues.take import Items
from .queues.take import Resources
from .triggers.client_calls import Dates
from collections.abc import Iterable
from collections.abc import Mapping
from collections.abc import Sequence
from datetime import date
from datetime import datetime
from typing import Literal
from typing import Unpack
from typing import overload

class Blocking:
    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None: ...
    def __enter__(self) -> Any: ...
    def __exit__(self, *exception: object) -> Any: ...

class BlockingClient:
    """`Client` for plain code. Use it in `with`, or `close` it.

    It has the same methods, without `await`. Write `for` in place of `async for`, and `with` in place of `async with`.
    """

    def __enter__(self) -> Self:
        ...

    def __exit__(self, *_: object) -> None:
        ...

    def users(self) -> list[User]:
        """Returns every user."""
        ...

    def user(self, name: str) -> User:
        """Returns one user. Raises `NotFoundError` if there is none."""
        ...

    def put_user(self, name: str, *, role: Role, departments: Sequence[str]=(DEFAULT_DEPARTMENT,)) -> User:
        """Creates a user, or replaces their role and departments. Raises `NotFoundError` for an unknown department."""
        ...

    def set_password(self, user: str, password: str) -> None:
        """Sets a user's password for the console. Raises `NotFoundError` if there is no such user."""
        ...

    def delete_user(self, name: str) -> None:
        """Deletes a user, whose tokens stop working at once. Raises `NotFoundError` if there is none."""
        ...

    def tokens(self) -> list[Token]:
        """Returns the record of every token, without the token itself."""
        ...

    def create_token(self, user: str, *, note: str | None=None, valid_for: float | None=None) -> Token:
        """Creates a token, which expires after `valid_for` seconds if that is given.

        Only this reply holds the token itself, so the call is never repeated. Raises `NotFoundError` if there is no
        such user.
        """
        ...

    def revoke_token(self, token_id: str) -> None:
        """Makes a token stop working. Raises `NotFoundError` if there is none with that id."""
        ...

    def departments(self) -> list[Department]:
        """Returns the departments that the caller can see."""
        ...

    def put_department(self, name: str) -> Department:
        """Creates a department, unless it exists."""
        ...

    def audit(self, **query: Unpack[AuditOptions]) -> Generator[AuditEntry]:
        """Yields the changes, refused attempts and sign-ins that match, the newest first."""
        ...

    def etag(self, kind: Named, name: str) -> str:
        """Returns the ETag of a thing's present settings, for `put_if`. Raises `NotFoundError` if there is none.

        Ask for it before you read the settings that you mean to change.
        """
        ...

    def put_if(self, kind: Named, name: str, settings: Mapping[str, Any], *, etag: str | None) -> None:
        """Replaces a thing's settings only if it still has that ETag or, with None, only creates it.

        Otherwise it raises `PreconditionFailedError`, and changes nothing.
        """
        ...

    def alerts(self) -> list[Alert]:
        """Returns every alert that the caller can see."""
        ...

    def alert(self, name: str) -> Alert:
        """Returns an alert's settings and state. Raises `NotFoundError` if there is no such alert."""
        ...

    def put_alert(self, name: str, /, **settings: Unpack[AlertOptions]) -> Alert:
        """Creates or replaces an alert. Only an admin may. Raises `FlowNotFoundError` for an unknown flow."""
        ...

    def delete_alert(self, name: str) -> None:
        """Deletes an alert, with what it has yet to send. Raises `NotFoundError` if there is no such alert."""
        ...

    def test_alert(self, name: str) -> None:
        """Sends a test message to an alert's destination. It is never repeated.

        Raises `ConflictError`, with the reason, if the destination does not take it, and `NotFoundError` if there is no
        such alert.
        """
        ...

    def start(self, flow: str, params: Mapping[str, Any] | None=None, *, idempotency_key: str | None=None, **options: Unpack[StartOptions]) -> JobInfo:
        """Starts a main job, and returns it without waiting for it to run.

        Calls with the same `idempotency_key` start one job between them. Raises `FlowNotFoundError` for an unknown
        flow, `InvalidError` if `params` do not fit it, `BusyError` if the backlog is too long, and `KeyReusedError` if
        the key was used for another request.
        """
        ...

    def start_many(self, requests: Sequence[JobDict], *, idempotency_key: str | None=None) -> list[str]:
        """Starts up to 1,000 main jobs, and returns their ids in the same order.

        If one is refused, none is started, and the error is the one that `start` would raise.
        """
        ...

    def job(self, job_id: str, *, wait: float=0) -> JobInfo:
        """Returns the job as soon as it is final, or as it is after `wait` seconds.

        Raises `JobNotFoundError` if there is no such job.
        """
        ...

    def wait(self, job_id: str, timeout: float | None=None) -> JobInfo:
        """Returns the job once it is final, whether it succeeded or not.

        After `timeout` seconds it raises the built-in `TimeoutError`, which says what the job waits for. Raises
        `JobNotFoundError` if there is no such job.
        """
        ...

    def jobs(self, **filters: Unpack[JobListOptions]) -> Generator[JobInfo]:
        """Yields every job that matches the filters. It fetches `limit` of them at a time."""
        ...

    def job_page(self, **query: Unpack[JobListOptions]) -> Page[JobInfo]:
        """Returns one page of the jobs that match. Pass its `next` as `cursor` to get the following page."""
        ...

    def count_jobs(self, **filters: Unpack[JobFilterOptions]) -> JobCount:
        """Counts the jobs that match, up to the most that one `bulk` call takes."""
        ...

    def request_data(self, job_id: str, *, mended: bool=False, decoded: bool=False) -> bytes:
        """Returns a receiver subjob's payload as it was published, or a main job's parameters as JSON.

        With `mended`, it returns the payload that a retry would send: an operator's, if one has mended it. With
        `decoded`, a payload of the format `registry` comes as JSON. Raises
        `JobNotFoundError`, `InvalidError` for a source, and `DataExpiredError` if Kafka no longer has the message.
        """
        ...

    def job_log(self, job_id: str) -> list[LogEntry]:
        """Returns the job's attempts and changes, with who made them.

        Raises `JobNotFoundError` if there is no such job.
        """
        ...

    def execution_log(self, job_id: str) -> list[LogEntry]:
        """Returns what the job's handler logged or printed. Raises `JobNotFoundError` if there is no such job."""
        ...

    def timings(self, job_id: str) -> Timings:
        """Returns how long the job and its receivers took. Raises `JobNotFoundError` if there is no such job."""
        ...

    def records(self, channel: str, key: str, *, history: bool=False) -> Trail:
        """Returns what became of a key's latest message at each receiver, or with `history` of all that are kept.

        Raises `NotFoundError` if there is no such channel.
        """
        ...

    def retry(self, job_id: str, *, force: bool=False, rerun: bool=False, failed_only: bool=False, data: Any=..., text: str | None=None, idempotency_key: str | None=None) -> Retried:
        """Runs again whatever has failed in the job and below it. It is repeated only with an `idempotency_key`.

        `rerun` runs the job's own code again even if it did not fail. A receiver subjob can be given a mended payload:
        JSON as `data`, or anything else as `text`. With `failed_only`, it raises `PreconditionFailedError` if the job
        has succeeded, was resolved or is being retried by now.

        Without `force`, it raises `OvertakenError` if a later message of the key has been handled, and
        `AlreadyRetriedError` if the job was retried a moment ago. It also raises `JobNotFoundError`, `DataExpiredError`
        if Kafka no longer has the message, and `NoScenarioError` if the job has no code to run.
        """
        ...

    def resolve(self, job_id: str, comment: str) -> Resolved:
        """Makes the failures of the job and of all below it `skipped`, so that they stop counting.

        It is never repeated. Raises `JobNotFoundError` if there is no such job.
        """
        ...

    def abort(self, job_id: str) -> JobInfo:
        """Stops the job and all below it, until somebody retries it.

        A job that has ended stays as it is. Raises `JobNotFoundError` if there is no such job.
        """
        ...

    def set_priority(self, job_id: str, priority: int) -> JobInfo:
        """Changes a main job's priority, and returns the job. Raises `JobNotFoundError` if there is no such job."""
        ...

    def delete(self, job_id: str) -> None:
        """Deletes a job, and aborts what is unfinished in it.

        A deleted subjob still counts in its parents. Raises `JobNotFoundError` if there is no such job.
        """
        ...

    def bulk(self, action: Literal['retry', 'resolve', 'abort', 'delete', 'priority'], *, idempotency_key: str | None=None, **request: Unpack[BulkOptions]) -> BulkResult:
        """Applies one action to many jobs. It is repeated only with an `idempotency_key`.

        Give `ids`, or a `filter` with the `count` that `count_jobs` showed. If more jobs match by now, it raises
        `CountChangedError` and changes nothing.
        """
        ...

    def replay(self, receiver: str, *, job_id: str | None=None, since: datetime | str | None=None, until: datetime | str | None=None, force: bool=False, idempotency_key: str | None=None) -> JobInfo:
        """Sends a past job's messages, or those of a time range, to one receiver alone, and returns the replay's job.

        Without `force`, a message that a later one of its key has overtaken there is `skipped`. Calls with the
        same `idempotency_key` make one replay between them. Raises `ReceiverNotFoundError`, `JobNotFoundError`, and
        `InvalidError` if the job did not publish to its channel.
        """
        ...

    def report(self, events: Sequence[Mapping[str, Any]]) -> None:
        """Sends events of the Kafka contract, for a scenario or a receiver that runs elsewhere.

        All are accepted or none. Raises `InvalidError` for a bad event, `JobNotFoundError` for an unknown root, and
        `LeaseLostError` if an event finishes a run that is over.
        """
        ...

    def publish(self, root: str, source: str, channel: str, messages: Sequence[MessageDict], *, first_seq: int=0) -> None:
        """Publishes messages for a scenario that runs elsewhere, and returns once Kafka has them all.

        Each message has `data` or `text`, and may have a `key`. They are numbered from `first_seq`. Raises
        `JobNotFoundError` for an unknown root, `LeaseLostError` if its run is over, and `NoReceiverError` if the
        channel has no receiver.
        """
        ...

    def rejected(self) -> Generator[RejectedRecord]:
        """Yields the Kafka records that could not be understood, the newest first."""
        ...

    def replay_rejected(self, record_id: str, **mending: Unpack[ReplayOptions]) -> None:
        """Puts a rejected record back on its topic, with a mended value or headers if they are given.

        It is never repeated. Raises `NotFoundError` if there is no such record.
        """
        ...

    def discard_rejected(self, record_id: str) -> None:
        """Deletes a rejected record. Raises `NotFoundError` if there is none."""
        ...

    def subscribe(self, **filters: Unpack[SubscribeOptions]) -> BlockingChanges:
        """Follows the status changes that match, and yields each at least once.

        Once it has connected, it reconnects without a limit and goes on where it was. It raises the API's error if the
        changes since then are no longer there.
        """
        ...

    def pipelines(self) -> list[Pipeline]:
        """Returns every pipeline that the caller can see."""
        ...

    def pipeline(self, name: str) -> Pipeline:
        """Returns a pipeline's settings and its counts of tasks.

        Raises `PipelineNotFoundError` if there is no such pipeline.
        """
        ...

    def change_pipeline(self, name: str, **change: Unpack[PipelineChangeOptions]) -> Pipeline:
        """Overrides a pipeline's settings, or those of its steps.

        The overrides outlast a deployment, and None goes back to what the code says. Raises `PipelineNotFoundError` if
        there is no such pipeline.
        """
        ...

    def delete_pipeline(self, name: str) -> None:
        """Deletes a pipeline with its finished tasks.

        Raises `ConflictError` while it has unfinished tasks, and `PipelineNotFoundError` if there is no such pipeline.
        """
        ...

    def register_task(self, pipeline: str, params: Any=None, *, key: str | int | None=None, id: str | int | None=None, replace_by_key: bool=False) -> str:
        """Adds one task to a pipeline, and returns its id.

        Tasks with the same `key` keep their order, and an `id` that is known adds nothing. `replace_by_key` first
        supersedes the key's tasks that are not running. Raises `PipelineNotFoundError` if there is no such pipeline.
        """
        ...

    def register_tasks(self, pipeline: str, tasks: Iterable[TaskDict | bytes], *, replace_by_key: bool=False, portion: int=2000) -> Registered:
        """Adds many tasks to a pipeline, `portion` of them in each request.

        A task that is given as bytes is sent as the JSON that it is. Each portion is added whole or not at all, so a
        failure may leave the earlier portions added. If the tasks have ids, the whole call can be made again. Raises
        `PipelineNotFoundError` if there is no such pipeline.
        """
        ...

    def tasks(self, pipeline: str, **filters: Unpack[TaskListOptions]) -> Generator[TaskInfo]:
        """Yields the tasks that match, the newest first.

        Raises `PipelineNotFoundError` if there is no such pipeline.
        """
        ...

    def task(self, pipeline: str, task_id: str | int) -> TaskDetail:
        """Returns a task with its params and history. Raises `PipelineNotFoundError` or `TaskNotFoundError`."""
        ...

    def blocked_keys(self, pipeline: str) -> list[BlockedKey]:
        """Returns the keys whose tasks wait behind a failed one.

        Raises `PipelineNotFoundError` if there is no such pipeline.
        """
        ...

    def change_tasks(self, pipeline: str, action: Literal['retry', 'skip', 'delete'], *, idempotency_key: str | None=None, **request: Unpack[TaskActionOptions]) -> BulkResult:
        """Retries, skips or deletes the tasks that `ids` or a `filter` selects.

        A retry may name the `step` to go on at. It is repeated only with an `idempotency_key`. Raises
        `PipelineNotFoundError` if there is no such pipeline.
        """
        ...

    def run_pipeline(self, name: str) -> str | None:
        """Makes a pipeline work until no task can go on, even if it is manual or disabled.

        Returns the id of the run's job, or None if a run is already in progress. Raises `PipelineNotFoundError` if
        there is no such pipeline.
        """
        ...

    def run_pipelines(self) -> list[RunStarted]:
        """Runs every enabled pipeline that has waiting tasks, and returns the runs."""
        ...

    def flows(self) -> list[Flow]:
        """Returns the active version of every flow that the caller can see."""
        ...

    def flow(self, name: str) -> Flow:
        """Returns a flow's active version. Raises `FlowNotFoundError` if there is no such flow."""
        ...

    def put_flow(self, name: str, **spec: Unpack[FlowOptions]) -> Flow:
        """Registers a flow that an ESB or a robot runs, and makes these settings its active version.

        Jobs that exist keep their version. Raises `ForbiddenError` if anybody but an admin gives a `url`.
        """
        ...

    def flow_versions(self, name: str) -> list[Flow]:
        """Returns every version of a flow. Raises `FlowNotFoundError` if there is no such flow."""
        ...

    def activate_flow(self, name: str, version: int) -> Flow:
        """Makes a version of a flow the active one, and returns it. Raises `NotFoundError` if there is none."""
        ...

    def rollout(self, kind: Versioned, name: str) -> Rollout:
        """Returns the versions of a flow, a receiver or a pipeline, with the robots that have each.

        Raises `NotFoundError` if the name is unknown.
        """
        ...

    def activate(self, kind: Versioned, name: str, version: int, *, hold: bool=True) -> None:
        """Makes a version active, which also confirms a fallback to it.

        With `hold`, it stays active until a worker brings a new version. Raises `NotFoundError` if the name or the
        version is unknown.
        """
        ...

    def move(self, kind: Versioned | Literal['channel'], name: str, department: str) -> None:
        """Gives a flow, a receiver, a pipeline or a channel to another department.

        Only an admin may, and jobs that exist stay where they are. Raises `NotFoundError` if a name is unknown.
        """
        ...

    def remove_flow(self, name: str) -> None:
        """Removes a flow, so that it can no longer be started. Raises `FlowNotFoundError` if there is no such flow."""
        ...

    def flow_state(self, flow: str, *, key: str | None=None) -> FlowState:
        """Returns what the flow's next job with this concurrency key will find in `job.state`.

        Raises `FlowNotFoundError` if there is no such flow.
        """
        ...

    def flow_states(self, flow: str) -> list[FlowState]:
        """Returns the state of each key that has one. Raises `FlowNotFoundError` if there is no such flow."""
        ...

    def put_flow_state(self, flow: str, value: Mapping[str, Any], *, key: str | None=None, version: int | None=None) -> FlowState:
        """Replaces a flow's state. Jobs that have read the earlier one no longer save theirs.

        With `version`, it raises `ConflictError` if the state has changed since it had that version. Raises
        `FlowNotFoundError` if there is no such flow.
        """
        ...

    def receivers(self) -> list[Receiver]:
        """Returns every receiver that the caller can see."""
        ...

    def receiver(self, name: str) -> Receiver:
        """Returns a receiver's settings and state. Raises `ReceiverNotFoundError` if there is no such receiver."""
        ...

    def put_receiver(self, name: str, *, channel: str, **settings: Unpack[ReceiverOptions]) -> Receiver:
        """Registers a receiver that is called over HTTP, reads Kafka itself or is observed, or replaces its settings.

        A new receiver starts at the channel's end, and every later tree waits for it. Raises `ForbiddenError` if
        anybody but an admin gives a `url` or a `group`.
        """
        ...

    def change_receiver(self, name: str, **change: Unpack[ReceiverChangeOptions]) -> Receiver:
        """Pauses or resumes a receiver, or overrides its rate limit.

        Raises `ReceiverNotFoundError` if there is no such receiver.
        """
        ...

    def retire_receiver(self, name: str) -> None:
        """Retires a receiver. Whatever waits for it ends as `aborted`.

        Raises `ReceiverNotFoundError` if there is no such receiver.
        """
        ...

    def channels(self) -> list[Channel]:
        """Returns every channel that the caller can see."""
        ...

    def channel(self, name: str) -> Channel:
        """Returns a channel's settings. Raises `NotFoundError` if there is no such channel."""
        ...

    def remove_channel(self, name: str) -> None:
        """Forgets a channel's settings. Only an admin may. Raises `ConflictError` while it has a receiver."""
        ...

    def topic(self, name: str) -> TopicInfo:
        """Returns any topic of the cluster, with the consumer groups that read it.

        Only an admin may. Raises `InvalidError` if Kafka has no such topic.
        """
        ...

    def put_channel(self, name: str, **spec: Unpack[ChannelOptions]) -> Channel:
        """Creates a channel, or changes the settings that are given.

        Raises `ForbiddenError` if anybody but an admin changes its `topic`, and `ConflictError` if it has a receiver.
        """
        ...

    def adopt(self, channel: str, places: Iterable[tuple[int, int]]) -> list[Adopted]:
        """Tells an outside consumer what to report the plain record at each partition and offset under.

        Raises `NotFoundError` for an unknown channel, and `ConflictError` if the channel does not adopt plain records.
        """
        ...

    def robots(self) -> list[RobotInfo]:
        """Returns the robots that the caller can see, Python workers among them."""
        ...

    def register_robot(self, name: str, *, flows: Sequence[str], groups: Sequence[str]=(), versions: Mapping[str, int] | None=None) -> None:
        """Registers a robot as the caller's own, with the flows that it can run.

        `versions` has the version that it runs of each flow. It gets every version of a flow that is left out.
        """
        ...

    def heartbeat(self, robot: str, running: Sequence[str]=()) -> list[str]:
        """Renews the leases of the `running` roots, and returns those that must stop.

        Raises `NotFoundError` if the robot is not registered.
        """
        ...

    def take_jobs(self, robot: str, count: int=1, *, wait: float=0, idempotency_key: str | None=None) -> Assignments:
        """Leases up to `count` waiting main jobs to the robot, the highest priority first.

        It returns no items if none comes within `wait` seconds. Raises `NotFoundError` if the robot is not registered.
        """
        ...

    def finish_job(self, robot: str, root: str, *, status: FinalStatus='done', sources: int=0, **report: Unpack[FinishOptions]) -> None:
        """Reports how a job's own work ended, and how many `sources` it opened.

        Raises `LeaseLostError` if the robot no longer holds the job. The report does not count then.
        """
        ...

    def queues(self) -> list[Queue]:
        """Returns every queue that the caller can see."""
        ...

    def queue(self, name: str) -> QueueState:
        """Returns a queue's settings, and its resources counted by status.

        Raises `QueueNotFoundError` if there is no such queue.
        """
        ...

    def put_queue(self, name: str, **settings: Unpack[QueueOptions]) -> Queue:
        """Creates a queue, or replaces its settings. Those that are left out go back to their defaults."""
        ...

    def delete_queue(self, name: str, *, force: bool=False) -> None:
        """Deletes a queue with its resources.

        Without `force`, it raises `QueueNotEmptyError` if any is unfinished. Raises `QueueNotFoundError` if there is no
        such queue.
        """
        ...

    def add_resource(self, queue: str, value: Any, **attributes: Unpack[ResourceOptions]) -> AddedResource:
        """Adds one resource, whose value is any JSON.

        If the queue has its `reference` already, nothing is added, and the result is that resource with `duplicate`
        set. Raises `QueueNotFoundError` if there is no such queue.
        """
        ...

    def add_resources(self, queue: str, resources: Iterable[ResourceDict] | bytes, *, idempotency_key: str | None=None) -> list[AddedResource]:
        """Adds up to 10,000 resources, all or none, and returns them in the same order.

        Bytes are sent as the JSON array that they are. Calls with the same `idempotency_key` add them once. Raises
        `QueueNotFoundError` if there is no such queue.
        """
        ...

    def import_resources(self, queue: str, content: bytes, **options: Unpack[ResourceFileOptions]) -> ImportedResources:
        """Adds a resource for each row of a CSV, XLSX or JSON Lines file of up to 4 MB. `dry_run` only previews.

        If a row is refused, it raises `InvalidError` and adds none. Raises `QueueNotFoundError` if there is no such
        queue.
        """
        ...

    def resource(self, queue: str, resource_id: str) -> Resource:
        """Returns one resource. Raises `QueueNotFoundError` or `ResourceNotFoundError`."""
        ...

    def resource_page(self, queue: str, *, decimals: bool=False, **query: Unpack[ResourceListOptions]) -> ResourcePage:
        """Returns one page of the resources that match. Pass its `next` as `cursor` to get the following page.

        With `decimals`, every fraction comes as a `Decimal`, and not only those that a float would round. Raises
        `QueueNotFoundError` if there is no such queue.
        """
        ...

    def resources(self, queue: str, *, decimals: bool=False, **conditions: Unpack[ResourceListOptions]) -> Generator[Resource]:
        """Yields every resource that matches, in the order they were added. It fails as `resource_page` does."""
        ...

    def edit_resource(self, queue: str, resource_id: str, *, etag: str | None=None, **changes: Unpack[EditOptions]) -> Resource:
        """Changes the given fields of a resource.

        A change of `status` is never repeated, since a take may have got the resource in between. Raises
        `ResourceNotFoundError` if there is none, and `ResourceLockedError` if a take other than `lease` has locked it
        for writing. With the `etag` of a resource that you read, it raises `PreconditionFailedError` if that has
        changed since.
        """
        ...

    def change_resources(self, queue: str, action: Literal['new', 'processed', 'error', 'priority', 'delete'], resources: Iterable[Resource | str], *, priority: int | None=None, idempotency_key: str | None=None) -> ChangedResources:
        """Gives resources a status or a priority, or deletes them. It is repeated only with an `idempotency_key`.

        It leaves out one that is write-locked, and a `Resource` that has changed since it was read. Raises
        `QueueNotFoundError` if there is no such queue.
        """
        ...

    def resource_history(self, queue: str, resource_id: str) -> list[ResourceEvent]:
        """Returns who took or edited a resource, and what followed. It fails as `resource` does."""
        ...

    def delete_resource(self, queue: str, resource_id: str, *, lease: str | None=None) -> None:
        """Deletes a resource.

        Raises `ResourceNotFoundError` if there is none, and `ResourceLockedError` if a take other than `lease` has
        locked it for writing.
        """
        ...

    def take(self, queue: str, *, timeout_ms: int=0, idempotency_key: str | None=None, **request: Unpack[TakeOptions]) -> AbstractContextManager[BlockingTake, None]:
        """Takes resources for the length of an `async with` block, and keeps their lease alive meanwhile.

        It takes and fails as `take_resources` does. If the block raises or is cancelled, what it has read from
        `take.items` and not finished is abandoned, as at the end of a lease. However the block ends, what it has not
        read is given back.
        """
        ...

    def break_locks(self, queue: str, resources: Resources) -> list[str]:
        """Lifts every take's locks from the resources, and returns the ids of those that had one.

        Raises `QueueNotFoundError` if there is no such queue.
        """
        ...

    def take_resources(self, queue: str, *, timeout_ms: int=0, idempotency_key: str | None=None, **request: Unpack[TakeOptions]) -> Taken:
        """Takes resources under a lease, which the caller must extend until it has finished them.

        It waits up to `timeout_ms` for its rule to be met, or for ever with -1. After that it raises
        `TimeoutExceededError`, and has taken nothing. Raises `QueueNotFoundError` if there is no such queue.

        If it is cancelled, it gives back whatever it had just been granted. With an `idempotency_key` it does not, so
        that a repeat can get those resources.
        """
        ...

    def finish_resources(self, queue: str, lease: str, resources: Resources | None=None, *, status: Outcome='processed', result: Any=None) -> list[str]:
        """Ends the work on resources, and returns their ids. The default is all that the take still holds.

        All are finished or none. Raises `LeaseLostError` if the take no longer holds one of them.
        """
        ...

    def extend_lease(self, queue: str, lease: str, lease_ms: int | None=None) -> Lease:
        """Makes a lease end `lease_ms` from now, or after its own length. Raises `LeaseLostError` if it has ended."""
        ...

    def give_back_resources(self, queue: str, lease: str, resources: Resources | None=None, *, begun: Resources | None=None) -> list[str]:
        """Lifts the take's locks, and returns what is in progress to the status that it was taken from.

        A taker that failed names as `begun` those whose work may have been done, which are abandoned instead. Raises
        `LeaseLostError` if the take no longer holds one of them.
        """
        ...

    def unlock_resources(self, queue: str, lease: str, resources: Resources | None=None) -> list[str]:
        """Lifts the take's locks, leaves the status as it is, and returns the ids.

        Raises `LeaseLostError` if the take no longer holds one of them.
        """
        ...

    @overload
    def put_trigger(self, name: str, /, **settings: Unpack[TimeTriggerOptions]) -> Trigger:
        """Creates or replaces a trigger. Its `type` decides which settings it takes.

        Raises `InvalidError` for a rule or parameters that cannot work, and `NotFoundError` if the flow, pipeline,
        queue or calendar that it names is unknown.
        """
        ...

    @overload
    def put_trigger(self, name: str, /, **settings: Unpack[QueueTriggerOptions]) -> Trigger:
        """Creates or replaces a trigger. Its `type` decides which settings it takes.

        Raises `InvalidError` for a rule or parameters that cannot work, and `NotFoundError` if the flow, pipeline,
        queue or calendar that it names is unknown.
        """
        ...

    @overload
    def put_trigger(self, name: str, /, **settings: Unpack[EventTriggerOptions]) -> Trigger:
        """Creates or replaces a trigger. Its `type` decides which settings it takes.

        Raises `InvalidError` for a rule or parameters that cannot work, and `NotFoundError` if the flow, pipeline,
        queue or calendar that it names is unknown.
        """
        ...

    @overload
    def put_trigger(self, name: str, /, **settings: Unpack[DatabaseTriggerOptions]) -> Trigger:
        """Creates or replaces a trigger. Its `type` decides which settings it takes.

        Raises `InvalidError` for a rule or parameters that cannot work, and `NotFoundError` if the flow, pipeline,
        queue or calendar that it names is unknown.
        """
        ...

    @overload
    def put_trigger(self, name: str, /, **settings: Unpack[JobTriggerOptions]) -> Trigger:
        """Creates or replaces a trigger. Its `type` decides which settings it takes.

        Raises `InvalidError` for a rule or parameters that cannot work, and `NotFoundError` if the flow, pipeline,
        queue or calendar that it names is unknown.
        """
        ...

    def trigger(self, name: str) -> Trigger:
        """Returns a trigger's settings and state. Raises `TriggerNotFoundError` if there is no such trigger."""
        ...

    def triggers(self, *, type: Kind | None=None, flow: str | None=None) -> list[Trigger]:
        """Returns the triggers that the caller can see, or only those of one type or flow."""
        ...

    def enable_trigger(self, name: str, enabled: bool=True) -> Trigger:
        """Enables or disables a trigger. Disabling it also drops the firings that wait.

        Raises `TriggerNotFoundError` if there is no such trigger.
        """
        ...

    def delete_trigger(self, name: str) -> None:
        """Deletes a trigger, and leaves the jobs that it started.

        Raises `TriggerNotFoundError` if there is no such trigger.
        """
        ...

    def preview(self, **rule: Unpack[PreviewOptions]) -> Preview:
        """Returns a time rule in words, and its next `count` firings strictly after `after`.

        Nothing is saved. Raises `InvalidError` for a bad rule, and `CalendarNotFoundError` for an unknown calendar.
        """
        ...

    def firings(self, name: str, *, result: Result | None=None) -> Generator[Firing]:
        """Yields a trigger's firings, the newest first. Raises `TriggerNotFoundError` if there is no such trigger."""
        ...

    def run_trigger(self, name: str, params: Mapping[str, Any] | None=None, *, job_id: str | None=None) -> Firing:
        """Fires a trigger once now, even a disabled one, and returns the firing. Its `result` says if it started a job.

        `params` are added to the trigger's own. A job trigger follows `job_id`, or else the latest job that it would
        fire for. Raises `TriggerNotFoundError` if there is no such trigger.
        """
        ...

    def retry_firing(self, name: str, firing_id: str) -> Firing:
        """Runs a `failed` firing again with the trigger's present settings, and returns it. It is never repeated.

        Raises `NotFoundError` if there is no such trigger or firing, and `ConflictError` unless it is `failed`.
        """
        ...

    def backfill(self, name: str, start: datetime | str, end: datetime | str) -> Backfilled:
        """Fires the past moments of that range that have not fired, one after another.

        Raises `TriggerNotFoundError` if there is no such trigger.
        """
        ...

    def trigger_changes(self, name: str) -> list[TriggerChange]:
        """Returns what new versions of its flow did to a trigger's parameters, the newest first.

        Raises `TriggerNotFoundError` if there is no such trigger.
        """
        ...

    def collaborators(self, kind: Shareable, name: str) -> list[Collaborator]:
        """Returns the users who have a role of their own on a trigger or a queue.

        Raises `NotFoundError` if the name is unknown.
        """
        ...

    def share(self, kind: Shareable, name: str, user: str, role: SharedRole) -> Collaborator:
        """Gives a user a role of their own on a trigger or a queue.

        Raises `NotFoundError` if the name or the user is unknown, and `ForbiddenError` unless the caller manages it.
        """
        ...

    def unshare(self, kind: Shareable, name: str, user: str) -> None:
        """Takes away a user's own role on a trigger or a queue. It fails as `share` does."""
        ...

    def put_calendar(self, name: str, /, *, start: date | str, end: date | str, **settings: Unpack[CalendarOptions]) -> Calendar:
        """Creates a calendar or changes its settings. Dates that were set off or working stay.

        Raises `InvalidError` for a bad range, country or region.
        """
        ...

    def calendar(self, name: str) -> Calendar:
        """Returns a calendar. Raises `CalendarNotFoundError` if there is no such calendar."""
        ...

    def calendars(self) -> list[CalendarSummary]:
        """Returns a summary of every calendar that the caller can see."""
        ...

    def mark_days(self, name: str, *, off: Dates=(), working: Dates=(), reset: Dates=()) -> Calendar:
        """Sets dates off or working, or resets them to what the template or the country says.

        Raises `CalendarNotFoundError` if there is no such calendar.
        """
        ...

    def import_calendar(self, name: str, content: bytes, **options: Unpack[CalendarFileOptions]) -> Imported:
        """Sets the dates that a CSV, XLSX, ICS, holiday-cn or xmlcalendar file holds.

        If the file has a fault, it raises `InvalidError` and sets none. Raises `CalendarNotFoundError` if there is no
        such calendar.
        """
        ...

    def delete_calendar(self, name: str) -> None:
        """Deletes a calendar. Raises `ConflictError` while a trigger uses it, or `CalendarNotFoundError`."""
        ...
    url: str

    def close(self) -> None:
        """Closes the client's connections and ends its thread. It cannot be used afterwards."""
        ...

    def __init__(self, url: str | None=None, token: str | None=None) -> None:
        ...

class BlockingTake:
    """`Take` for plain code."""
    items: Items
    lease: str
    lost: bool

    def finish(self, resources: Resources | None=None, *, status: Outcome='processed', result: Any=None) -> None:
        """Ends the work on the resources, with a status and any JSON as the result.

        All are finished or none. Raises `LeaseLostError` if the take no longer holds one of them.
        """
        ...

    def finish_and_take(self, *, status: Outcome='processed', result: Any=None) -> None:
        """Finishes all that is left as `finish` does, and takes again as the block first did, in one request.

        `items` is empty from the call on, until it and `lease` are those of the new take. It stays empty if the rule is
        not met in time. Raises `LeaseLostError`, and takes nothing, if the take no longer holds one of those to finish.
        Raises `InvalidError`, and changes nothing, if the block has not read one of them from `items`.
        """
        ...

    def give_back(self, resources: Resources | None=None) -> None:
        """Says that no work was done on them, so they are handed out again whatever the queue's `max_attempts`.

        Raises `LeaseLostError` if the take no longer holds one of them.
        """
        ...

    def unlock(self, resources: Resources | None=None) -> None:
        """Lifts the take's locks, and leaves the status as it is.

        Raises `LeaseLostError` if the take no longer holds one of them.
        """
        ...

class BlockingSource:
    """`Source` for plain code."""
    name: str
    channel: str
    messages: int
    cursor: Any

    def publish(self, data: Any, *, key: Key | None=None, headers: Mapping[str, str | bytes] | None=None) -> None:
        """Publishes `data` in the channel's format, which is JSON by default, or as it is if it is `bytes`.

        Messages with one key are handled in order. A key may be a mapping if the channel's `key_format` has fields.

        `headers` are added to its Kafka record. Their names cannot begin with `anabranch-`.

        It does not wait for Kafka; the end of the block does. It raises `NoReceiverError` if the channel has no
        receiver, `InvalidError` if the data cannot be written as JSON, `TooLargeError` if the message is too large, and
        `ConflictError` outside the block. Any of these fails the source even if it is caught, and so does a call that
        is not awaited.
        """
        ...

    def checkpoint(self, cursor: Any) -> None:
        """Returns once Kafka has every message published so far, the tree has counted them, and `cursor` is stored.

        The job's next attempt or retry finds the cursor, which is any JSON of up to 64,000 bytes, in `source.cursor`.
        It raises what `publish` or the end of the block would, `InvalidError` for a bad cursor or a receiver's source,
        and `LeaseLostError` if this run is over. The source then fails, and the earlier checkpoint stands.
        """
        ...

class BlockingChanges:
    """`Changes` for plain code."""

    def __enter__(self) -> Self:
        ...

    def __exit__(self, *_: object) -> None:
        ...

    def __iter__(self) -> Iterator[StatusChange]:
        ...
