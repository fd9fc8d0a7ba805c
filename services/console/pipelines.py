"""Pages for pipelines and their tasks."""

from typing import get_args

from fastapi import Request, Response

from ...schemas.limits import Label, Name
from ...schemas.paging import Paging
from ...schemas.pipelines.models import TaskQuery, TaskStatus
from ..api.permissions import Paged, Reader
from ..api.pipelines import pipeline_routes
from ..api.state import State
from .rendering import given, pages, render

router = pages()


@router.get("/pipelines")
async def pipeline_list(state: State, caller: Reader, request: Request, paging: Paged) -> Response:
    return render(request, "pipelines", page=await pipeline_routes.list_pipelines(state, caller, paging))


@router.get("/pipelines/{name}")
async def pipeline_page(state: State, caller: Reader, request: Request, name: Name) -> Response:
    pipeline = await pipeline_routes.read_pipeline(state, caller, name)
    blocked = Paging(limit=20, cursor=request.query_params.get("blocked"))
    query = {"limit": 25} | given(request, "blocked")
    return render(
        request,
        "pipeline",
        pipeline=pipeline,
        blocked=await pipeline_routes.list_blocked_keys(state, caller, name, blocked),
        page=await pipeline_routes.list_tasks(state, caller, name, TaskQuery.model_validate(query)),
        statuses=get_args(TaskStatus),
    )


@router.get("/pipelines/{name}/task")
async def task_page(state: State, caller: Reader, request: Request, name: Name, id: Label) -> Response:
    return render(request, "task", name=name, task=await pipeline_routes.read_task(state, caller, name, id))
