"""The errors that Anabranch raises, each with a stable code, and those that handlers raise to it."""


class AnabranchError(Exception):
    """The base of every error of ours. `code` is stable; the text is for people."""

    code: str = "error"
    http_status: int = 500


class InvalidError(AnabranchError, ValueError):
    code = "invalid"
    http_status = 422


class UnauthorizedError(AnabranchError):
    code = "unauthorized"
    http_status = 401


class ForbiddenError(AnabranchError):
    code = "forbidden"
    http_status = 403


class KeyReusedError(InvalidError):
    code = "idempotency_key_reused"


class NotFoundError(AnabranchError):
    code = "not_found"
    http_status = 404


class JobNotFoundError(NotFoundError):
    code = "job_not_found"

    def __init__(self, job_id: object) -> None:
        super().__init__(f"there is no job {str(job_id)!r}")


class FlowNotFoundError(NotFoundError):
    code = "flow_not_found"


class ReceiverNotFoundError(NotFoundError):
    code = "receiver_not_found"


class ConflictError(AnabranchError):
    code = "conflict"
    http_status = 409


class LeaseLostError(ConflictError):
    code = "lease_lost"


class CountChangedError(ConflictError):
    code = "count_changed"


class OvertakenError(ConflictError):
    code = "overtaken"


class DataExpiredError(AnabranchError):
    code = "data_expired"
    http_status = 410


class TooLargeError(AnabranchError):
    code = "too_large"
    http_status = 413


class NoReceiverError(ConflictError):
    code = "no_receiver"


class BusyError(AnabranchError):
    code = "busy"
    http_status = 429


class UnreachableError(AnabranchError):
    """Kafka, PostgreSQL or the API did not answer."""

    code = "unreachable"
    http_status = 503


class SetupError(AnabranchError):
    """Something must be installed, set or migrated first."""

    code = "setup"


class ApiError(AnabranchError):
    """A problem that the API answered with, as the client raises it."""

    def __init__(self, http_status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.http_status = http_status
        self.code = code


class PermanentError(Exception):
    """Raised by a handler: the job fails, and another attempt would not help."""


class Unavailable(Exception):
    """Raised by a receiver: its target is down. The receiver pauses and probes, and waiting costs no attempts.

    `retry_after` is the seconds that the target asked to be left alone for.
    """

    def __init__(self, reason: str = "the target is unavailable", *, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Skip(Exception):
    """Raised by a handler: there was nothing to do. The job ends `skipped`, which its parent takes as `done`."""
