"""Publishes the results of a step that has a channel. Each batch's are a tree of their own."""

from pydantic_core import from_json

from ....schemas.errors import LeaseLostError
from ....schemas.values.encoding import encode, format_error
from ....schemas.values.masking import hide_secrets
from ....sdk.jobs.source import Source, Sources
from ....sdk.pipelines.definition import PipelineDefinition
from ....store.pipelines import pipeline_runs
from ....store.pipelines.task_outcomes import TaskOutcome
from ..publisher import KafkaPublisher
from .batch import Batch


async def publish(
    publisher: KafkaPublisher, pipeline: PipelineDefinition, batch: Batch, channel: str
) -> list[TaskOutcome]:
    """Returns the outcomes to save. Unless Kafka takes all the results, none of the tasks has succeeded."""
    claimed, ended = batch.claimed, list(batch.ended)
    if not any(each.status == "done" for each in ended):
        return ended
    keys = {task.number: task.key for task in claimed.tasks}
    try:
        root = await pipeline_runs.open_batch_tree(publisher.database, pipeline.name, claimed.pipeline, claimed.lease)
        sources = Sources(publisher, root)
        try:
            async with Source(sources, claimed.step.name, channel) as source:
                for each in ended:
                    if each.status == "done":
                        await source.publish(each.value, key=keys[each.number])
        finally:
            finished = {"type": "job.finished", "root": root, "status": "done", "sources": await sources.end()}
            await publisher.report(int(root, 16), finished)
    except LeaseLostError:
        return []
    except Exception as error:
        # Only a key's first task fails. The others wait behind it.
        firsts = {keys[each.number] or each.number: each for each in reversed(ended)}.values()
        return [
            _with(each, error=hide_secrets(format_error(error)))._replace(status="failed", value=None)
            if each.status == "done"
            else each
            for each in firsts
        ]
    return [_with(each, job_id=root) if each.status == "done" else each for each in ended]


def _with(ended: TaskOutcome, **detail: str) -> TaskOutcome:
    return ended._replace(detail=encode(from_json(ended.detail or b"{}") | detail))
