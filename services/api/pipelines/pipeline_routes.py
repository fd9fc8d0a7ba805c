"""Routes for pipelines and their tasks."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ....schemas.jobs.operator_models import BulkResult
from ....schemas.limits import Label, Name
from ....schemas.paging import Page
from ....schemas.pipelines.models import (
    BlockedKey,
    Pipeline,
    PipelineChange,
    Registered,
    RunStarted,
    TaskAction,
    TaskDetail,
    TaskInfo,
    TaskQuery,
    TaskRegistration,
    check_params_size,
)
from ....store.idempotency import once, once_outside
from ....store.pipelines import pipeline_runs, pipelines, task_actions, task_reads, task_registration
from ..bodies import JsonRoute, verbatim
from ..permissions import Once, Operator, Paged, Reader, Starter
from ..state import State

router = APIRouter(route_class=JsonRoute, tags=["pipelines"])


@router.post("/pipelines/{name}/tasks", response_model=Registered)
async def register_tasks(
    state: State, caller: Starter, key: Once, request: Request, name: Name, registration: TaskRegistration
) -> Response:
    """All or none."""
    tasks = [
        task_registration.NewTask(
            None if task.id is None else str(task.id),
            None if task.key is None else str(task.key),
            check_params_size("a task's `params`", bytes(raw.params)),
        )
        for task, raw in zip(registration.tasks, verbatim(request).tasks, strict=True)
    ]
    reply = await task_registration.register(
        state.database, caller, name, tasks, replace=registration.replace_by_key, since=registration.continues, key=key
    )
    return Response(reply, media_type="application/json")


@router.get("/pipelines")
async def list_pipelines(state: State, caller: Reader, paging: Paged) -> Page[Pipeline]:
    return paging.by_name(await pipelines.all_pipelines(state.database, caller), lambda each: each.name)


@router.get("/pipelines/{name}")
async def read_pipeline(state: State, caller: Reader, name: Name) -> Pipeline:
    return await pipelines.read(state.database, caller, name)


@router.patch("/pipelines/{name}")
async def change_pipeline(state: State, caller: Operator, name: Name, change: PipelineChange) -> Pipeline:
    return await pipelines.change(state.database, caller, name, change)


@router.delete("/pipelines/{name}", status_code=204)
async def delete_pipeline(state: State, caller: Operator, name: Name) -> None:
    """With its finished tasks. Refused while it has others."""
    await pipelines.delete(state.database, caller, name)


@router.get("/pipelines/{name}/tasks")
async def list_tasks(state: State, caller: Reader, name: Name, query: Annotated[TaskQuery, Query()]) -> Page[TaskInfo]:
    """The newest first."""
    return await task_reads.list_tasks(state.database, await pipelines.find(state.database, caller, name), query)


@router.get("/pipelines/{name}/task")
async def read_task(state: State, caller: Reader, name: Name, id: Label) -> TaskDetail:
    """An id may hold any character, so it is a parameter and not part of the path."""
    return await task_reads.read_task(state.database, await pipelines.find(state.database, caller, name), id)


@router.get("/pipelines/{name}/blocked")
async def list_blocked_keys(state: State, caller: Reader, name: Name, paging: Paged) -> Page[BlockedKey]:
    return await task_reads.blocked_keys(state.database, await pipelines.find(state.database, caller, name), paging)


@router.post("/pipelines/{name}/tasks/bulk")
async def change_tasks(state: State, caller: Operator, key: Once, name: Name, request: TaskAction) -> BulkResult:
    reply = await once_outside(state.database, key, lambda: task_actions.act(state.database, caller, name, request))
    return BulkResult.model_validate_json(reply)


@router.post("/pipelines/{name}/run")
async def run_pipeline(state: State, caller: Operator, key: Once, name: Name) -> RunStarted:
    """Even if it is disabled or manual, it works until no task can go on."""

    async def start() -> bytes:
        job = await pipeline_runs.start(connection, caller, name)
        return RunStarted(pipeline=name, id=job and job.id).model_dump_json().encode()

    async with state.database.transaction() as connection:
        return RunStarted.model_validate_json(await once(connection, key, start))


@router.post("/pipeline-runs")
async def run_pipelines(state: State, caller: Operator, key: Once) -> Page[RunStarted]:
    """Runs every enabled pipeline that has waiting tasks."""
    known = await pipelines.all_pipelines(state.database, caller)

    async def start() -> bytes:
        names = sorted(each.name for each in known if each.enabled and each.counts["waiting"])
        jobs = {name: await pipeline_runs.start(connection, caller, name) for name in names}
        runs = [RunStarted(pipeline=name, id=job and job.id) for name, job in jobs.items()]
        return Page(items=runs, next=None).model_dump_json().encode()

    async with state.database.transaction() as connection:
        return Page[RunStarted].model_validate_json(await once(connection, key, start))
