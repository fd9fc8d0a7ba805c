"""The errors that Anabranch raises, each with a stable code, and those that handlers raise to it."""

from datetime import timedelta

from .backoff import seconds_to_wait


class AnabranchError(Exception):
    """The base of every error of ours. `code` is stable; the text is for people."""

    code: str = "error"
    http_status: int = 500


class InvalidError(AnabranchError, ValueError):
    """The request cannot be understood. The text names the field."""

    code = "invalid"
    http_status = 422


class UnauthorizedError(AnabranchError):
    """There is no credential, or it is unknown, expired or revoked."""

    code = "unauthorized"
    http_status = 401


class ForbiddenError(AnabranchError):
    """The caller's role or department does not allow it."""

    code = "forbidden"
    http_status = 403


class KeyReusedError(InvalidError):
    """The Idempotency-Key was used for another request."""

    code = "idempotency_key_reused"


class NotFoundError(AnabranchError):
    """It does not exist, or belongs to another department."""

    code = "not_found"
    http_status = 404


class JobNotFoundError(NotFoundError):
    """No such job. A finished tree is removed after the retention time."""

    code = "job_not_found"

    def __init__(self, job_id: object) -> None:
        super().__init__(f"there is no job {str(job_id)!r}")


class FlowNotFoundError(NotFoundError):
    """No such flow: start a worker that has it, or register it."""

    code = "flow_not_found"


class ReceiverNotFoundError(NotFoundError):
    """No such receiver, or it was retired."""

    code = "receiver_not_found"


class ConflictError(AnabranchError):
    """It cannot be done in the present state. The text says why."""

    code = "conflict"
    http_status = 409


class LeaseLostError(ConflictError):
    """The caller no longer holds the work, and its report does not count."""

    code = "lease_lost"


class CountChangedError(ConflictError):
    """More jobs match than were counted. Nothing was changed."""

    code = "count_changed"


class OvertakenError(ConflictError):
    """A later message of the same key has been handled, or may have been. Retry with `force` to overwrite it."""

    code = "overtaken"


class AlreadyRetriedError(ConflictError):
    """The job was retried a moment ago, or its retry has not begun. Wait, or retry with `force` to ask again."""

    code = "already_retried"


class NoScenarioError(ConflictError):
    """The job stands for a pipeline's work or an adopted record, and has no code of its own to run again."""

    code = "no_scenario"


class PreconditionFailedError(AnabranchError):
    """It exists already, or was changed or deleted since it was read. Nothing was changed."""

    code = "precondition_failed"
    http_status = 412


class ObservedError(ConflictError):
    """The receiver is somebody else's consumer group, which a message cannot be sent to alone."""

    code = "observed"


class DataExpiredError(AnabranchError):
    """Kafka no longer has the data."""

    code = "data_expired"
    http_status = 410


class TooLargeError(AnabranchError):
    """A stated limit was passed. Nothing was changed."""

    code = "too_large"
    http_status = 413


class NoReceiverError(ConflictError):
    """The channel has no receiver."""

    code = "no_receiver"


class BusyError(AnabranchError):
    """Too much is going on: try again later."""

    code = "busy"
    http_status = 429


class UnreachableError(AnabranchError):
    """Kafka, PostgreSQL or the API did not answer."""

    code = "unreachable"
    http_status = 503


class SetupError(AnabranchError):
    """Something must be installed, set or migrated first."""

    code = "setup"


class QueueNotFoundError(NotFoundError):
    """No such queue."""

    code = "queue_not_found"

    def __init__(self, name: str) -> None:
        super().__init__(f"there is no queue {name!r}")


class ResourceNotFoundError(NotFoundError):
    """No such resource in the queue."""

    code = "resource_not_found"

    def __init__(self, resource_id: str) -> None:
        super().__init__(f"this queue has no resource {resource_id!r}")


class TimeoutExceededError(AnabranchError):
    """The take's rule was not met in time. Nothing was taken."""

    code = "timeout_exceeded"
    http_status = 408


class NegativePriorityError(InvalidError):
    """A priority is below 0."""

    code = "negative_priority"


class NegativeCountError(InvalidError):
    """A count is below 0."""

    code = "negative_count"


class MinAboveMaxError(InvalidError):
    """A lower bound is above its upper bound."""

    code = "min_above_max"


class ResourceLockedError(ConflictError):
    """Another take has a write lock on the resource."""

    code = "resource_locked"


class QueueNotEmptyError(ConflictError):
    """The queue has unfinished resources. `force` deletes them too."""

    code = "queue_not_empty"


class PipelineNotFoundError(NotFoundError):
    """No such pipeline: start a worker that has it."""

    code = "pipeline_not_found"

    def __init__(self, name: str) -> None:
        super().__init__(f"there is no pipeline {name!r}: start a worker that has it")


class TaskNotFoundError(NotFoundError):
    """No such task in the pipeline."""

    code = "task_not_found"


class TriggerNotFoundError(NotFoundError):
    """No such trigger."""

    code = "trigger_not_found"

    def __init__(self, name: str) -> None:
        super().__init__(f"there is no trigger {name!r}")


class CalendarNotFoundError(NotFoundError):
    """No such calendar."""

    code = "calendar_not_found"

    def __init__(self, name: str) -> None:
        super().__init__(f"there is no calendar {name!r}")


ERRORS: dict[str, type[AnabranchError]] = {
    each.code: each for each in list(globals().values()) if isinstance(each, type) and issubclass(each, AnabranchError)
}
"""Every class above, by its code."""


def error_from_problem(http_status: int, code: str, detail: str) -> AnabranchError:
    """The error that the API answered with. A code that this version does not know gives a plain `AnabranchError`."""
    kind = ERRORS.get(code, AnabranchError)
    error = kind.__new__(kind, detail)  # Not `__init__`, which in some classes words the text itself.
    error.http_status, error.code = http_status, code
    return error


class PermanentError(Exception):
    """Raised by a handler: the job fails, and another attempt would not help."""


class Unavailable(Exception):
    """Raised by a receiver: its target is down. The receiver pauses and probes, and waiting costs no attempts.

    `retry_after` is how long the target asked to be left alone for: seconds, a `timedelta`, or the text of a
    Retry-After header. One that cannot be read counts as none.
    """

    retry_after: float | None = None

    def __init__(
        self, reason: str = "the target is unavailable", *, retry_after: float | str | timedelta | None = None
    ) -> None:
        super().__init__(reason)
        self.retry_after = seconds_to_wait(retry_after)


class Skip(Exception):
    """Raised by a handler: there was nothing to do. The job ends `skipped`, which its parent takes as `done`."""
