"""Settings, each read from the variable `ANABRANCH_<NAME>`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from .defaults import DEFAULT_URL
from .errors import SetupError
from .limits import Name, Seconds
from .values import explain


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANABRANCH_", env_ignore_empty=True)

    url: str = Field(default=DEFAULT_URL, description="Where clients find the API.")
    token: str = Field(default="", repr=False, description="A client's token. The API takes its own as an admin's.")
    kafka: str = Field(default="", description="Kafka's bootstrap servers, as `host:port,host:port`.")
    database: str = Field(default="", repr=False, description="PostgreSQL's URL.")
    topic_prefix: Name = Field(
        default="anabranch", description="What the names of topics and consumer groups begin with."
    )
    lease_seconds: Seconds = Field(default=30, description="How long a silent robot keeps its main jobs.")
    session_seconds: Seconds = Field(default=10, description="How long a silent consumer keeps its partitions.")
    poll_interval_seconds: Seconds = Field(default=300, description="How long a rebalance waits for running handlers.")
    drain_seconds: Seconds = Field(
        default=25, description="How long a worker that is told to stop waits for running work."
    )
    max_open_jobs: int = Field(default=200_000, gt=0, description="A flow's unfinished jobs at which the API says 429.")
    max_backlog: int = Field(default=3_000_000, gt=0, description="A flow's waiting subjobs at which the API says 429.")
    retention_days: float = Field(default=30, gt=0, le=36_500, description="How long finished work is kept.")
    audit_days: float = Field(default=365, gt=0, le=36_500, description="How long the audit record is kept.")
    secrets: Path | None = Field(default=None, description="A folder with a file for each secret, named as it is.")
    ready_file: Path | None = Field(default=None, description="A file that a service creates once it has started.")
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = Field(
        default="INFO", description="The least level to log."
    )

    @classmethod
    def load(cls, *required: str) -> "Settings":
        try:
            settings = cls()
        except ValidationError as error:
            raise SetupError(f"bad ANABRANCH_* variable: {explain(error)}") from None
        if missing := [f"ANABRANCH_{name.upper()}" for name in required if not getattr(settings, name)]:
            raise SetupError(f"set {' and '.join(missing)} (`anabranch dev` writes a file `env` that has them)")
        return settings
