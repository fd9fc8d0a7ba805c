"""Pages that follow the data: a record's trail, the map, and rejected records."""

from fastapi import Request, Response

from ...schemas.jobs.trail import Trail, TrailQuery
from ...schemas.limits import Name
from ...schemas.paging import Paging
from ...store.kafka import replayed_records
from ...store.monitoring import flow_map, throughput
from ..api.access.access_routes import Number
from ..api.jobs import operator_routes, trail_routes
from ..api.permissions import Admin, Reader
from ..api.registry import channel_routes, registry_routes
from ..api.state import State
from .forms import as_editable
from .lists import as_page, whole
from .rendering import given, pages, render

router = pages()


@router.get("/records")
async def trail(
    state: State, caller: Reader, request: Request, key: str = "", channel: Name | None = None, history: bool = False
) -> Response:
    channels = sorted({each.channel for each in await whole(registry_routes.list_receivers, state, caller)})
    trails: dict[str, Trail] = {}
    for name in ([channel] if channel else channels) if key else ():
        found = await trail_routes.read_trail(state, caller, TrailQuery(channel=name, key=key, history=history))
        trails |= {name: found} if found.items or found.unread else {}
    page = as_page([item for each in trails.values() for item in each.items])
    return render(request, "records", channels=channels, trails=trails, page=page)


@router.get("/map")
async def data_map(state: State, caller: Reader, request: Request) -> Response:
    receivers = await whole(registry_routes.list_receivers, state, caller)
    own = {each.name: each.topic for each in await whole(channel_routes.list_channels, state, caller)}
    publishers = await flow_map.publishers(state.database, caller)
    failures = await flow_map.failures(state.database, caller)
    return render(
        request,
        "map",
        channels=sorted({*own, *publishers, *(each.channel for each in receivers)}),
        receivers=receivers,
        topics=own,
        publishers=publishers,
        failures=failures,
        capped=sum(failures.values()) >= flow_map.FAILURES_COUNTED,
        backlogs=await throughput.backlogs(state.database),
        rates=await throughput.rates(state.database),
    )


@router.get("/rejected")
async def rejected(state: State, caller: Admin, request: Request) -> Response:
    page = await operator_routes.list_rejected(state, caller, Paging.model_validate(given(request, "replayed")))
    earlier = Paging(limit=20, cursor=request.query_params.get("replayed"))
    replayed = await replayed_records.before(state.database, earlier.number(2**63 - 1), earlier.limit + 1)
    return render(request, "rejected", page=page, replayed=earlier.page(replayed, lambda each: each.id))


@router.get("/rejected/{id}")
async def rejected_record(state: State, caller: Admin, request: Request, id: Number) -> Response:
    content = await replayed_records.original(state.database, id)
    listed = await operator_routes.list_rejected(state, caller, Paging(limit=1, cursor=str(min(id + 1, 2**63 - 1))))
    return render(
        request,
        "rejected_record",
        id=id,
        content=content,
        record=next((each for each in listed.items if each.id == str(id)), None),
        editable=as_editable(content.value or b""),
        mending=await replayed_records.mending_of(state.database, id),
    )
