"""How routes get their input. The middleware has left a JSON body in `state.json`, and its value in `state.parsed`."""

from collections.abc import Callable, Coroutine
from typing import Any

import msgspec
from fastapi import Request, Response
from fastapi.routing import APIRoute

from ...schemas.errors import InvalidError
from ...schemas.values.exact import decode_exactly, may_be_rounded
from .conditions import NAMED, READS, etag

LISTS = {"tags", "off", "working"}
"""The query parameters that take several values."""


def refuse_repeats(request: Request) -> None:
    """FastAPI would take the last value, so `?status=error&status=aborted` would hide every error."""
    given: dict[str, str] = {}
    for name, value in request.query_params.multi_items():
        if given.setdefault(name, value) != value and name not in LISTS:
            raise InvalidError(f"the query parameter {name!r} takes one value, and was given several")


class _ParsedRequest(Request):
    async def json(self) -> Any:
        if isinstance(self.scope["route"], ExactRoute) and may_be_rounded(self.state.json):
            return decode_exactly(self.state.json)
        return self.state.parsed


class JsonRoute(APIRoute):
    """Validates what the middleware parsed, where FastAPI would parse the body again. Named things get an ETag."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_parsed(request: Request) -> Response:
            request = _ParsedRequest(request.scope, request.receive)
            refuse_repeats(request)
            return await handle(request)

        async def handle_named(request: Request) -> Response:
            response = await handle_parsed(request)
            if named and response.status_code == 200:
                response.headers["ETag"] = etag(named[1], bytes(response.body))
            return response

        path = self.path.removeprefix("/api/v1")
        if "GET" in (self.methods or ()):
            READS[path] = self.endpoint
        named = NAMED.fullmatch(path)
        return handle_named if named else handle_parsed


class ExactRoute(JsonRoute):
    """For parameters and results: a number in the body that a float would round is read as a Decimal."""


class Verbatim(msgspec.Struct):
    """The users' own JSON in a body, byte for byte: parsing it would round its numbers."""

    data: msgspec.Raw = msgspec.Raw(b"null")
    params: msgspec.Raw = msgspec.Raw(b"null")
    result: msgspec.Raw = msgspec.Raw(b"null")
    value: msgspec.Raw = msgspec.Raw(b"null")
    messages: tuple["Verbatim", ...] = ()
    tasks: tuple["Verbatim", ...] = ()


def verbatim(request: Request) -> Verbatim:
    """Slices a body that has been validated, and builds none of its values."""
    return msgspec.json.decode(request.state.json, type=Verbatim)


def verbatim_items(request: Request) -> list[Verbatim]:
    return msgspec.json.decode(request.state.json, type=list[Verbatim])
