"""Settings, each read from the variable `ANABRANCH_<NAME>`."""

import re
from pathlib import Path
from typing import Literal, Self
from urllib.parse import unquote

from pydantic import Field, FilePath, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from .defaults import DEFAULT_URL
from .errors import SetupError
from .limits import SECURE_URL, Name, Seconds
from .values.encoding import format_validation_error

_HOST = r"(\[[^\]]*\]|[^:,@/?#]*)(:\d+)?"
_URL = re.compile(rf"postgres(ql)?://([^@/?#\[\]]*@)?{_HOST}(,{_HOST})*(/[^@?#]*)?(\?.*)?")
_URL_PASSWORD = re.compile(r"://[^:/]*:(.+)@|[?&](?:ssl)?password=([^&]+)")

_USER = "kafka_username", "kafka_password"
_COMPANIONS = {
    "database_direct": ["database_pooler"],
    "kafka_ca_file": ["kafka_tls"],
    "kafka_cert_file": ["kafka_tls", "kafka_key_file"],
    "kafka_key_file": ["kafka_cert_file"],
    "kafka_username": ["kafka_sasl"],
    "kafka_password": ["kafka_sasl"],
    "kafka_token_url": ["kafka_sasl", "kafka_username", "kafka_password"],
    "kafka_token_scope": ["kafka_token_url"],
    "kafka_token_provider": ["kafka_sasl"],
    "kafka_token_extensions": ["kafka_sasl"],
    "oidc_issuer": ["oidc_client_id", "oidc_client_secret"],
}


def variable(name: str) -> str:
    return f"ANABRANCH_{name.upper()}"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANABRANCH_", env_ignore_empty=True)

    url: str = Field(
        default=DEFAULT_URL, description="Where clients find the API. The API serves under its path, if it has one."
    )
    token: str = Field(default="", repr=False, description="A client's token. The API takes its own as an admin's.")
    kafka: str = Field(default="", description="Kafka's bootstrap servers, as `host:port,host:port`.")
    database: str = Field(default="", repr=False, description="PostgreSQL's URL.")
    database_pooler: bool = Field(default=False, description="That URL is a transaction pooler's, as PgBouncer is.")
    database_direct: str = Field(
        default="", repr=False, description="With a pooler: PostgreSQL's own URL, to hear of new work without polling."
    )
    database_connections: int = Field(default=10, ge=2, le=1000, description="The size of a process's pool.")
    kafka_tls: bool = Field(default=False, description="Reach Kafka over TLS, and verify its certificate and name.")
    kafka_ca_file: FilePath | None = Field(default=None, description="PEM authorities to trust, not the system's.")
    kafka_cert_file: FilePath | None = Field(default=None, description="A PEM client certificate.")
    kafka_key_file: FilePath | None = Field(default=None, description="That certificate's unencrypted PEM key.")
    kafka_sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = Field(
        default=None, description="The SASL mechanism."
    )
    kafka_username: str = Field(default="", description="The SASL user, or the client's id at the token URL.")
    kafka_password: str = Field(default="", repr=False, description="The SASL password, or that client's secret.")
    kafka_token_url: str = Field(
        default="", pattern=f"^({SECURE_URL})?$", description="For OAUTHBEARER: where client credentials get a token."
    )
    kafka_token_scope: str = Field(default="", description="The scope to ask that URL for.")
    kafka_token_provider: str = Field(
        default="",
        pattern=r"^([\w.]+:[\w.]+)?$",
        description="For OAUTHBEARER, in place of a URL: a `module:function` that returns a token and its expiry.",
    )
    kafka_token_extensions: str = Field(
        default="",
        pattern=r"^([A-Za-z]+=[^,]+(,[A-Za-z]+=[^,]+)*)?$",
        description="SASL extensions to send with a token, as `name=value,name=value`.",
    )
    kafka_compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = Field(
        default="lz4", description="How the records that Anabranch produces are compressed."
    )
    schema_registry: str = Field(
        default="",
        repr=False,
        pattern=r"^(https?://.+)?$",
        description="A schema registry's URL, for the format `registry`. It may hold `USER:PASSWORD@`.",
    )
    http_ca_file: FilePath | None = Field(
        default=None, description="PEM authorities for calls to ESBs, receivers, token URLs and the schema registry."
    )
    manage_topics: bool = Field(default=True, description="Create and configure topics. If false, only check them.")
    topics: str = Field(default="", description="Overrides for `topics.yaml`, as YAML or JSON of the same shape.")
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
    log_format: Literal["text", "json"] = Field(default="text", description="How log records are written.")
    probe_port: int | None = Field(
        default=None, ge=1, le=65_535, description="An internal port for probes and metrics. It asks for no credential."
    )
    probe_host: str = Field(default="127.0.0.1", description="The address that this port listens on.")
    probe_metrics: bool = Field(default=True, description="Whether this port serves `/metrics`.")
    stuck_seconds: Seconds = Field(
        default=360, description="How long a loop may stand still before `/healthz` fails. Keep it above a rebalance."
    )
    otlp_endpoint: str = Field(
        default="", pattern=r"^(https?://.+)?$", description="An OTLP/HTTP collector's base URL. It turns tracing on."
    )
    oidc_issuer: str = Field(
        default="",
        pattern=r"^(https://.+|http://(localhost|127\.0\.0\.1)([:/].*)?)?$",
        description="An OpenID Connect issuer's HTTPS URL. It turns on single sign-on for the console.",
    )
    oidc_client_id: str = Field(default="", description="The console's client id there.")
    oidc_client_secret: str = Field(default="", repr=False, description="That client's secret.")
    oidc_claim: str = Field(default="email", description="The claim that holds the user's name.")
    oidc_trust_email: bool = Field(
        default=False, description="Take an address as verified if the provider sends no `email_verified`."
    )

    @field_validator("database", "database_direct")
    @classmethod
    def _check_url(cls, url: str) -> str:
        # The driver's own error would quote a part of the password.
        if url and not _URL.fullmatch(url):
            raise ValueError("it must be postgresql://USER:PASSWORD@HOST:PORT/NAME, with the password percent-encoded")
        return url

    @model_validator(mode="after")
    def _check_companions(self) -> Self:
        for name, companions in _COMPANIONS.items():
            if getattr(self, name) and (missing := [each for each in companions if not getattr(self, each)]):
                raise ValueError(f"{variable(name)} also needs {' and '.join(map(variable, missing))}")
        return self

    @model_validator(mode="after")
    def _check_sasl(self) -> Self:
        tokens = bool(self.kafka_token_url) + bool(self.kafka_token_provider)
        if self.kafka_sasl == "OAUTHBEARER":
            if tokens != 1:
                raise ValueError("OAUTHBEARER needs either ANABRANCH_KAFKA_TOKEN_URL or ANABRANCH_KAFKA_TOKEN_PROVIDER")
        elif tokens or self.kafka_token_extensions:
            raise ValueError("the ANABRANCH_KAFKA_TOKEN_* variables need ANABRANCH_KAFKA_SASL=OAUTHBEARER")
        elif self.kafka_sasl and (missing := [each for each in _USER if not getattr(self, each)]):
            raise ValueError(f"ANABRANCH_KAFKA_SASL also needs {' and '.join(map(variable, missing))}")
        return self

    @model_validator(mode="after")
    def _plain_servers(self) -> Self:
        """Brokers' settings write a server as `PLAINTEXT://host:port`, which only one of our Kafka clients takes."""
        servers: list[str] = []
        for server in filter(None, re.split(r"[,\s]+", self.kafka)):
            protocol, _, address = server.rpartition("://")
            if protocol and protocol.upper() != self.kafka_protocol:
                raise ValueError(
                    f"ANABRANCH_KAFKA has {protocol}://, but ANABRANCH_KAFKA_TLS and ANABRANCH_KAFKA_SASL ask for "
                    f"{self.kafka_protocol}: give each server as host:port, and set those two"
                )
            servers.append(address.rstrip("/"))
        self.kafka = ",".join(servers)
        return self

    @property
    def kafka_protocol(self) -> str:
        return ("SASL_" if self.kafka_sasl else "") + ("SSL" if self.kafka_tls else "PLAINTEXT")

    def secret_values(self) -> set[str]:
        """What must never be shown."""
        urls = self.database, self.database_direct, self.schema_registry
        passwords = {each for url in urls for groups in _URL_PASSWORD.findall(url) for each in groups}
        return {self.token, self.kafka_password, self.oidc_client_secret, *passwords, *map(unquote, passwords)} - {""}

    @classmethod
    def load(cls, *required: str) -> "Settings":
        try:
            settings = cls()
        except ValidationError as error:
            field = f"({'|'.join(cls.model_fields)})(?=: )"
            cause = re.sub(rf"(?:^|(?<=; )){field}", lambda found: variable(found[1]), format_validation_error(error))
            raise SetupError(f"bad setting: {cause}") from None
        if missing := [variable(name) for name in required if not getattr(settings, name)]:
            raise SetupError(f"set {' and '.join(missing)} (`anabranch dev` writes a file `env` that has them)")
        return settings
