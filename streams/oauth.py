"""Access tokens, by OAuth 2's client credentials or from a function of the user's. Getting one blocks."""

import pkgutil
import ssl
import threading
import time
import urllib.error
import urllib.request
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

from pydantic import BaseModel, Field, ValidationError

from ..schemas.errors import SetupError, UnreachableError
from ..schemas.values.encoding import format_error

_TIMEOUT_SECONDS = 8
_REPLY_BYTES = 1_000_000
_PRESUMED_SECONDS = 300
"""The life of a token that comes without one."""
_MILLISECONDS_FROM = 1e11


class Token(NamedTuple):
    value: str
    expires: float
    """In seconds since 1970."""


class _Grant(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$")
    expires_in: float = _PRESUMED_SECONDS


class _Refusal(BaseModel):
    error: str = Field(pattern=r"^[a-z_]{1,50}$")


class Tokens:
    """Keeps a token for half of its life, and for longer while no new one is to be had. Threads may share it."""

    def __init__(self, fetch: Callable[[], Token]) -> None:
        self._fetch, self._lock = fetch, threading.Lock()
        self._token: Token | None = None
        self._renew_at = 0.0

    @property
    def fresh(self) -> Token | None:
        """It never blocks."""
        return self._token if time.time() < self._renew_at else None

    def get(self) -> Token:
        """Raises UnreachableError if there is none that is still valid."""
        with self._lock:
            if token := self.fresh:
                return token
            try:
                token = self._token = self._fetch()
            except UnreachableError:
                if not (token := self._token) or token.expires <= time.time():
                    raise
            self._renew_at = (time.time() + token.expires) / 2
            return token

    def discard(self, value: str) -> None:
        """For a token that has been refused."""
        if (token := self._token) and token.value == value:
            self._token = None


@cache
def http_context(ca_file: Path | None) -> ssl.SSLContext:
    """Trusts the system's authorities, and those in the file too."""
    context = ssl.create_default_context()
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
    except OSError as error:
        raise SetupError(f"ANABRANCH_HTTP_CA_FILE must hold PEM certificates: {error}") from None
    return context


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """A redirect would take the client's secret elsewhere."""


def client_credentials(url: str, client: str, secret: str, scope: str | None, ca_file: Path | None) -> Token:
    """Its errors quote nothing of the reply but OAuth's own code, since that may echo the secret."""
    basic = b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    form = urlencode({"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})).encode()
    request = urllib.request.Request(url, form, {"Authorization": f"Basic {basic}", "Accept": "application/json"})
    opener = urllib.request.build_opener(_NoRedirects, urllib.request.HTTPSHandler(context=http_context(ca_file)))
    asked = time.time()
    try:
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
            grant = _Grant.model_validate_json(reply.read(_REPLY_BYTES))
    except urllib.error.HTTPError as error:
        cause = f"it answered {error.code}"
        with error, suppress(ValidationError, OSError):
            cause += f" ({_Refusal.model_validate_json(error.read(_REPLY_BYTES)).error})"
    except ValidationError:
        cause = "its reply holds no `access_token`"
    except Exception as error:
        cause = format_error(error)
    else:
        return Token(grant.access_token, asked + grant.expires_in)
    raise UnreachableError(f"no token from {url}: {cause}")


def load_provider(name: str) -> Callable[[], Token]:
    """The function returns a token, or a token and when it expires, in seconds or milliseconds since 1970."""
    try:
        provider = pkgutil.resolve_name(name)
    except Exception as error:
        cause = format_error(error)
        if isinstance(error, ModuleNotFoundError):
            cause += ": install it, or put its folder on PYTHONPATH"
        raise SetupError(f"ANABRANCH_KAFKA_TOKEN_PROVIDER: cannot import {name}: {cause}") from None

    def fetch() -> Token:
        try:
            given = provider()
            value, expires = (given, time.time() + _PRESUMED_SECONDS) if isinstance(given, str) else given
            return Token(value + "", float(expires) / (1000 if expires > _MILLISECONDS_FROM else 1))
        except Exception as error:
            raise UnreachableError(f"no token from {name}: {format_error(error)}") from None

    return fetch
