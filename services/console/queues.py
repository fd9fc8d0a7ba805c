"""Pages for resource queues."""

from typing import get_args

from fastapi import Request, Response

from ...schemas.limits import Name
from ...schemas.queue_requests import ResourceQuery
from ...schemas.queues import ResourceStatus
from ...store import resources
from ...store.resource_leases import open_queue
from ..api import queues, sharing
from ..api.callers import Paged, Reader
from ..api.state import State
from .rendering import given, pages, render

router = pages()


@router.get("/queues")
async def queue_list(state: State, caller: Reader, request: Request, paging: Paged) -> Response:
    page = await queues.list_queues(state, caller, paging)
    states = [await queues.read_queue(state, caller, queue.name) for queue in page.items]
    return render(request, "queues", page=page, queues=states)


@router.get("/queues/{name}")
async def queue_page(state: State, caller: Reader, request: Request, name: Name, tag: str = "") -> Response:
    query = ResourceQuery.model_validate({"limit": 50} | given(request, "tag") | ({"tags": [tag]} if tag else {}))
    queue = await open_queue(state.database, caller, name)
    return render(
        request,
        "queue",
        queue=await queues.read_queue(state, caller, name),
        page=await resources.page(state.database, queue, query),
        collaborators=await sharing.collaborators_of(state, caller, "queue", name),
        statuses=get_args(ResourceStatus),
    )
