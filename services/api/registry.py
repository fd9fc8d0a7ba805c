"""Routes for flows and receivers."""

from fastapi import APIRouter

from ...schemas.flows import Flow, Receiver, ReceiverSpec
from ...schemas.limits import Name
from ...schemas.paging import Page
from ...schemas.values import to_time
from ...store import flows, receivers
from ...streams.cluster import Cluster
from .state import State

router = APIRouter(tags=["registry"])


@router.get("/flows")
async def list_flows(state: State) -> Page[Flow]:
    return Page(items=await flows.all_active(state.database), next=None)


@router.get("/receivers")
async def list_receivers(state: State) -> Page[Receiver]:
    known = await receivers.current(state.database)
    return Page(items=[_describe(state.platform.cluster, each) for each in known], next=None)


@router.put("/receivers/{name}")
async def put_receiver(state: State, name: Name, spec: ReceiverSpec) -> Receiver:
    """Registers a receiver. Its group starts at the channel's end, and every later tree waits for it."""
    return _describe(state.platform.cluster, await state.platform.register_receiver(name, spec))


@router.delete("/receivers/{name}", status_code=204)
async def retire_receiver(state: State, name: Name) -> None:
    """Whatever waits for the receiver ends as `aborted`."""
    await receivers.retire(state.database, name)


def _describe(cluster: Cluster, known: receivers.Registration) -> Receiver:
    return Receiver(
        name=known.name,
        group=cluster.group(known.name),
        topics=[cluster.retry(known.name), cluster.data(known.channel)],
        registered_at=to_time(known.registered),
        **dict(known.spec),
    )
