"""What users import. It loads no Kafka or database library.

An `App` (`app.py`) declares flows, receivers and pipelines, and `handlers/` reads and calls their functions. `Client`
(`client.py`) gathers the calls from each subject's folder, and sends its requests through `transport.py`. `blocking.py`
gives the same objects to code that is not async, and `testing.py` runs handlers with no servers.
"""

import typing

from ..schemas.errors import AlreadyRetriedError as AlreadyRetriedError
from ..schemas.errors import AnabranchError as AnabranchError
from ..schemas.errors import BusyError as BusyError
from ..schemas.errors import CalendarNotFoundError as CalendarNotFoundError
from ..schemas.errors import ConflictError as ConflictError
from ..schemas.errors import CountChangedError as CountChangedError
from ..schemas.errors import DataExpiredError as DataExpiredError
from ..schemas.errors import FlowNotFoundError as FlowNotFoundError
from ..schemas.errors import ForbiddenError as ForbiddenError
from ..schemas.errors import InvalidError as InvalidError
from ..schemas.errors import JobNotFoundError as JobNotFoundError
from ..schemas.errors import KeyReusedError as KeyReusedError
from ..schemas.errors import LeaseLostError as LeaseLostError
from ..schemas.errors import MinAboveMaxError as MinAboveMaxError
from ..schemas.errors import NegativeCountError as NegativeCountError
from ..schemas.errors import NegativePriorityError as NegativePriorityError
from ..schemas.errors import NoReceiverError as NoReceiverError
from ..schemas.errors import NoScenarioError as NoScenarioError
from ..schemas.errors import NotFoundError as NotFoundError
from ..schemas.errors import ObservedError as ObservedError
from ..schemas.errors import OvertakenError as OvertakenError
from ..schemas.errors import PermanentError as PermanentError
from ..schemas.errors import PipelineNotFoundError as PipelineNotFoundError
from ..schemas.errors import PreconditionFailedError as PreconditionFailedError
from ..schemas.errors import QueueNotEmptyError as QueueNotEmptyError
from ..schemas.errors import QueueNotFoundError as QueueNotFoundError
from ..schemas.errors import ReceiverNotFoundError as ReceiverNotFoundError
from ..schemas.errors import ResourceLockedError as ResourceLockedError
from ..schemas.errors import ResourceNotFoundError as ResourceNotFoundError
from ..schemas.errors import SetupError as SetupError
from ..schemas.errors import Skip as Skip
from ..schemas.errors import TaskNotFoundError as TaskNotFoundError
from ..schemas.errors import TimeoutExceededError as TimeoutExceededError
from ..schemas.errors import TooLargeError as TooLargeError
from ..schemas.errors import TriggerNotFoundError as TriggerNotFoundError
from ..schemas.errors import UnauthorizedError as UnauthorizedError
from ..schemas.errors import Unavailable as Unavailable
from ..schemas.errors import UnreachableError as UnreachableError
from ..schemas.jobs.models import JobInfo as JobInfo
from ..schemas.queues.models import Resource as Resource
from .app import App as App
from .blocking import BlockingClient as BlockingClient
from .client import Client as Client
from .handlers.hooks import Call as Call
from .jobs.context import Job as Job
from .jobs.context import Message as Message
from .jobs.source import Source as Source
from .pipelines.definition import Task as Task

if not typing.TYPE_CHECKING:  # Type checkers go by the `as` above, and cannot read a computed list.
    # Without it, `help` shows none of these, and `import *` brings submodules such as `app`.
    __all__ = [name for name in dir() if name[0].isupper()]
