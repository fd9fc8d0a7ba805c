"""How the client speaks to the API."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from datetime import datetime
from enum import Enum, auto
from itertools import count
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from ..schemas.backoff import backoff
from ..schemas.defaults import DEFAULT_URL
from ..schemas.errors import (
    AnabranchError,
    InvalidError,
    NotFoundError,
    SetupError,
    UnreachableError,
    error_from_problem,
)
from ..schemas.limits import PAGE_ITEMS, WAIT_SECONDS
from ..schemas.paging import Page
from ..schemas.values.encoding import format_error
from ..schemas.values.exact import encode_exactly
from .proxies import proxy_for

if TYPE_CHECKING:
    import aiohttp

Model = TypeVar("Model", bound=BaseModel)

_LIST_PARAMETERS = {"tags", "off", "working"}
_TRIES = 25
_FIRST_PAUSE_SECONDS = 0.25
_DOUBLINGS = 3


class Repeat(Enum):
    """Whether a request may be sent again when it is not known to have been carried out."""

    NEVER = auto()
    HARMLESS = auto()
    """A repeat changes nothing more, but may be refused because the first request worked."""
    SAME_ANSWER = auto()
    """A repeat is answered as the first request would have been."""


class Transport:
    url: str
    """The address of the API."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.url = (url or os.environ.get("ANABRANCH_URL") or DEFAULT_URL).rstrip("/")
        self._token = (token or os.environ.get("ANABRANCH_TOKEN", "")).strip()
        if not self._token:
            raise SetupError("give a token, or set ANABRANCH_TOKEN (`anabranch dev` writes a file `env` that has it)")
        self._session: aiohttp.ClientSession | None = None
        self._answered = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the client's connections. A later call opens new ones."""
        if self._session:
            await self._session.close()
            self._session = None

    async def _ask(self, model: type[Model], method: str, *path: str, **options: Any) -> Model:
        reply = await self._call(method, *path, **options)
        try:
            return model.model_validate_json(reply)
        except ValidationError:  # A later server may have added a field to a model that requests use too.
            return model.model_validate_json(reply, extra="ignore")

    async def _each(self, model: type[Model], *path: str, **query: Any) -> AsyncGenerator[Model]:
        """Every item of a list, fetched a page at a time."""
        query = {"limit": PAGE_ITEMS} | query
        while True:
            page = await self._ask(Page[model], "GET", *path, query=query)
            for item in page.items:
                yield item
            if page.next is None:
                return
            query["cursor"] = page.next

    async def _all(self, model: type[Model], *path: str, **query: Any) -> list[Model]:
        return [item async for item in self._each(model, *path, **query)]

    async def _call(self, method: str, *path: str, **options: Any) -> bytes:
        return (await self._request(method, *path, **options))[1]

    async def _request(
        self,
        method: str,
        *path: str,
        body: Any = None,
        repeat: Repeat | None = None,
        patient: bool = False,
        **options: Any,
    ) -> tuple["aiohttp.ClientResponse | None", bytes]:
        """Sends a request, and repeats it while the API is away if that is safe. Raises a refusal as its class.

        Unless `repeat` says otherwise, a POST is repeated only if it has an idempotency key, and any other method is.
        An address that has never answered and takes no connection is probably wrong, so only a `patient` call waits
        for it. The response is None for a DELETE whose repeat found nothing left to delete.
        """
        import aiohttp  # Slow to import, and a worker's app may never need it.

        if repeat is None and (method == "GET" or options.get("idempotency_key")):
            repeat = Repeat.SAME_ANSWER
        repeat = repeat or (Repeat.NEVER if method == "POST" else Repeat.HARMLESS)
        if not isinstance(body, bytes | aiohttp.MultipartWriter | None):
            body = encode_exactly(body)  # Once, so that a repeat is the same request.
        unanswered: AnabranchError | None = None  # The failure of a request that may have been carried out.
        for tries in count(1):
            try:
                return await self._send(method, *path, body=body, **options)
            except _WrongAddressError as error:
                raise UnreachableError(str(error)) from None
            except SetupError:
                raise
            except AnabranchError as error:
                if error.http_status < 500:
                    if unanswered is None or repeat is Repeat.SAME_ANSWER:
                        raise
                    if method == "DELETE" and isinstance(error, NotFoundError):
                        break
                    raise UnreachableError(f"{unanswered}; it may have worked, and its repeat got: {error}") from error
                if not isinstance(error.__cause__, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                    unanswered = error
                if repeat is Repeat.NEVER or tries == _TRIES or not (self._answered or unanswered or patient):
                    raise
            await asyncio.sleep(backoff(_FIRST_PAUSE_SECONDS, min(tries, 1 + _DOUBLINGS)))
        return None, b""

    async def _send(
        self,
        method: str,
        *path: str,
        body: "bytes | aiohttp.MultipartWriter | None",
        query: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
    ) -> tuple["aiohttp.ClientResponse", bytes]:
        """Sends a request once. With `stream`, the caller reads the response and closes it."""
        import aiohttp

        if self._session is None:
            self._session = aiohttp.ClientSession(
                proxy=proxy_for(self.url),
                timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=WAIT_SECONDS + 30),
                connector=aiohttp.TCPConnector(limit=0),
            )
            # Or aiohttp would repeat a DELETE unseen, and its "not found" would pass for the first answer.
            self._session._retry_connection = False  # pyright: ignore[reportPrivateUsage]
        url = f"{self.url}/api/v1/{'/'.join(quote(step, safe='') for step in path)}"
        headers = dict(headers or {}) | (
            {"Idempotency-Key": quote(idempotency_key, safe=":/")} if idempotency_key else {}
        )
        # Not among the session's own headers, which aiohttp also sends to a proxy.
        headers["Authorization"] = f"Bearer {self._token}"
        params = [(name, _as_text(each)) for name, value in (query or {}).items() for each in _as_many(name, value)]
        if isinstance(body, bytes):
            headers["Content-Type"] = "application/json"
        try:
            response = await self._session.request(method, url, params=params, data=body, headers=headers)
            content = b"" if stream and response.ok else await response.read()
        except aiohttp.ClientHttpProxyError as error:  # Its text would hold the proxy's password.
            raise _failure(error.status, f"the proxy for {self.url} (HTTPS_PROXY) answered {error.status}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            wrong = isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError | aiohttp.ClientResponseError)
            text = f"the API at {self.url} (ANABRANCH_URL): {format_error(error)}"
            raise (_WrongAddressError if wrong else UnreachableError)(text) from error
        self._answered = True
        if response.content_type == "application/problem+json":
            problem = from_json(content)
            raise error_from_problem(response.status, problem["code"], problem["detail"])
        if not response.ok:
            raise _failure(response.status, f"{url} answered {response.status} {response.reason}")
        return response, content


class _WrongAddressError(Exception):
    """The address is not the API's, or what stands before the API refuses us. Waiting would not help."""


def _failure(status: int, text: str) -> Exception:
    """For a reply that is not the API's own. A proxy answers 5xx while the API behind it restarts."""
    return UnreachableError(text) if status >= 500 else _WrongAddressError(text)


def _as_many(name: str, value: Any) -> Any:
    if type(value) not in (list, tuple, set):
        return () if value is None else [value]
    # An empty list leaves no trace in a query, so the API would take it for no filter and answer with everything.
    if not value and name not in _LIST_PARAMETERS:
        raise InvalidError(f"{name} takes one value, not an empty list")
    return value


def _as_text(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)
