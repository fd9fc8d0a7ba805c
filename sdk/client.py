"""The HTTP API from Python."""

from .access.client_calls import AccessCalls
from .alerts.client_calls import AlertCalls
from .jobs.client_calls import JobCalls
from .pipelines.client_calls import PipelineCalls
from .queues.client_calls import QueueCalls
from .registry.client_calls import RegistryCalls
from .registry.robot_calls import RobotCalls
from .triggers.client_calls import TriggerCalls


class Client(AccessCalls, AlertCalls, JobCalls, PipelineCalls, RegistryCalls, RobotCalls, QueueCalls, TriggerCalls):
    """The HTTP API. Use it in `async with`, or `close` it.

    `url` and `token` default to ANABRANCH_URL and ANABRANCH_TOKEN. Without a token it raises `SetupError`.

    A refusal is raised as the subclass of `AnabranchError` that has its `code`. Any call may raise `UnauthorizedError`
    for a bad token, `ForbiddenError` if the role does not allow it, `InvalidError` for a bad argument, `TooLargeError`
    past a limit, and `UnreachableError` if the API, Kafka or PostgreSQL does not answer.

    While the API is away, a call is tried 25 times over about half a minute, unless its description says that it is
    never repeated. If this client has never had an answer and cannot connect, the URL is probably wrong, and the call
    fails at once. Only the calls that add, take and release a queue's resources wait even then. After an
    `UnreachableError`, a change may or may not have been made.
    """
