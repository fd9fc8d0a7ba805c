"""A pipeline's tasks while its workers disagree about its steps."""

import pytest
from support.rollouts import LEASE, Fleet

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.errors import ConflictError
from anabranch.schemas.pipelines.models import PipelineSpec
from anabranch.schemas.registry.rollouts import Activation
from anabranch.store.pipelines import batch_leases, pipelines, task_reads, task_registration
from anabranch.store.pipelines.batch_leases import Load
from anabranch.store.pipelines.task_outcomes import BatchProgress, TaskOutcome
from anabranch.store.registry import rollouts
from anabranch.store.registry.versions import activate, lock


def steps(*names):
    return PipelineSpec(steps=[{"name": name} for name in names])


class Pipeline(Fleet):
    async def add(self, *ids, key="key"):
        given = [task_registration.NewTask(each, key, b"1") for each in ids]
        await task_registration.register(self.database, PLATFORM, "work", given, replace=False, since=None, key=None)

    async def task(self, task_id="t"):
        return await task_reads.read_task(self.database, await pipelines.find(self.database, PLATFORM, "work"), task_id)

    async def work(self, spec, only=None):
        """A worker with those steps does all that it can. Returns the steps that ran."""
        ran, reports = [], []
        loads = {name: Load(after=after) for name, after in pipelines.previous_steps(spec.ranks).items()}
        loads = {name: load for name, load in loads.items() if only in (None, name)}
        while True:
            exchanged = await batch_leases.save_and_claim(self.database, "work", "worker", reports, loads, LEASE)
            if not exchanged.granted:
                return ran
            ran += [step.name for _, step, _ in exchanged.granted]
            reports = [
                BatchProgress(exchanged.pipeline, lease, step.name, [done(task) for task in tasks], True, None)
                for lease, step, tasks in exchanged.granted
            ]


def done(task):
    return TaskOutcome(task[0], 1, "done", 0, b"1", None)


@pytest.fixture
async def pipeline(database):
    pipeline = Pipeline(database)
    await pipeline.tick()
    return pipeline


@pytest.mark.parametrize(
    "new",
    [steps("read", "to_cents", "pay"), steps("load", "pay"), steps("pay")],
    ids=["added", "renamed", "removed"],
)
async def test_an_old_worker_gets_no_input_from_a_step_that_it_does_not_expect(pipeline, new):
    old = steps("read", "pay")
    await pipeline.start("old", old)
    await pipeline.start("new", new)
    await pipeline.add("t")
    for name in list(new.ranks)[:-1]:
        assert await pipeline.work(new, only=name) == [name]
    assert await pipeline.work(old) == []
    assert await batch_leases.seconds_until_work(pipeline.database, "work", pipelines.previous_steps(old.ranks)) is None

    del pipeline.live["new"]
    await pipeline.wait(40)
    assert (await pipeline.task()).error.startswith("it waits for a worker that has the step 'pay' ")
    assert await batch_leases.seconds_until_work(pipeline.database, "work", pipelines.previous_steps(new.ranks)) == 0
    assert await pipeline.work(new) == ["pay"]


async def fall_back(pipeline, old, new):
    await pipeline.start("old", old)
    await pipeline.start("new", new)
    del pipeline.live["new"]
    await pipeline.wait(320)


async def confirm(pipeline):
    await rollouts.activate_pipeline(pipeline.database, PLATFORM, "work", Activation(version=1, hold=False))


async def test_tasks_are_done_once_their_last_steps_are_dropped(pipeline):
    old = steps("pay")
    await fall_back(pipeline, old, steps("pay", "notify", "archive"))
    await pipeline.add("t", "behind")
    await pipeline.add("keyless", key=None)
    await pipeline.work(old)
    assert (await pipeline.task()).status == "waiting"
    await confirm(pipeline)
    await confirm(pipeline)
    await pipeline.add("later")
    assert await pipeline.work(old) == ["pay"]
    described = await pipelines.read(pipeline.database, PLATFORM, "work")
    assert ({status: n for status, n in described.counts.items() if n}, described.missing_steps) == ({"done": 4}, [])
    last = (await pipeline.task()).history[-1]
    assert (last.event, last.step, last.by) == ("step dropped", "pay", PLATFORM.name)


@pytest.mark.parametrize(("versions", "ran"), [("acb abc axbc", "cb"), ("az a ax", "z"), ("za a ax", "")])
async def test_a_task_at_a_dropped_step_goes_on_in_the_order_of_the_confirmed_version(pipeline, versions, ran):
    first, *later = (steps(*each) for each in versions.split())
    for spec in first, *later:
        await pipelines.declare(pipeline.database, "work", spec)
    await pipeline.add("t")
    await pipeline.work(later[-1], only="a")
    async with pipeline.database.transaction() as connection:
        known = await lock(connection, "pipeline", "work")
        await activate(connection, known, PLATFORM, 2, "fallback", pipelines.install)
    await confirm(pipeline)
    assert (await pipeline.work(first), (await pipeline.task()).status) == (list(ran), "done")


async def test_confirming_moves_a_task_whose_key_has_another_running(pipeline):
    old = steps("check", "pay")
    await fall_back(pipeline, old, steps("check", "fraud_check", "pay"))
    await pipeline.add("t")
    await pipeline.work(old)
    await pipeline.add("behind")
    exchanged = await batch_leases.save_and_claim(pipeline.database, "work", "worker", [], {"check": Load()}, LEASE)
    [(lease, _, [task])] = exchanged.granted
    await confirm(pipeline)
    assert (await pipeline.task()).step == "pay"
    report = BatchProgress(exchanged.pipeline, lease, "check", [done(task)], True, "pay")
    await batch_leases.save_and_claim(pipeline.database, "work", "worker", [report], {}, LEASE)
    assert await pipeline.work(old) == ["pay", "pay"]
    assert (await pipeline.task()).history[-1].at < (await pipeline.task("behind")).history[-1].at


async def test_a_deleted_pipelines_name_goes_to_no_other_department_while_its_workers_run(pipeline):
    theirs = steps("pay").model_copy(update={"department": "sales"})
    await pipeline.start("ours", steps("pay"))
    await pipelines.delete(pipeline.database, PLATFORM, "work")
    with pytest.raises(ConflictError, match="workers of the department 'default' still run it"):
        await pipeline.start("theirs", theirs)
    del pipeline.live["ours"]
    await pipeline.wait(40)
    await pipeline.start("theirs", theirs)
    assert await pipeline.active("pipeline") == 2
