"""The errors of resource queues."""

from .errors import AnabranchError, ConflictError, InvalidError, NotFoundError


class QueueNotFoundError(NotFoundError):
    code = "queue_not_found"

    def __init__(self, name: str) -> None:
        super().__init__(f"there is no queue {name!r}")


class ResourceNotFoundError(NotFoundError):
    code = "resource_not_found"

    def __init__(self, resource_id: str) -> None:
        super().__init__(f"this queue has no resource {resource_id!r}")


class TimeoutExceededError(AnabranchError):
    code = "timeout_exceeded"
    http_status = 408


class NegativePriorityError(InvalidError):
    code = "negative_priority"


class NegativeCountError(InvalidError):
    code = "negative_count"


class MinAboveMaxError(InvalidError):
    code = "min_above_max"


class ResourceLockedError(ConflictError):
    code = "resource_locked"


class QueueNotEmptyError(ConflictError):
    code = "queue_not_empty"
