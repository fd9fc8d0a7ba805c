"""What users import. It loads no Kafka or database library."""

from ..schemas.errors import AnabranchError, PermanentError, Skip, Unavailable
from ..schemas.jobs import JobInfo
from ..schemas.queue_errors import TimeoutExceededError
from ..schemas.queues import Resource
from .app import App
from .client import BlockingClient, Client
from .handles import Job, Message
from .pipeline import Task
from .source import Source

__all__ = [
    "AnabranchError",
    "App",
    "BlockingClient",
    "Client",
    "Job",
    "JobInfo",
    "Message",
    "PermanentError",
    "Resource",
    "Skip",
    "Source",
    "Task",
    "TimeoutExceededError",
    "Unavailable",
]
