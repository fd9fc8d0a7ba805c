"""Flows, receivers and channels as they are registered."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AnyHttpUrl, BaseModel, Field, model_validator

from ..access import DEFAULT_DEPARTMENT, Caller
from ..errors import InvalidError
from ..limits import BATCH_MESSAGES, SECURE_URL, Label, Name, Seconds, TopicName
from ..paging import Strict
from ..values.matching import ABOUT_MATCH, Match

DAY_SECONDS = 86_400


def _check_url(text: str) -> str:
    url = AnyHttpUrl(text)
    if url.username or url.password:
        raise InvalidError(
            "a URL is shown to others, so it cannot hold a password: put that in a secret, and use `auth`"
        )
    return str(url)


Url = Annotated[str, Field(max_length=2000), AfterValidator(_check_url)]
Format = Literal["json", "text", "bytes", "registry"]
RateLimit = Annotated[float, Field(ge=0.001, le=1e6)]


class Auth(Strict):
    """How a call proves who it is. Only the secret's name is ever stored or shown."""

    secret: Name
    scheme: Literal["bearer", "basic", "header", "oauth2"] = Field(
        default="bearer", description="`basic` takes `user:password`, and `oauth2` takes `client_id:client_secret`."
    )
    header: str = Field(default="X-Api-Key", pattern=r"^[A-Za-z][A-Za-z0-9-]{0,99}$", description="For `header`.")
    token_url: Annotated[str, Field(max_length=2000, pattern=f"^({SECURE_URL})$")] | None = Field(
        default=None, description="For `oauth2`: the HTTPS URL where client credentials get a token."
    )
    scope: Annotated[str, Field(max_length=1000)] | None = Field(default=None, description="For `oauth2`.")

    @model_validator(mode="after")
    def _oauth2_has_its_url(self) -> Self:
        if (self.scheme == "oauth2") != bool(self.token_url) or (self.scope and not self.token_url):
            raise InvalidError("the scheme `oauth2` needs a `token_url`, and no other takes that or a `scope`")
        return self


class HttpTarget(Strict):
    """Something that the platform may call."""

    department: Name = DEFAULT_DEPARTMENT
    url: Url | None = Field(default=None, description="Where the dispatcher posts. Only an admin may set it.")
    auth: Auth | None = None

    @model_validator(mode="after")
    def _auth_needs_a_url(self) -> Self:
        if self.auth and not self.url:
            raise InvalidError("`auth` needs a `url`")
        return self

    def check_changer(self, caller: Caller) -> None:
        """Called for both the old settings and the new."""
        caller.require_department(self.department)
        if self.url:
            caller.require("administer", "changing what the platform calls")


class FlowSpec(HttpTarget):
    """One version of a flow. With a `url` it is an ESB's scenario, and without one a robot's."""

    parameters: dict[str, Any] = Field(default={"type": "object"}, description="A JSON Schema for a job's `params`.")
    max_attempts: int = Field(default=1, ge=1, le=1000, description="Above 1, it says that a restart is safe.")
    deadline: Seconds = Field(default=DAY_SECONDS, description="Seconds after which an unfinished tree is `error`.")
    timeout: Seconds = Field(default=60, description="ESB: seconds to wait for the reply.")
    patience: float = Field(
        default=300, ge=0, le=DAY_SECONDS, description="ESB: seconds to keep calling if it is down."
    )
    subjobs: bool = Field(default=True, description="ESB: if false, any successful reply ends the job.")
    concurrency: int | None = Field(
        default=None, ge=1, le=10_000, description="How many of its trees may be open at once, for each key."
    )
    concurrency_key: Label | None = Field(
        default=None, description="The parameter whose value is the key. Each key has its own turns and its own state."
    )


class Flow(FlowSpec):
    name: str
    version: int
    active: bool = True


class ReceiverSpec(HttpTarget):
    channel: Name
    concurrency: int = Field(default=64, ge=1, le=10_000, description="Handlers running at once, per worker.")
    max_attempts: int = Field(default=3, ge=1, le=1000)
    backoff: float = Field(default=1, ge=0, le=300, description="Seconds before the second attempt; it then doubles.")
    timeout: Seconds = Field(default=300, description="Seconds that one attempt may take.")
    rate_limit: RateLimit | None = Field(default=None, description="Messages per second, across all its workers.")
    batch_size: int | None = Field(
        default=None,
        ge=1,
        le=BATCH_MESSAGES,
        description="With a `url`: post up to so many messages in one JSON array.",
    )
    match: Match = Field(default={}, description=f"{ABOUT_MATCH} Other messages are `skipped`, without a call.")
    skip_if_missing: list[Label] = Field(
        default=[],
        max_length=100,
        description="Fields of `match` that a message may lack, and is then `skipped`. Otherwise that is an `error`.",
    )
    group: Label | None = Field(
        default=None, description="Somebody else's consumer group, which is only observed. Only an admin may set it."
    )
    dead_letters: TopicName | None = Field(default=None, description="Observed: the topic for what the group fails.")
    starts: Literal["earliest", "latest"] = Field(
        default="latest", description="Observed: where the group may begin in a partition that it has no offset for."
    )

    @model_validator(mode="after")
    def _is_run_or_observed(self) -> Self:
        if self.group is None and (self.dead_letters or self.starts != "latest"):
            raise InvalidError("`dead_letters` and `starts` need a `group`")
        if self.group and self.match:
            raise InvalidError("an observed group gets every record, so it cannot have a `match`")
        if strays := [field for field in self.skip_if_missing if field not in self.match]:
            raise InvalidError(f"`skip_if_missing` names `{strays[0]}`, which is not a field of `match`")
        if self.batch_size and not self.url:
            raise InvalidError("`batch_size` needs a `url`: a Python receiver states its own in its code")
        if self.group and self.url:
            raise InvalidError("a receiver has either a `url` to call or a `group` to observe")
        return self

    def check_changer(self, caller: Caller) -> None:
        super().check_changer(caller)
        if self.group:
            caller.require("administer", "changing what the platform observes")


class ReceiverChange(Strict):
    """An operator's settings, which outlast a new registration."""

    paused: bool | None = None
    rate_limit: RateLimit | None = Field(default=None, description="Null goes back to the registered one.")


class Receiver(ReceiverSpec):
    name: str
    group: str = Field(description="The consumer group to read with, or the one that is observed.")  # pyright: ignore[reportIncompatibleVariableOverride, reportGeneralTypeIssues]
    observed: bool = Field(default=False, description="Its group is somebody else's.")
    topics: list[str] = Field(description="The topics to read: its retries, then its channel.")
    registered_at: datetime
    paused: bool
    breaker: str | None = Field(description="While its breaker is open in some worker: the error that keeps it so.")
    cause: str | None = Field(default=None, description="In a read: that nothing is running for it, if that is so.")

    @model_validator(mode="after")
    def _is_run_or_observed(self) -> Self:
        """Here every receiver has a `group`."""
        return self


class ChannelSpec(Strict):
    department: Name = DEFAULT_DEPARTMENT
    adopt: bool = Field(default=False, description="A record without our headers becomes a tree of its own.")
    shared: bool = Field(default=False, description="Other departments' apps may read it and publish to it.")
    latest_wins: bool = Field(
        default=False,
        description="A failed message stops counting once a later one of its key is done at that receiver.",
    )
    topic: TopicName | None = Field(
        default=None, description="An existing topic, which is never created or altered. Only an admin may set it."
    )
    window_seconds: float = Field(
        default=60, ge=0.1, le=3600, description="How long one main job takes in the plain records of that topic."
    )
    format: Format = Field(default="json", description="How payloads are written.")
    key_format: Format = Field(default="text", description="How keys are written.")


class Channel(ChannelSpec):
    name: str


class RecordPlace(Strict):
    """Names a plain record of a channel."""

    partition: int = Field(ge=0, lt=2**15)
    offset: int = Field(ge=0, lt=2**48)


class Adopted(BaseModel):
    """What the headers of a plain record would have said."""

    root: str
    source: str = "record"
    seq: int = 0
