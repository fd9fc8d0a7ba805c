"""Claims and ends a pipeline's batches by hand, with no worker process and no broker."""

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.pipelines.models import PipelineSpec, StepSpec
from anabranch.store.pipelines import batch_leases, pipelines, task_registration
from anabranch.store.pipelines.batch_leases import Load
from anabranch.store.pipelines.task_outcomes import BatchProgress, TaskOutcome
from support.step_publisher import LEASE


class Bench:
    def __init__(self, database):
        self.database, self.running = database, {}

    async def declare(self, steps, **options):
        spec = PipelineSpec(steps=[StepSpec(name=step, **{"backoff": 0} | options) for step in steps])
        await pipelines.declare(self.database, "p", spec)

    async def register(self, *ids, replace=False, key="key"):
        tasks = [task_registration.NewTask(each, key, b"1") for each in ids]
        await task_registration.register(self.database, PLATFORM, "p", tasks, replace=replace, since=None, key=None)

    async def claim(self, steps="abcd"):
        """Returns what it was given, each as the task's id and the step."""
        exchanged = await batch_leases.save_and_claim(self.database, "p", "w", [], dict.fromkeys(steps, Load()), LEASE)
        batches = await batch_leases.read_batches(self.database, exchanged)
        self.running |= {batch.tasks[0].id: batch for batch in batches}
        return sorted(f"{task.id}{batch.step.name}" for batch in batches for task in batch.tasks)

    async def end(self, first, status="done", following=None):
        """Ends the batch that begins with that task."""
        batch, value = self.running.pop(first), b"1" if status == "done" else None
        detail = None if value else b'{"error": "it failed"}'
        ended = [TaskOutcome(task.number, task.errors + 1, status, 0, value, detail) for task in batch.tasks]
        report = BatchProgress(batch.pipeline, batch.lease, batch.step.name, ended, True, following)
        await batch_leases.save_and_claim(self.database, "p", "w", [report], {}, LEASE)

    async def bring(self, task, steps):
        """Registers a task, and takes it through those steps."""
        await self.register(task)
        for step in steps:
            assert await self.claim(step) == [f"{task}{step}"]
            await self.end(task)

    async def drain(self):
        """Returns what was claimed in each round."""
        rounds = []
        while claimed := await self.claim():
            rounds.append(" ".join(claimed))
            for first in list(self.running):
                await self.end(first)
        return rounds
