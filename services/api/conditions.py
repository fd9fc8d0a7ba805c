"""Conditional requests: `ETag`, `If-Match` and `If-None-Match`, for every named thing at once.

A route needs nothing for this but a GET at its own path, or a list above it, that takes the state and the caller first.
"""

import inspect
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from hashlib import sha256
from typing import Any

from fastapi import Request
from pydantic import BaseModel

from ...schemas.access import PLATFORM, Caller
from ...schemas.errors import InvalidError, NotFoundError, PreconditionFailedError
from ...schemas.paging import every_item
from ...store.access.edit_locks import editing
from .prefix import route_path

READS: dict[str, Callable[..., Awaitable[Any]]] = {}
"""Each GET route's function, by its path."""
NAMED = re.compile(r"/([a-z]+)/\{name\}")
"""The path of a thing that has an ETag."""

_ACTIVATE = "/activate"
"""Its conditions are about the thing whose version it chooses."""

# What a thing reports of its state changes by itself, and so is no part of its ETag.
_STATE = {
    "queues": {"counts", "available"},
    "triggers": {"health", "cause", "warnings", "next_firing", "flow_version"},
    "alerts": {"waiting", "sent_at", "fault"},
    "calendars": {"warnings"},
    "receivers": {"breaker", "cause"},
    "pipelines": {"counts", "counts_by_step", "run_id", "missing_steps", "unserved_steps"},
}


def etag(kind: str, thing: BaseModel | bytes) -> str:
    """`kind` is the first step of its path, and `thing` what a read gives."""
    fields: dict[str, Any] = json.loads(thing if isinstance(thing, bytes) else thing.model_dump_json())
    settings = {name: value for name, value in fields.items() if name not in _STATE.get(kind, ())}
    return f'"{sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32]}"'


def is_conditional(request: Request) -> bool:
    method = request.method
    changes = method in ("PUT", "PATCH", "DELETE") or (method == "POST" and request.scope["path"].endswith(_ACTIVATE))
    return changes and ("if-match" in request.headers or "if-none-match" in request.headers)


def check(request: Request, what: str, present: str | None) -> None:
    """Raises PreconditionFailedError unless the request's conditions hold of this ETag. None is a missing thing."""
    # A proxy that compresses a reply weakens its ETag.
    match, none_match = (
        {each.strip().removeprefix("W/") for each in request.headers[name].split(",")}
        if name in request.headers
        else None
        for name in ("if-match", "if-none-match")
    )
    if match is not None and present is None:
        raise PreconditionFailedError(f"{what} does not exist any more, so nothing was changed")
    if match is not None and not match & {"*", present}:
        raise PreconditionFailedError(f"{what} has changed since it was read, so nothing was changed: look at it again")
    if none_match and present is not None and none_match & {"*", present}:
        raise PreconditionFailedError(f"{what} exists already, and was left as it is")


async def hold(request: Request, caller: Caller) -> None:
    """Checks the conditions, and keeps other conditional changes of the thing out until the request has ended."""
    state = request.app.state.shared
    held: AsyncExitStack = request.state.held
    pattern: str = request.scope["route"].path.removeprefix("/api/v1")
    path = route_path(request.scope)
    if pattern.endswith(_ACTIVATE):
        pattern, path = pattern.removesuffix(_ACTIVATE), path.removesuffix(_ACTIVATE)
    if pattern.endswith("/resources/{id}"):  # Takes change these too, so their store checks under the queue's lock.
        return
    await held.enter_async_context(editing(state.database, path))
    names, kind, thing = list(request.path_params.values()), pattern.split("/")[1], None
    with suppress(NotFoundError):
        if read := READS.get(pattern):
            query = {name: value for name, value in request.query_params.items() if name in _parameters(read)}
            thing = await read(state, caller, *names, **query)
        elif pattern.endswith("}") and (read := READS.get(pattern.rpartition("/")[0])):
            thing = await _find(every_item(read, state, caller, *names[:-1]), names[-1])
        else:
            raise InvalidError("this route takes no If-Match or If-None-Match")
    if thing is None and request.headers.get("if-none-match") == "*" and NAMED.fullmatch(pattern) and pattern in READS:
        with suppress(NotFoundError):
            await READS[pattern](state, PLATFORM, *names)
            raise PreconditionFailedError(f"another department has the name {names[0]!r}: choose another")
    check(request, repr(str(names[-1])), thing and etag(kind, thing))


def _parameters(read: Callable[..., object]) -> list[str]:
    return [name for name, each in inspect.signature(read).parameters.items() if each.default is not each.empty]


async def _find(items: AsyncIterator[Any], name: str) -> BaseModel | None:
    async for item in items:
        if name == next(getattr(item, field) for field in ("name", "id", "user") if hasattr(item, field)):
            return item
    return None
