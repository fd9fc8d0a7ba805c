"""What users import. It loads no Kafka or database library.

An `App` (`app.py`) declares flows, receivers and pipelines, and `handlers/` reads and calls their functions. `Client`
(`client.py`) gathers the calls from each subject's folder, and sends its requests through `transport.py`. `blocking.py`
gives the same objects to code that is not async, and `testing.py` runs handlers with no servers.
"""

from ..schemas.errors import (
    AlreadyRetriedError,
    AnabranchError,
    BusyError,
    CalendarNotFoundError,
    ConflictError,
    CountChangedError,
    DataExpiredError,
    FlowNotFoundError,
    ForbiddenError,
    InvalidError,
    JobNotFoundError,
    KeyReusedError,
    LeaseLostError,
    MinAboveMaxError,
    NegativeCountError,
    NegativePriorityError,
    NoReceiverError,
    NoScenarioError,
    NotFoundError,
    ObservedError,
    OvertakenError,
    PermanentError,
    PipelineNotFoundError,
    PreconditionFailedError,
    QueueNotEmptyError,
    QueueNotFoundError,
    ReceiverNotFoundError,
    ResourceLockedError,
    ResourceNotFoundError,
    SetupError,
    Skip,
    TaskNotFoundError,
    TimeoutExceededError,
    TooLargeError,
    TriggerNotFoundError,
    UnauthorizedError,
    Unavailable,
    UnreachableError,
)
from ..schemas.jobs.models import JobInfo
from ..schemas.queues.models import Resource
from .app import App
from .blocking import BlockingClient
from .client import Client
from .handlers.hooks import Call
from .jobs.context import Job, Message
from .jobs.source import Source
from .pipelines.definition import Task

__all__ = [
    "AlreadyRetriedError",
    "AnabranchError",
    "App",
    "BlockingClient",
    "BusyError",
    "CalendarNotFoundError",
    "Call",
    "Client",
    "ConflictError",
    "CountChangedError",
    "DataExpiredError",
    "FlowNotFoundError",
    "ForbiddenError",
    "InvalidError",
    "Job",
    "JobInfo",
    "JobNotFoundError",
    "KeyReusedError",
    "LeaseLostError",
    "Message",
    "MinAboveMaxError",
    "NegativeCountError",
    "NegativePriorityError",
    "NoReceiverError",
    "NoScenarioError",
    "NotFoundError",
    "ObservedError",
    "OvertakenError",
    "PermanentError",
    "PipelineNotFoundError",
    "PreconditionFailedError",
    "QueueNotEmptyError",
    "QueueNotFoundError",
    "ReceiverNotFoundError",
    "Resource",
    "ResourceLockedError",
    "ResourceNotFoundError",
    "SetupError",
    "Skip",
    "Source",
    "Task",
    "TaskNotFoundError",
    "TimeoutExceededError",
    "TooLargeError",
    "TriggerNotFoundError",
    "UnauthorizedError",
    "Unavailable",
    "UnreachableError",
]
