"""Pages for receivers, channels, robots and flows."""

from typing import get_args

from fastapi import Request, Response

from ...schemas.jobs.models import JobFilter
from ...schemas.jobs.state import FlowState
from ...schemas.limits import Name
from ...schemas.registry.models import Format
from ...schemas.registry.rollouts import Versioned
from ...store.monitoring import throughput
from ...store.registry import rollouts
from ..api.conditions import READS, etag
from ..api.jobs import job_routes
from ..api.permissions import Paged, Reader
from ..api.registry import channel_routes, registry_routes, robot_routes, state_routes
from ..api.state import State
from .lists import as_page, departments, whole
from .rendering import pages, render

router = pages()


@router.get("/receivers")
async def receivers(state: State, caller: Reader, request: Request, paging: Paged) -> Response:
    page = await registry_routes.list_receivers(state, caller, paging)
    backlogs, rates = await throughput.backlogs(state.database), await throughput.rates(state.database)
    return render(
        request,
        "receivers",
        page=page,
        backlogs=backlogs,
        rates=rates,
        channels=[each.name for each in await whole(channel_routes.list_channels, state, caller)],
        departments=await departments(state, caller),
    )


@router.get("/channels")
async def channel_list(state: State, caller: Reader, request: Request, paging: Paged) -> Response:
    page = await channel_routes.list_channels(state, caller, paging)
    return render(
        request, "channels", page=page, formats=get_args(Format), departments=await departments(state, caller)
    )


@router.get("/robots")
async def robot_list(state: State, caller: Reader, request: Request) -> Response:
    known = await whole(robot_routes.list_robots, state, caller)
    groups = sorted({group for robot in known for group in robot.groups})
    members = {group: [robot for robot in known if group in robot.groups] for group in groups}
    return render(request, "robots", page=as_page(known), groups=members)


@router.get("/flows")
async def flows(state: State, caller: Reader, request: Request, paging: Paged) -> Response:
    page = await registry_routes.list_flows(state, caller, paging)
    return render(request, "flows", page=page, departments=await departments(state, caller))


@router.get("/flows/{name}")
async def flow(state: State, caller: Reader, request: Request, name: Name, paging: Paged) -> Response:
    versions = await whole(registry_routes.list_versions, state, caller, name)
    in_use = any(each.active for each in versions)
    rollout = await rollouts.read(state.database, caller, "flow", name) if in_use else None
    states = await state_routes.list_states(state, caller, name, paging) if in_use else as_page(list[FlowState]())
    return render(
        request,
        "flow",
        name=name,
        versions=versions,
        rollout=rollout,
        states=states,
        waiting=await job_routes.count_jobs(state, caller, JobFilter(kind="main", flow=name, status="new")),
        departments=await departments(state, caller),
    )


@router.get("/versions/{kind}/{name}")
async def versions(state: State, caller: Reader, request: Request, kind: Versioned, name: Name) -> Response:
    seen = await READS[f"/{kind}s/{{name}}"](state, caller, name)  # First, so that it is no newer than the page.
    return render(
        request,
        "versions",
        version=etag(f"{kind}s", seen),
        rollout=await rollouts.read(state.database, caller, kind, name),
        departments=await departments(state, caller),
    )
