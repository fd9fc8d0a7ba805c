"""Flows and receivers as they are registered."""

from datetime import datetime
from typing import Any

from pydantic import Field

from .access import DEFAULT_DEPARTMENT
from .limits import Name, Seconds
from .paging import Strict


class FlowSpec(Strict):
    """One version of a flow."""

    department: Name = DEFAULT_DEPARTMENT
    parameters: dict[str, Any] = Field(default={"type": "object"}, description="A JSON Schema for a job's `params`.")
    max_attempts: int = Field(default=1, ge=1, le=1000, description="Above 1, it says that a restart is safe.")


class Flow(FlowSpec):
    name: str
    version: int


class ReceiverSpec(Strict):
    channel: Name
    department: Name = DEFAULT_DEPARTMENT
    concurrency: int = Field(default=64, ge=1, le=10_000, description="Messages in hand at once, per worker.")
    max_attempts: int = Field(default=3, ge=1, le=1000)
    backoff: float = Field(default=1, ge=0, le=300, description="Seconds before the second attempt; it then doubles.")
    timeout: Seconds = Field(default=300, description="Seconds that one attempt may take.")


class Receiver(ReceiverSpec):
    name: str
    group: str = Field(description="The consumer group to read with.")
    topics: list[str] = Field(description="The topics to read: its retries, then its channel.")
    registered_at: datetime
