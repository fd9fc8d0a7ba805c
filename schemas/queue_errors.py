"""The errors of resource queues."""

from .errors import AnabranchError, ConflictError, InvalidError, NotFoundError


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
