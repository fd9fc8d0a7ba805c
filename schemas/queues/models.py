"""Resource queues: their settings, their limits, and what the API answers about them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from ..access import Caller
from ..limits import Label, Name
from ..paging import Strict
from ..sharing import SharedRole, standing
from ..values.encoding import to_micros

VALUE_BYTES = 256_000
"""A resource's value, or its result, as JSON."""
TAGS = 100
ADD_ITEMS = 10_000
BULK_ITEMS = 100_000
IMPORT_ROWS = 100_000
SAMPLE_ROWS = 10
TAKE_ITEMS = 100_000
REPLY_BYTES = 256_000_000
"""The values and results in one reply."""
PAGE_BYTES = 16_000_000
"""The values and results at which a page of a list ends early."""
FOR_EVER = -1
_CENTURY_SECONDS = 100 * 365 * 86400

ResourceStatus = Literal["new", "in_progress", "processed", "error"]
Outcome = Literal["processed", "error"]
Right = Literal["see", "work", "manage"]
"""To work is to add, take and finish resources."""


def _not_zero(milliseconds: int) -> int:
    if milliseconds == 0:
        raise ValueError("give 1 or more, or -1 for a lease that never ends")
    return milliseconds


Milliseconds = Annotated[int, Field(ge=FOR_EVER, le=_CENTURY_SECONDS * 1000)]
LeaseLength = Annotated[Milliseconds, AfterValidator(_not_zero)]


class QueueSettings(Strict):
    department: Name | None = Field(default=None, description="Left out, it stays; a new queue's is `default`.")
    description: Label | None = None
    max_attempts: int = Field(
        default=1, ge=1, le=1000, description="A resource whose lease ends is `new` again if it has had fewer."
    )
    lease_ms: LeaseLength = Field(default=3_600_000, description="For takes that give none. -1 never ends.")
    retention_seconds: int | None = Field(
        default=30 * 86400, ge=1, le=_CENTURY_SECONDS, description="How long finished resources stay. Null is for ever."
    )


class Queue(BaseModel):
    name: str
    department: str
    description: str | None
    max_attempts: int
    lease_ms: int
    retention_seconds: int | None
    created_at: datetime


class QueueState(Queue):
    counts: dict[ResourceStatus, int]
    available: int = Field(description="How many of the new ones a default take could get now.")


def may(caller: Caller, right: Right, queue: Queue, shared: SharedRole | None) -> bool:
    """The one decision on who has to do with a queue. Each route asks for its role besides."""
    role = standing(caller, queue.department, shared)
    return role is not None if right == "see" else role == "manager" and (right == "work" or caller.can("operate"))


def resource_etag(updated: int) -> str:
    return f'"{updated}"'


# Dataclasses, which msgspec reads and writes: it is several times faster, and passes JSON through untouched.
@dataclass(slots=True)
class Resource:
    id: str
    value: Any
    tags: list[str]
    status: ResourceStatus
    priority: int
    reference: str | None
    attempts: int
    created_at: datetime
    updated_at: datetime
    available_at: datetime | None
    expires_at: datetime | None
    result: Any
    abandoned: bool
    lock_read: bool
    lock_write: bool

    @property
    def etag(self) -> str:
        """For `If-Match`. It changes whenever the resource is given a status or edited, and not with its locks."""
        return resource_etag(to_micros(self.updated_at))


@dataclass(slots=True)
class AddedResource(Resource):
    """With `duplicate`, the queue already had that reference, and this is the resource that has it."""

    duplicate: bool


@dataclass
class Added:
    items: list[AddedResource]


class ResourceEvent(BaseModel):
    at: datetime
    event: str
    by: str | None = Field(description="The user who took or edited it.")


class ChangedResources(BaseModel):
    changed: int
    refused: dict[str, int] = Field(description="How many were left as they are, by the reason's code.")


class ImportedResources(BaseModel):
    added: int = Field(description="With `dry_run`, how many would be.")
    duplicates: int = Field(description="Rows whose reference the queue, or an earlier row, already has.")
    unused: list[str] = Field(description="The rows and columns that were not used, each with the reason.")
    sample: list[dict[str, Any]] = Field(description="The first rows, as resources.")


@dataclass
class ResourcePage:
    items: list[Resource]
    next: str | None


@dataclass
class Lease:
    """Only a take of no resources has no lease."""

    lease: str | None
    lease_ms: int
    lease_expires_at: datetime | None


@dataclass
class Taken(Lease):
    items: list[Resource]


@dataclass
class Changed:
    ids: list[str]
