"""The client's calls for pipelines."""

from collections.abc import AsyncGenerator, Iterable
from typing import Any, Literal, Unpack
from uuid import uuid4

from ...schemas.errors import InvalidError
from ...schemas.jobs.operator_models import BulkResult
from ...schemas.paging import Page
from ...schemas.pipelines.models import (
    REGISTER_TASKS,
    BlockedKey,
    Pipeline,
    Registered,
    RunStarted,
    TaskDetail,
    TaskInfo,
)
from ...schemas.values.chunking import portions
from ...schemas.values.encoding import encode
from ...schemas.values.exact import encode_exactly
from ..options import PipelineChangeOptions, TaskActionOptions, TaskDict, TaskListOptions
from ..transport import Transport


class PipelineCalls(Transport):
    async def pipelines(self) -> list[Pipeline]:
        """Returns every pipeline that the caller can see."""
        return await self._all(Pipeline, "pipelines")

    async def pipeline(self, name: str) -> Pipeline:
        """Returns a pipeline's settings and its counts of tasks.

        Raises `PipelineNotFoundError` if there is no such pipeline.
        """
        return await self._ask(Pipeline, "GET", "pipelines", name)

    async def change_pipeline(self, name: str, **change: Unpack[PipelineChangeOptions]) -> Pipeline:
        """Overrides a pipeline's settings, or those of its steps.

        The overrides outlast a deployment, and None goes back to what the code says. Raises `PipelineNotFoundError` if
        there is no such pipeline.
        """
        return await self._ask(Pipeline, "PATCH", "pipelines", name, body=change)

    async def delete_pipeline(self, name: str) -> None:
        """Deletes a pipeline with its finished tasks.

        Raises `ConflictError` while it has unfinished tasks, and `PipelineNotFoundError` if there is no such pipeline.
        """
        await self._call("DELETE", "pipelines", name)

    async def register_task(
        self,
        pipeline: str,
        params: Any = None,
        *,
        key: str | int | None = None,
        id: str | int | None = None,
        replace_by_key: bool = False,
    ) -> str:
        """Adds one task to a pipeline, and returns its id.

        Tasks with the same `key` keep their order, and an `id` that is known adds nothing. `replace_by_key` first
        supersedes the key's tasks that are not running. Raises `PipelineNotFoundError` if there is no such pipeline.
        """
        task: TaskDict = {"id": id, "key": key, "params": params}
        return (await self.register_tasks(pipeline, [task], replace_by_key=replace_by_key)).ids[0]

    async def register_tasks(
        self, pipeline: str, tasks: Iterable[TaskDict | bytes], *, replace_by_key: bool = False, portion: int = 2000
    ) -> Registered:
        """Adds many tasks to a pipeline, `portion` of them in each request.

        A task that is given as bytes is sent as the JSON that it is. Each portion is added whole or not at all, so a
        failure may leave the earlier portions added. If the tasks have ids, the whole call can be made again. Raises
        `PipelineNotFoundError` if there is no such pipeline.
        """
        if not 1 <= portion <= REGISTER_TASKS:
            raise InvalidError(f"a portion must be from 1 to {REGISTER_TASKS:,} tasks")
        total = Registered(ids=[], added=0, duplicates=0, superseded=0)
        for encoded in portions((task if isinstance(task, bytes) else encode_exactly(task) for task in tasks), portion):
            body = b'{"tasks":[%b],"replace_by_key":%b,"continues":%b}' % (
                b",".join(encoded),
                encode(replace_by_key),
                encode(total.since),
            )
            reply = await self._ask(
                Registered, "POST", "pipelines", pipeline, "tasks", body=body, idempotency_key=uuid4().hex
            )
            total.ids += reply.ids
            total.added += reply.added
            total.duplicates += reply.duplicates
            total.superseded += reply.superseded
            total.since = reply.since
        return total

    def tasks(self, pipeline: str, **filters: Unpack[TaskListOptions]) -> AsyncGenerator[TaskInfo]:
        """Yields the tasks that match, the newest first.

        Raises `PipelineNotFoundError` if there is no such pipeline.
        """
        return self._each(TaskInfo, "pipelines", pipeline, "tasks", **filters)

    async def task(self, pipeline: str, task_id: str | int) -> TaskDetail:
        """Returns a task with its params and history. Raises `PipelineNotFoundError` or `TaskNotFoundError`."""
        return await self._ask(TaskDetail, "GET", "pipelines", pipeline, "task", query={"id": task_id})

    async def blocked_keys(self, pipeline: str) -> list[BlockedKey]:
        """Returns the keys whose tasks wait behind a failed one.

        Raises `PipelineNotFoundError` if there is no such pipeline.
        """
        return await self._all(BlockedKey, "pipelines", pipeline, "blocked")

    async def change_tasks(
        self,
        pipeline: str,
        action: Literal["retry", "skip", "delete"],
        *,
        idempotency_key: str | None = None,
        **request: Unpack[TaskActionOptions],
    ) -> BulkResult:
        """Retries, skips or deletes the tasks that `ids` or a `filter` selects.

        A retry may name the `step` to go on at. It is repeated only with an `idempotency_key`. Raises
        `PipelineNotFoundError` if there is no such pipeline.
        """
        body = {"action": action, **request}
        return await self._ask(
            BulkResult, "POST", "pipelines", pipeline, "tasks", "bulk", body=body, idempotency_key=idempotency_key
        )

    async def run_pipeline(self, name: str) -> str | None:
        """Makes a pipeline work until no task can go on, even if it is manual or disabled.

        Returns the id of the run's job, or None if a run is already in progress. Raises `PipelineNotFoundError` if
        there is no such pipeline.
        """
        return (await self._ask(RunStarted, "POST", "pipelines", name, "run", idempotency_key=uuid4().hex)).id

    async def run_pipelines(self) -> list[RunStarted]:
        """Runs every enabled pipeline that has waiting tasks, and returns the runs."""
        return (await self._ask(Page[RunStarted], "POST", "pipeline-runs", idempotency_key=uuid4().hex)).items
