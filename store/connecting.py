"""Opens one connection from a URL that was written for libpq, which knows more parameters than asyncpg does."""

from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import parse_qsl, urlencode

import asyncpg

from ..schemas.errors import SetupError

if TYPE_CHECKING:
    Session: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Session = asyncpg.Connection

_CONNECT_SECONDS = 10
# asyncpg would send all of these to the server, which refuses them.
_KEEPALIVES = "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"
_TUNING = *_KEEPALIVES, "sslcompression", "sslsni", "fallback_application_name", "load_balance_hosts"
_PROTECTIONS = "channel_binding", "gssencmode"


async def open_connection(url: str, **options: Any) -> Session:
    """Raises SetupError for a parameter that cannot be honoured, and otherwise what `asyncpg.connect` raises."""
    address, _, query = url.partition("?")
    parameters = {name: value for name, value in parse_qsl(query) if name not in _TUNING}
    for name in _PROTECTIONS:
        if parameters.pop(name, None) == "require":
            raise SetupError(f"PostgreSQL's URL has {name}=require, which is not supported: use sslmode=verify-full")
    seconds = parameters.pop("connect_timeout", "0")
    if not seconds.isdecimal():
        raise SetupError("connect_timeout in PostgreSQL's URL must be a whole number of seconds")
    if "," in parameters.get("host", address.rpartition("@")[2]):
        parameters.setdefault("target_session_attrs", "read-write")  # After a failover, the first may be a standby.
    try:
        url = f"{address}?{urlencode(parameters)}"
        return await asyncpg.connect(url, timeout=int(seconds) or _CONNECT_SECONDS, **options)
    except (asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError) as error:
        raise SetupError(f"PostgreSQL refuses a parameter of its URL: {error}") from None
    except asyncpg.ObjectNotInPrerequisiteStateError as error:  # Its `allow_connections` is off, as for a restore.
        raise ConnectionRefusedError(str(error)) from None
