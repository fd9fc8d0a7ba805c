"""Routes for resource queues."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated

import msgspec
from fastapi import APIRouter, Body, FastAPI, Query, Request, Response

from ....schemas.errors import LeaseLostError, QueueNotFoundError, TimeoutExceededError
from ....schemas.limits import Name
from ....schemas.paging import Page
from ....schemas.queues.models import (
    ADD_ITEMS,
    Added,
    Changed,
    ChangedResources,
    Lease,
    Queue,
    QueueSettings,
    QueueState,
    Resource,
    ResourceEvent,
    ResourcePage,
    Taken,
)
from ....schemas.queues.requests import (
    BreakLocks,
    BulkEdit,
    Edit,
    Extend,
    Finish,
    FinishAndTake,
    GiveBack,
    NewResource,
    Release,
    ResourceQuery,
    check_size,
)
from ....schemas.values.encoding import encode
from ....store.idempotency import Key, once_outside
from ....store.queues import bulk_edits, queues, resource_history, resource_leases, resources, takes
from ....store.queues.resource_leases import open_queue
from ....streams.background.supervisor import background
from .. import conditions
from ..bodies import JsonRoute, Verbatim, verbatim, verbatim_items
from ..middleware import authenticate
from ..permissions import Once, Operator, Paged, Reader, Reporter
from ..state import State
from .batching import QueueBatches
from .long_poll import WaitingTakes
from .withdrawing import withdraw


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncGenerator[None]:
    app.state.waiting_takes = waiting = WaitingTakes(app.state.shared.database)
    app.state.queue_batches = QueueBatches(app.state.shared.database)
    async with background(listening_for_resources=waiting.feed.listen, polling_for_resources=waiting.poll):
        yield


router = APIRouter(route_class=JsonRoute, tags=["queues"], lifespan=_lifespan)


class _VerbatimTake(msgspec.Struct):
    finish: Verbatim


def _ending(request: Finish, body: Callable[[], Verbatim]) -> resource_leases.LeaseEnd:
    result = None if request.result is None else check_size("result", bytes(body().result))
    return resource_leases.LeaseEnd(request, result)


def _reply(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")


def _with_etag(resource: Resource) -> Response:
    response = _reply(resource)
    response.headers["ETag"] = resource.etag
    return response


@router.post("/queues/{name}/take", response_model=Taken)
async def take(
    caller: Reporter, key: Once, http: Request, name: str, body: Annotated[FinishAndTake | None, Body()] = None
) -> Response:
    """408 `timeout_exceeded` if the rule is not met in time; nothing is taken then."""
    request = body or FinishAndTake()
    request.check()
    if key:  # A repeat that waits less long is the same take.
        asked = {field: value for field, value in request if field != "finish" or value} | {"timeout_ms": 0}
        del asked["withdraw"]
        key = key._replace(fingerprint=Key.of(request=encode(asked)).fingerprint)
    batches: QueueBatches = http.app.state.queue_batches
    queue = await batches.open(caller, name)
    if request.withdraw:
        await withdraw(http.app.state.shared.database, queue, key)
        return _reply(Taken(None, request.lease_ms or queue.info.lease_ms, None, []))
    if request.finish:
        ending = _ending(request.finish, lambda: msgspec.json.decode(http.state.json, type=_VerbatimTake).finish)
        try:
            await batches.finish(queue, ending)
        except LeaseLostError:
            # A take that was made shows that its finish worked, whatever has happened to those resources since.
            if not (key and await takes.was_made(http.app.state.shared.database, key)):
                raise
    # The body has been read, so the next message is the caller hanging up.
    gone = asyncio.ensure_future(http.receive())

    async def attempt() -> Taken | None:
        return await batches.take(queue, request, takes.Taker(key, lambda: not gone.done(), caller.name))

    async def attempt_later() -> Taken | None:
        nonlocal queue
        # A wait can outlast the token, and the queue.
        caller = await authenticate(http.app.state.shared, http)
        caller.require("report")
        queue, before = await batches.open(caller, name), queue
        if queue.id != before.id:
            raise QueueNotFoundError(name)
        return await attempt()

    try:
        if request.timeout_ms:
            waiting: WaitingTakes = http.app.state.waiting_takes
            taken = await waiting.wait(queue.id, request, attempt_later, gone)
        else:
            taken = await attempt()
    finally:
        gone.cancel()
    if taken is None:
        what = f"fewer than {request.count} resources" if request.rule == "exactly" else "no resource"
        raise TimeoutExceededError(f"{what} in {name!r} matched in time; nothing was taken")
    return _reply(taken)


@router.post("/queues/{name}/finish", response_model=Changed)
async def finish(caller: Reporter, http: Request, name: str, request: Finish) -> Response:
    """All or none: 409 `lease_lost` if the take does not hold one of them."""
    ending = _ending(request, partial(verbatim, http))
    batches: QueueBatches = http.app.state.queue_batches
    ids = await batches.finish(await batches.open(caller, name), ending)
    return _reply(Changed(ids))


@router.post("/queues/{name}/extend")
async def extend(state: State, caller: Reporter, name: str, request: Extend) -> Lease:
    return await resource_leases.extend(state.database, await open_queue(state.database, caller, name, "work"), request)


@router.post("/queues/{name}/give-back")
async def give_back(state: State, caller: Reporter, name: str, request: GiveBack) -> Changed:
    """Lifts the take's locks, and returns what is in progress to the status that it was taken from.

    A repeat gets the first one's answer.
    """
    queue = await open_queue(state.database, caller, name, "work")
    return Changed(await resource_leases.give_back(state.database, queue, request))


@router.post("/queues/{name}/unlock")
async def unlock(state: State, caller: Reporter, name: str, request: Release) -> Changed:
    """Lifts the take's locks, and leaves the status as it is."""
    queue = await open_queue(state.database, caller, name, "work")
    return Changed(await resource_leases.unlock(state.database, queue, request))


@router.post("/queues/{name}/break-locks")
async def break_locks(state: State, caller: Operator, http: Request, name: str, request: BreakLocks) -> Changed:
    """Lifts every take's locks from those resources. `If-Match` may list their ETags."""
    queue = await open_queue(state.database, caller, name, "manage")
    condition = partial(conditions.check, http, "the resource")
    return Changed(await resources.break_locks(state.database, queue, request.ids, condition))


@router.post("/queues/{name}/resources", response_model=Added)
async def add_resources(
    state: State,
    caller: Reporter,
    key: Once,
    http: Request,
    name: str,
    given: Annotated[list[NewResource], Body(max_length=ADD_ITEMS)],
) -> Response:
    """All or none. The reply has an item for each, in the same order."""
    values: list[bytes] = []
    for index, raw in enumerate(verbatim_items(http)):
        given[index].check(f"body.{index}.")
        values.append(check_size(f"body.{index}.value", bytes(raw.value)))
    queue = await open_queue(state.database, caller, name, "work")
    unaudited = None if hasattr(http.state, "audit_entry") else caller.name
    added = await resources.add(state.database, queue, given, values, key, audit_as=unaudited)
    return Response(added, media_type="application/json")


@router.get("/queues/{name}/resources", response_model=ResourcePage)
async def list_resources(state: State, caller: Reader, name: str, query: Annotated[ResourceQuery, Query()]) -> Response:
    """In the order they were added."""
    query.check()
    return _reply(await resources.page(state.database, await open_queue(state.database, caller, name), query))


@router.get("/queues/{name}/resources/{id}", response_model=Resource)
async def read_resource(state: State, caller: Reader, name: str, id: str) -> Response:
    return _with_etag(await resources.get(state.database, await open_queue(state.database, caller, name), id))


@router.get("/queues/{name}/resources/{id}/history")
async def read_resource_history(state: State, caller: Reader, name: str, id: str) -> Page[ResourceEvent]:
    """Its latest 20 takes and edits, with who made them and what followed, the oldest first."""
    queue = await open_queue(state.database, caller, name)
    return Page(items=await resource_history.history(state.database, queue, id), next=None)


@router.post("/queues/{name}/resources/bulk")
async def change_resources(state: State, caller: Operator, key: Once, name: str, request: BulkEdit) -> ChangedResources:
    """Gives many resources a status or a priority, or deletes them."""
    request.check()
    queue = await open_queue(state.database, caller, name, "manage")
    work = partial(bulk_edits.change, state.database, queue, request, caller.name)
    return ChangedResources.model_validate_json(await once_outside(state.database, key, work))


@router.patch("/queues/{name}/resources/{id}", response_model=Resource)
async def edit_resource(state: State, caller: Operator, http: Request, name: str, id: str, change: Edit) -> Response:
    change.check()
    value = check_size("value", bytes(verbatim(http).value))
    queue = await open_queue(state.database, caller, name, "manage")
    condition = partial(conditions.check, http, "the resource")
    return _with_etag(await resources.edit(state.database, queue, id, change, value, caller.name, condition))


@router.delete("/queues/{name}/resources/{id}", status_code=204)
async def delete_resource(
    state: State, caller: Operator, http: Request, name: str, id: str, lease: str | None = None
) -> None:
    queue = await open_queue(state.database, caller, name, "manage")
    await resources.delete(state.database, queue, id, lease, partial(conditions.check, http, "the resource"))


@router.get("/queues")
async def list_queues(state: State, caller: Reader, paging: Paged) -> Page[Queue]:
    return paging.by_name([each.info for each in await queues.all_queues(state.database, caller)], lambda q: q.name)


@router.put("/queues/{name}")
async def put_queue(state: State, caller: Operator, name: Name, settings: QueueSettings) -> Queue:
    """Creates the queue, or replaces its settings."""
    return await queues.put_queue(state.database, caller, name, settings)


@router.get("/queues/{name}")
async def read_queue(state: State, caller: Reader, name: str) -> QueueState:
    """Its settings, and its resources counted by status."""
    return await queues.queue_state(state.database, await open_queue(state.database, caller, name))


@router.delete("/queues/{name}", status_code=204)
async def delete_queue(state: State, caller: Operator, name: str, force: bool = False) -> None:
    """With its resources. It takes `force` if any is unfinished or abandoned."""
    await queues.delete_queue(state.database, await open_queue(state.database, caller, name, "manage"), force=force)
