"""What may be asked of a queue. Each `check` raises the refusals that have codes of their own."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, StringConstraints

from ..errors import InvalidError, MinAboveMaxError, NegativeCountError, NegativePriorityError, TooLargeError
from ..limits import Label, Name
from ..paging import Paging, Query, Strict
from ..values.time_parsing import Moment
from .models import BULK_ITEMS, TAGS, TAKE_ITEMS, VALUE_BYTES, LeaseLength, Milliseconds, Outcome, ResourceStatus

Sort = Literal["priority", "-priority", "created_at", "-created_at", "updated_at", "-updated_at"]
Rule = Literal["at_most", "exactly", "all"]
Rank = Annotated[int, Field(lt=2**53, description="0 or more.")]
Tags = Annotated[list[Label], Field(max_length=TAGS)]
Opaque = Annotated[str, StringConstraints(max_length=100)]
Ids = Annotated[list[Opaque], Field(max_length=TAKE_ITEMS)]

BOUNDS = {
    "priority": ("min_priority", "max_priority"),
    "created": ("created_from", "created_to"),
    "updated": ("updated_from", "updated_to"),
}


def check_size(what: str, content: bytes) -> bytes:
    if len(content) > VALUE_BYTES:
        raise TooLargeError(f"{what} is {len(content):,} bytes of JSON, and the limit is {VALUE_BYTES:,}")
    return content


def _check_priority(what: str, priority: int | None) -> None:
    if priority is not None and priority < 0:
        raise NegativePriorityError(f"{what} is negative: give 0 or more")


class _Attributes(Strict):
    tags: Tags = []
    priority: Rank = 0
    available_at: Moment | None = None
    expires_at: Moment | None = None

    def check(self, where: str = "") -> None:
        _check_priority(f"{where}priority", self.priority)
        if self.available_at and self.expires_at and self.available_at >= self.expires_at:
            raise MinAboveMaxError(f"{where}available_at is not before expires_at, so it could never be taken")


class NewResource(_Attributes):
    value: Any
    reference: Label | None = Field(default=None, description="Unique in the queue.")


class Edit(_Attributes):
    """Only the fields that are given change."""

    value: Any = None
    status: Literal["new", "processed", "error"] = "new"
    lease: Opaque | None = Field(default=None, description="The take that has the write lock, if there is one.")


class Reading(Query):
    """How to read a file of resources."""

    lines: bool = Field(default=False, description="It is JSON Lines, whatever its name.")
    plain: bool = Field(default=False, description="Every column is part of the value.")
    every_row: bool = Field(default=False, description="No row is a total or a note, and the first is the header.")
    skip_totals: bool = Field(default=False, description="Leave out what looks like a total or a note.")
    reference: str | None = Field(default=None, description="A column that is unique, so no row is added twice.")
    encoding: Name = "utf-8-sig"
    separator: str | None = Field(default=None, description="One character, or `none` for a single column.")
    sheet: str | None = Field(default=None, description="Of a workbook that has several.")


class ImportRequest(Reading):
    dry_run: bool = Field(default=False, description="Only say what would be added.")


class Conditions(Strict):
    status: ResourceStatus | None = None
    tags: Tags | None = Field(default=None, description="Any of them.")
    min_priority: Rank | None = None
    max_priority: Rank | None = None
    created_from: Moment | None = None
    created_to: Moment | None = None
    updated_from: Moment | None = None
    updated_to: Moment | None = None

    def check(self) -> None:
        for name in BOUNDS["priority"]:
            _check_priority(name, getattr(self, name))
        for names in BOUNDS.values():
            low, high = (getattr(self, name) for name in names)
            if low is not None and high is not None and low > high:
                raise MinAboveMaxError(f"{names[0]} ({low}) is above {names[1]} ({high})")


class ResourceFilter(Conditions):
    reference: Label | None = None
    reference_contains: Label | None = Field(default=None, description="In any case.")
    abandoned: bool | None = None


class ResourceQuery(ResourceFilter, Paging):
    pass


class ChosenResource(Strict):
    id: Opaque
    etag: Opaque | None = Field(default=None, description="If it has changed since, it is left as it is.")


class BulkEdit(Strict):
    action: Literal["new", "processed", "error", "priority", "delete"] = Field(description="A status gives them that.")
    resources: list[ChosenResource] | None = Field(default=None, max_length=BULK_ITEMS)
    filter: ResourceFilter | None = None
    count: int | None = Field(default=None, description="With `filter`: how many match. Otherwise nothing is done.")
    priority: Rank | None = None

    def check(self) -> None:
        if (self.resources is None) == (self.filter is None):
            raise InvalidError("choose either some `resources` or a `filter`")
        if self.filter:
            self.filter.check()
            if self.count is None:
                raise InvalidError("with `filter`, give the `count` of the resources that match")
        if (self.action == "priority") != (self.priority is not None):
            raise InvalidError("setting the priority, and no other action, takes a `priority`")
        _check_priority("priority", self.priority)


class TakeRequest(Conditions):
    status: ResourceStatus | None = "new"
    sort: Sort = "-priority"
    rule: Rule = "at_most"
    count: int = 1
    timeout_ms: Milliseconds = Field(default=0, description="0 does not wait, and -1 waits for ever.")
    set_status: ResourceStatus | None = Field(default="in_progress", description="Null leaves it as it is.")
    lock_read: bool = Field(default=False, description="Hides the resources from other takes.")
    lock_write: bool = Field(default=False, description="Stops others from changing them.")
    lease_ms: LeaseLength | None = Field(default=None, description="The default is the queue's. -1 never ends.")

    def check(self) -> None:
        super().check()
        if self.status is None:
            raise InvalidError("status is null: name the status to take from, or leave it out for `new`")
        if self.count < 0:
            raise NegativeCountError("count is negative: give 0 or more")
        if self.rule == "exactly" and self.count > TAKE_ITEMS:
            raise InvalidError(f"count is above the limit of {TAKE_ITEMS:,} resources in one take")

    @property
    def writes(self) -> bool:
        """Whether it must pass over what another take has write-locked."""
        return self.lock_write or self.set_status is not None

    @property
    def needs_exclusive_lock(self) -> bool:
        """Whether it must wait for other takes to end.

        Skipping their rows is right only if they are sure to remove them, and this one is content with the rest.
        What is in progress may be in their leases.
        """
        return self.rule != "at_most" or self.set_status in (None, self.status) or self.status == "in_progress"

    @property
    def demand(self) -> str:
        """Equal for takes of which either all or none can be served at a given moment."""
        conditions = [getattr(self, name) for name in Conditions.model_fields]
        return repr((conditions, self.writes, self.count if self.rule == "exactly" else 1))


class Extend(Strict):
    lease: Opaque
    lease_ms: LeaseLength | None = Field(default=None, description="From now. The default is the lease's own length.")


class Release(Strict):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    lease: Opaque
    ids: Ids | None = Field(default=None, description="The default is all that the take still holds.")


class GiveBack(Release):
    begun: Ids | None = Field(
        default=None,
        description="For a taker that failed: those whose work may have been done. They are abandoned, as at the end "
        "of a lease, and for the others the take does not count as an attempt.",
    )


class Finish(Release):
    status: Outcome = "processed"
    result: Any = None


class FinishAndTake(TakeRequest):
    finish: Finish | None = Field(
        default=None,
        exclude=True,
        description="An earlier take's resources, to finish first. If that is refused, nothing is taken. "
        "Otherwise they stay finished, even if the take gets nothing.",
    )
    withdraw: bool = Field(
        default=False,
        exclude=True,
        description="Takes nothing, and gives back whatever the same request with this `Idempotency-Key` got.",
    )


class BreakLocks(Strict):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    ids: Ids
