"""Routes for flows' states."""

from fastapi import APIRouter

from ....schemas.errors import InvalidError
from ....schemas.jobs.state import ConcurrencyKey, FlowState, StateChange
from ....schemas.limits import Name
from ....schemas.paging import Page
from ....store.registry import flows
from ....store.runs import states
from ..bodies import ExactRoute
from ..permissions import Operator, Paged, Reader
from ..state import State

router = APIRouter(route_class=ExactRoute, tags=["registry"])


@router.get("/flows/{name}/states")
async def list_states(state: State, caller: Reader, name: Name, paging: Paged) -> Page[FlowState]:
    """The state of each key that has one."""
    await flows.read(state.database, caller, name)
    return paging.page(await states.list_states(state.database, name, paging), lambda each: f":{each.key}")


@router.get("/flows/{name}/state")
async def read_state(state: State, caller: Reader, name: Name, key: ConcurrencyKey = "") -> FlowState:
    """What the flow's next job with this key will find in `job.state`."""
    await flows.read(state.database, caller, name)
    return await states.read(state.database, name, key)


@router.put("/flows/{name}/state")
async def put_state(state: State, caller: Operator, name: Name, change: StateChange) -> FlowState:
    """Replaces the state. Jobs that have read the earlier one no longer save theirs."""
    flow = await flows.read(state.database, caller, name)
    if flow.concurrency_key and change.key is None:
        raise InvalidError(f"flow {name!r} has a state for each {flow.concurrency_key!r}: give the `key`")
    if change.key and not flow.concurrency_key:
        raise InvalidError(f"flow {name!r} has no `concurrency_key`, so its state takes no `key`")
    return await states.put(state.database, name, change, caller.name)
