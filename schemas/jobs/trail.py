"""A record's trail: what became of the messages with one key, at each receiver of a channel."""

from datetime import datetime

from pydantic import BaseModel, Field

from ..limits import Name
from ..paging import Query
from .status import Status


class TrailQuery(Query):
    channel: Name
    key: str = Field(max_length=10_000)
    history: bool = Field(default=False, description="Every message of the key that is kept, and not only the latest.")


class TrailItem(BaseModel):
    receiver: str
    status: Status = Field(description="`new` if the receiver has not begun it.")
    job_id: str = Field(description="The subjob. One that is `new` has this id once it begins.")
    root_id: str
    flow: str
    at: datetime | None = Field(description="When it ended, or else when it began.")
    error: str | None
    latest: bool = Field(description="False for an earlier message, and for any of a receiver that is in `unread`.")


class Trail(BaseModel):
    items: list[TrailItem] = Field(description="By receiver, and then the newest first.")
    unread: dict[str, str] = Field(
        description="The receivers that may have a later message than those shown, each with the reason."
    )
    more: bool = Field(description="The key is in more sources than were looked at, and the oldest are left out.")
