"""The platform's HTTP calls to ESBs and receivers."""

import asyncio
import time
from base64 import b64encode
from collections.abc import Mapping
from contextvars import ContextVar
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Any, NamedTuple
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection

from ...schemas.backoff import seconds_to_wait
from ...schemas.errors import SetupError, Unavailable, UnreachableError
from ...schemas.limits import BODY_BYTES
from ...schemas.registry.models import Auth, HttpTarget
from ...schemas.settings import Settings
from ...schemas.values.encoding import clip, encode, format_error
from ...sdk.proxies import proxy_for
from ...streams.oauth import Tokens, client_credentials, http_context
from ..observability.tracing import trace_headers
from ..secrets import read_secret


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: float | None
    secrets: list[str]

    @property
    def whole(self) -> bool:
        return len(self.body) < BODY_BYTES

    def redact(self, value: Any) -> Any:
        """Takes the secrets that the reply may echo out of some text or parsed JSON."""
        if isinstance(value, str):
            for secret in self.secrets:
                escaped = encode(secret)[1:-1].decode()
                for form in secret, escaped, escaped.replace("/", "\\/"):
                    value = value.replace(form, "***")
            return value
        if hasattr(value, "items"):
            return {self.redact(name): self.redact(each) for name, each in value.items()}
        return [self.redact(each) for each in value] if hasattr(value, "append") else value

    def __str__(self) -> str:
        text = clip(self.redact(self.body[:100_000].decode(errors="replace").strip()), 1000)
        return f"it answered {self.status}: {text}" if text else f"it answered {self.status}"


class CallError(Exception):
    """The call failed, and may or may not have been acted on."""


class _StaleConnectionError(CallError):
    """A connection that had been kept alive ended before any reply."""


_reused = ContextVar("reused", default=False)
_SECRET_SECONDS = 1
_REFUSED = HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN


class _Pool(aiohttp.TCPConnector):
    """Notes in `_reused` whether the calling task's connection has been used before."""

    _used = WeakSet[Any]()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        if connection.protocol in self._used:
            _reused.set(True)
        else:
            self._used.add(connection.protocol)
        return connection


@lru_cache(1024)
def _time_limits(total: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=total, sock_connect=10)


class Calls:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._proxy_for = settings, lru_cache(1024)(proxy_for)
        self._tokens: dict[tuple[str | None, ...], Tokens] = {}
        self._secrets: dict[str, tuple[float, str]] = {}
        tls = http_context(settings.http_ca_file) if settings.http_ca_file else True
        # No cookies: what one target sets must not reach another.
        self._kept_alive, self._single_use = (
            aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
            for connector in (_Pool(limit=0, ssl=tls), aiohttp.TCPConnector(limit=0, force_close=True, ssl=tls))
        )

    async def post(self, target: HttpTarget, body: bytes, headers: Mapping[str, str], timeout: float | None) -> Reply:
        """Makes the call at most once. Redirects are not followed.

        It uses a new connection, because a server may close an idle one just as a request is sent, and nothing
        tells that from a lost reply. It raises Unavailable if the call was surely not made, and otherwise CallError.
        """
        secret = self._secret(target.auth, 0) if target.auth else ""
        return await self._post(self._single_use, target, secret, body, headers, timeout)

    async def post_repeatable(self, target: HttpTarget, body: bytes, headers: Mapping[str, str]) -> Reply:
        """As `post`, on a kept-alive connection. If that ends before any reply, the call is repeated on a new one.

        Its secret may be a second old, so a call that is refused is also repeated if the secret has changed.
        """
        secret = self._secret(target.auth, _SECRET_SECONDS) if target.auth else ""
        try:
            reply = await self._post(self._kept_alive, target, secret, body, headers, None)
        except _StaleConnectionError:
            return await self.post(target, body, headers, None)
        if target.auth and reply.status in _REFUSED and self._secret(target.auth, 0) != secret:
            return await self.post(target, body, headers, None)
        return reply

    async def close(self) -> None:
        await self._kept_alive.close()
        await self._single_use.close()

    async def _post(
        self,
        session: aiohttp.ClientSession,
        target: HttpTarget,
        secret: str,
        body: bytes,
        headers: Mapping[str, str],
        timeout: float | None,
    ) -> Reply:
        _reused.set(False)
        secrets: list[str] = []
        try:
            if target.auth:
                credential, secrets = await self._credential(target.auth, secret)
                headers = {**headers, **credential}
            async with session.post(
                target.url or "",
                data=body,
                headers={**headers, **trace} if (trace := trace_headers()) else headers,
                allow_redirects=False,
                proxy=self._proxy_for(target.url or ""),
                timeout=_time_limits(timeout),
            ) as response:
                _reused.set(False)  # It answered, so it was not stale.
                content, stream = bytearray(), response.content
                while len(content) < BODY_BYTES and not stream.at_eof():
                    content += await stream.readany()
        except (SetupError, UnreachableError) as error:
            raise Unavailable(str(error)) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unavailable(format_error(error)) from None
        except aiohttp.ClientHttpProxyError as error:
            raise Unavailable(f"the proxy answered {error.status}") from None
        except TimeoutError:
            raise CallError(f"it did not reply within {timeout:g} s") from None
        except aiohttp.ClientResponseError:  # Its text would hold the request's headers.
            raise CallError("its reply was not HTTP") from None
        except aiohttp.ClientError as error:
            kind = _StaleConnectionError if _reused.get() else CallError
            raise kind(f"its reply was lost ({type(error).__name__})") from None
        if response.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            raise Unavailable(f"the proxy answered {response.status}")
        if response.status == HTTPStatus.UNAUTHORIZED and target.auth and target.auth.token_url:
            for tokens in self._tokens.values():
                tokens.discard(secrets[0])
        wait = response.headers.get("Retry-After")
        return Reply(response.status, bytes(content), seconds_to_wait(wait) if wait else None, secrets)

    def _secret(self, auth: Auth, seconds: float) -> str:
        """Reads its file, unless that was read within so many seconds."""
        now = time.monotonic()
        if (known := self._secrets.get(auth.secret)) and now - known[0] < seconds:
            return known[1]
        try:
            secret = read_secret(self._settings, auth.secret)
        except SetupError as error:
            raise Unavailable(str(error)) from None
        if not secret or not secret.isprintable():
            raise Unavailable(f"the secret {auth.secret!r} must be one line of text")
        self._secrets[auth.secret] = now, secret
        return secret

    async def _credential(self, auth: Auth, secret: str) -> tuple[dict[str, str], list[str]]:
        if auth.token_url:
            client, _, password = secret.partition(":")
            if not password:
                raise SetupError(f"the secret {auth.secret!r} must be `client_id:client_secret`")
            if (key := (auth.token_url, auth.scope, secret)) not in self._tokens:
                grant = partial(client_credentials, auth.token_url, client, password, auth.scope)
                self._tokens[key] = Tokens(partial(grant, self._settings.http_ca_file))
            token = self._tokens[key].fresh or await asyncio.to_thread(self._tokens[key].get)
            return {"Authorization": f"Bearer {token.value}"}, [token.value, password]
        if auth.scheme == "basic":
            encoded = b64encode(secret.encode()).decode()
            return {"Authorization": f"Basic {encoded}"}, [encoded, secret.partition(":")[2] or secret]
        return {"Authorization": f"Bearer {secret}"} if auth.scheme == "bearer" else {auth.header: secret}, [secret]
