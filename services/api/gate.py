"""What every request passes before a route sees it: the credential, and the limits on its body."""

import hmac
from codecs import BOM_UTF8
from typing import Any

from fastapi import Request
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...schemas.errors import AnabranchError, InvalidError, TooLargeError, UnauthorizedError
from ...schemas.limits import BODY_BYTES, JSON_DEPTH
from .problems import problem_for

OPEN_PATHS = frozenset({"/healthz", "/readyz"})


class Gate:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in OPEN_PATHS:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._authenticate(headers)
            body = await _read_body(Request(scope, receive))
        except AnabranchError as error:
            return await problem_for(error)(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        # Every body is JSON, whatever it is sent as: `curl -d` calls it a form.
        others = [header for header in scope["headers"] if header[0] != b"content-type"]
        scope["headers"] = [*others, (b"content-type", b"application/json")]
        return await self._app(scope, replay, send)

    def _authenticate(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthorizedError("send a token, as `Authorization: Bearer TOKEN`")
        if not hmac.compare_digest(token.strip().encode(), self._token):
            raise UnauthorizedError("the token is not known")


async def _read_body(request: Request) -> bytes:
    too_large = TooLargeError(f"the body is larger than the limit of {BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > BODY_BYTES:
            raise too_large
    content = bytes(body).removeprefix(BOM_UTF8)
    if content:
        _check_json(content)
    return content


def _check_json(content: bytes) -> None:
    too_deep = InvalidError(f"the body is nested deeper than the limit of {JSON_DEPTH} levels")
    try:
        level: list[Any] = [from_json(content, allow_inf_nan=False)]
    except ValueError as error:
        raise too_deep if "recursion" in str(error) else InvalidError(f"the body is not JSON: {error}") from None
    if content.count(b"[") + content.count(b"{") <= JSON_DEPTH:
        return
    for _ in range(JSON_DEPTH):
        level = [child for each in level for child in _children(each) if type(child) in (dict, list)]
    if level:
        raise too_deep


def _children(value: Any) -> Any:
    return value.values() if hasattr(value, "values") else value if hasattr(value, "append") else ()
