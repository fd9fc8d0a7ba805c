"""Status changes as server-sent events."""

import time
from collections.abc import AsyncGenerator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.responses import StreamingResponse
from pydantic_core import from_json

from ....schemas.access import Caller
from ....schemas.errors import AnabranchError, BusyError
from ....schemas.jobs.models import ChangeQuery
from ....schemas.limits import SUBSCRIBERS
from ....store.jobs.job_reads import read_roots
from ....streams.consuming.subscription import POSITION, Subscription
from ..bodies import JsonRoute
from ..middleware import authenticate
from ..permissions import Reader
from ..state import ApiState, State

router = APIRouter(route_class=JsonRoute, tags=["jobs"])

_KEEP_ALIVE_SECONDS = 10


async def _subscribe(
    state: State, _: Reader, last_event_id: Annotated[str | None, Header(pattern=POSITION)] = None
) -> AsyncGenerator[Subscription]:
    if state.subscribers >= SUBSCRIBERS:
        raise BusyError(f"this server has its limit of {SUBSCRIBERS} subscribers: read the status topic instead")
    platform = state.platform
    state.subscribers += 1
    try:
        async with Subscription.open(
            platform.cluster, platform.database, platform.progress, last_event_id
        ) as subscription:
            yield subscription
    finally:
        state.subscribers -= 1


@router.get("/changes", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}})
async def follow_changes(
    state: State,
    caller: Reader,
    request: Request,
    query: Annotated[ChangeQuery, Query()],
    subscription: Annotated[Subscription, Depends(_subscribe)],
) -> StreamingResponse:
    """Every status change from now on, or from `Last-Event-ID` on, once or more.

    If changes after that id may be gone, as when the status topic was made again, the answer is 410 `data_expired`.
    """

    async def events(caller: Caller) -> AsyncGenerator[bytes]:
        began = checked = time.monotonic()
        yield f"id: {subscription.position}\n\n".encode()
        while not (state.platform.stopping.is_set() or subscription.outdated):
            changes = await _select(state, caller, query, await subscription.read())
            if quiet := time.monotonic() > checked + _KEEP_ALIVE_SECONDS:
                try:  # A stream must not outlast its token.
                    caller, checked = await authenticate(state, request), time.monotonic()
                    caller.require("read")
                except AnabranchError:
                    return
            if changes or quiet:
                yield b"".join(b"data: %b\n\n" % each for each in changes) + f"id: {subscription.position}\n\n".encode()
            if query.wait is not None and time.monotonic() >= began + query.wait and subscription.caught_up:
                return

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(caller), headers=headers, media_type="text/event-stream")


async def _select(
    state: ApiState, caller: Caller, query: ChangeQuery, records: list[tuple[bytes, bytes]]
) -> list[bytes]:
    if query.root_id:
        records = [record for record in records if record[0] == query.root_id.encode()]
    if wanted := query.model_dump(include={"flow", "kind", "status"}, exclude_none=True).items():
        records = [record for record in records if wanted <= from_json(record[1]).items()]
    if records and caller.scope is not None:
        roots = await read_roots(state.database, {int(key, 16) for key, _ in records})
        seen = {b"%016x" % key for key, root in roots.items() if caller.sees(root.department)}
        records = [record for record in records if record[0] in seen]
    return [value for _, value in records]
