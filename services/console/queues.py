"""Pages for resource queues."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, get_args

from fastapi import Query, Request, Response, UploadFile

from ...schemas.access import Caller
from ...schemas.errors import ForbiddenError
from ...schemas.limits import Name
from ...schemas.queues.models import ResourceStatus
from ...schemas.queues.requests import ImportRequest, ResourceFilter, ResourceQuery
from ...store.queues import bulk_edits, queues, resource_history, resources
from ...store.queues.resource_leases import open_queue
from ..api.access import sharing_routes
from ..api.permissions import Paged, Reader
from ..api.queues import import_routes, queue_routes
from ..api.state import ApiState, State
from .export import members
from .forms import value_fields
from .lists import departments
from .rendering import given, pages, render

router = pages()

_VALUE_COLUMNS = 6


@router.get("/queues")
async def queue_list(state: State, caller: Reader, request: Request, paging: Paged) -> Response:
    page = await queue_routes.list_queues(state, caller, paging)
    page.items = [await queue_routes.read_queue(state, caller, queue.name) for queue in page.items]
    return render(request, "queues", page=page, departments=await departments(state, caller))


@router.get("/queues/{name}")
async def queue_page(
    state: State, caller: Reader, request: Request, name: Name, tag: str = "", all: bool = False
) -> Response:
    tags = {"tags": [tag]} if tag else {}
    query = ResourceQuery.model_validate({"limit": 50} | given(request, "tag", "all") | tags)
    query.check()
    queue = await open_queue(state.database, caller, name)
    page = await resources.page(state.database, queue, query)
    values = [members(each.value) for each in page.items]
    return render(
        request,
        "queue",
        queue=await queue_routes.read_queue(state, caller, name),
        page=page,
        values=values,
        columns=_columns(values),
        fields=value_fields(page.items[-1].value) if page.items else None,
        wanted=query.model_dump(mode="json", exclude={"limit", "cursor"}, exclude_none=True),
        matching=await bulk_edits.count(state.database, queue, query) if all else None,
        abandoned=await bulk_edits.count(state.database, queue, ResourceFilter(abandoned=True)),
        collaborators=await sharing_routes.collaborators_of(state, caller, "queue", name),
        statuses=get_args(ResourceStatus),
        departments=await departments(state, caller),
        manages=await _manages(state, caller, name),
    )


@router.get("/queues/{name}/resources/{id}")
async def resource_page(state: State, caller: Reader, request: Request, name: Name, id: str) -> Response:
    queue = await open_queue(state.database, caller, name)
    resource = await resources.get(state.database, queue, id)
    return render(
        request,
        "resource",
        name=name,
        resource=resource,
        fields=value_fields(resource.value),
        history=await resource_history.history(state.database, queue, id),
        manages=await _manages(state, caller, name),
    )


@router.post("/queues/{name}/preview")
async def preview_file(
    state: State,
    caller: Reader,
    request: Request,
    name: Name,
    file: UploadFile,
    options: Annotated[ImportRequest, Query()],
) -> Response:
    options.dry_run = True
    found = await import_routes.import_resources(state, caller, None, name, file, options)
    values = [members(each["value"]) for each in found.sample]
    columns = list(dict.fromkeys(name for each in values for name in each or ()))
    return render(request, "queue_preview", found=found, values=values, columns=columns, reference=options.reference)


def _columns(values: Iterable[dict[str, Any] | None]) -> list[str]:
    """The members that most of the values have."""
    counts = Counter(name for each in values for name in each or ())
    return [name for name, _ in counts.most_common(_VALUE_COLUMNS)]


async def _manages(state: ApiState, caller: Caller, name: str) -> bool:
    try:
        await queues.find_queue(state.database, caller, name, "manage")
    except ForbiddenError:
        return False
    return True
