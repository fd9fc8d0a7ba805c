"""A replay: past messages of a channel, sent to one receiver as a job of its own."""

from typing import Self

from pydantic import AwareDatetime, BaseModel, Field, model_validator

from ..errors import InvalidError
from ..paging import Strict
from .ids import JobId, Place, RootRef, locate

_SOURCE = "(replay)"
REPLAY_SOURCE = locate(str(RootRef(0, 0)), _SOURCE).id.source
"""The key of a replay's one source, which is the same in every tree."""
OVERTAKEN = "a later message with the same key has been handled here, and only `force` overwrites it"
MAYBE_OVERTAKEN = (
    "not sent: a later message with the same key may have come here, through another partition or from a job that was "
    "deleted or is past its retention, and only `force` overwrites that"
)


def replay_place(root: int) -> Place:
    return locate(str(JobId(root)), _SOURCE)


class ReplayRequest(Strict):
    job_id: str | None = Field(default=None, description="A main job or a source, whose messages are sent.")
    since: AwareDatetime | None = Field(default=None, description="In place of a job: published at or after.")
    until: AwareDatetime | None = Field(default=None, description="Published before. The default is now.")
    force: bool = Field(default=False, description="Also send those that are overtaken, or may be.")

    @model_validator(mode="after")
    def _names_messages(self) -> Self:
        if (self.job_id is None) == (self.since is None) or (self.job_id and self.until):
            raise InvalidError("give either `job_id`, or `since` and perhaps `until`")
        if self.since and self.until and self.since >= self.until:
            raise InvalidError("`since` must be before `until`")
        return self


class ReplayPlan(BaseModel):
    """What a replay reads, and how far it has got."""

    channel: str
    topic: str
    topic_id: str | None
    spans: dict[int, tuple[int, int]]
    """For each partition that is not finished: the next offset to read, and the one to stop before."""
    job: str | None = None
    """Only the records whose headers name this job are sent."""
    plain: int | None = None
    """The root of a tree of plain records. The messages of flows that lie among them are not sent."""
    times: tuple[int, int] | None = None
    """Only the records from the first time to before the second are sent."""
    force: bool
    expected: int = 0
    """Fewer than so many means that Kafka has dropped some."""
    sent: int = 0
    loss: str | None = None
    """Why it cannot send all that was asked for."""

    @property
    def error(self) -> str | None:
        """Of a replay that has read all that it can."""
        if not self.loss and self.sent < self.expected:
            return f"Kafka has only {self.sent:,} of the job's {self.expected:,} messages, and those were replayed"
        return self.loss
