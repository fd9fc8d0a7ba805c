"""What users import. It loads no Kafka or database library."""

from ..schemas.errors import AnabranchError, PermanentError, Skip, Unavailable
from ..schemas.jobs import JobInfo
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
    "Skip",
    "Source",
    "Task",
    "Unavailable",
]
