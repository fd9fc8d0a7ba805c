"""Routes for flows and receivers."""

from typing import Any, TypeVar

from fastapi import APIRouter

from ....schemas.access import Caller
from ....schemas.errors import ObservedError
from ....schemas.limits import Name
from ....schemas.paging import Page
from ....schemas.registry.models import Flow, FlowSpec, HttpTarget, Receiver, ReceiverChange, ReceiverSpec
from ....schemas.registry.rollouts import Activation
from ....schemas.values.encoding import to_time
from ....store.registry import flows, receivers
from ....streams.cluster import Cluster
from ...receivers import register_receiver
from ..bodies import JsonRoute
from ..jobs.causes import receivers_without_readers
from ..permissions import Operator, Paged, Reader
from ..state import State

router = APIRouter(route_class=JsonRoute, tags=["registry"])
Spec = TypeVar("Spec", bound=HttpTarget)


@router.get("/flows")
async def list_flows(state: State, caller: Reader, paging: Paged) -> Page[Flow]:
    known = [flow for flow in await flows.all_active(state.database) if caller.sees(flow.department)]
    return paging.by_name(known, lambda flow: flow.name)


@router.get("/flows/{name}")
async def read_flow(state: State, caller: Reader, name: Name) -> Flow:
    """Its active version."""
    return await flows.read(state.database, caller, name)


@router.put("/flows/{name}")
async def put_flow(state: State, caller: Operator, name: Name, spec: FlowSpec) -> Flow:
    """Makes this the active version. Jobs that exist keep theirs. Only an admin can change its department."""
    present = (await flows.active(state.database, [name])).get(name)
    return await flows.register(state.database, caller, name, _at_home(caller, spec, present))


@router.get("/flows/{name}/versions")
async def list_versions(state: State, caller: Reader, name: Name, paging: Paged) -> Page[Flow]:
    later = [flow for flow in await flows.all_versions(state.database, caller, name) if flow.version > paging.number(0)]
    return paging.page(later, lambda flow: flow.version)


@router.post("/flows/{name}/activate")
async def activate_version(state: State, caller: Operator, name: Name, wanted: Activation) -> Flow:
    return await flows.activate(state.database, caller, name, wanted.version, wanted.reason)


@router.delete("/flows/{name}", status_code=204)
async def remove_flow(state: State, caller: Operator, name: Name) -> None:
    await flows.remove(state.database, caller, name)


@router.get("/receivers")
async def list_receivers(state: State, caller: Reader, paging: Paged) -> Page[Receiver]:
    known = [each for each in await receivers.current(state.database) if caller.sees(each.spec.department)]
    idle = await receivers_without_readers(state, known)
    described = [_describe(state.platform.cluster, each, idle.get(each.name)) for each in known]
    return paging.by_name(described, lambda each: each.name)


@router.get("/receivers/{name}")
async def read_receiver(state: State, caller: Reader, name: Name) -> Receiver:
    known = await receivers.read(state.database, caller, name)
    return _describe(state.platform.cluster, known, (await receivers_without_readers(state, [known])).get(name))


@router.put("/receivers/{name}")
async def put_receiver(state: State, caller: Operator, name: Name, spec: ReceiverSpec) -> Receiver:
    """Registers a receiver. Its group starts at the channel's end, and every later tree waits for it."""
    present = await receivers.find(state.database, name)
    known = await register_receiver(state.platform, caller, name, _at_home(caller, spec, present and present.spec))
    return _describe(state.platform.cluster, known)


@router.patch("/receivers/{name}")
async def change_receiver(state: State, caller: Operator, name: Name, wanted: ReceiverChange) -> Receiver:
    """Pauses or limits a receiver that the platform runs. An outside consumer must look for itself."""
    if (await receivers.read(state.database, caller, name)).spec.group and (wanted.paused or wanted.rate_limit):
        raise ObservedError(f"receiver {name!r} is somebody else's consumer group: pause or limit it where it runs")
    return _describe(state.platform.cluster, await receivers.change(state.database, caller, name, wanted))


@router.delete("/receivers/{name}", status_code=204)
async def retire_receiver(state: State, caller: Operator, name: Name) -> None:
    """Whatever waits for the receiver ends as `aborted`."""
    await receivers.retire(state.database, caller, name)


def _at_home(caller: Caller, spec: Spec, present: HttpTarget | None) -> Spec:
    """Without a department it stays where it is or, if it is new, goes to the caller's first."""
    if "department" not in spec.model_fields_set:
        spec.department = present.department if present else caller.departments[0]
    return spec


def _describe(cluster: Cluster, known: receivers.Registration, cause: str | None = None) -> Receiver:
    fields: dict[str, Any] = dict(known.spec) | {"group": known.spec.group or cluster.group(known.name)}
    return Receiver(
        name=known.name,
        observed=known.spec.group is not None,
        topics=list(cluster.starts(known)),
        registered_at=to_time(known.registered),
        paused=known.paused,
        breaker=known.breaker,
        cause=cause,
        **fields,
    )
