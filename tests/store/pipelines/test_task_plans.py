"""Work on a key must cost by its own tasks, whatever the statistics say."""

import pytest

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.pipelines.models import PipelineSpec, StepSpec
from anabranch.store.database import connect
from anabranch.store.pipelines import batch_leases, pipelines
from anabranch.store.pipelines.batch_leases import Load
from anabranch.store.pipelines.task_outcomes import BatchProgress, TaskOutcome
from anabranch.store.pipelines.task_registration import NewTask, register

TASKS = 1000


async def rows_read(database):
    await database.fetch("select pg_stat_force_next_flush()")
    return await database.fetchval(
        "select seq_tup_read + idx_tup_fetch from pg_stat_user_tables where relname = 'tasks'"
    )


async def run_tasks(database, name):
    tasks, reports = [NewTask(None, str(n % 50), b"1") for n in range(TASKS)], []
    await register(database, PLATFORM, name, tasks, replace=False, since=None, key=None)
    while (exchanged := await batch_leases.save_and_claim(database, name, "w", reports, {"a": Load()}, 60)).granted:
        reports = []
        for lease, _, claimed in exchanged.granted:
            ended = [TaskOutcome(task["number"], 1, "done", 0, b"1", None) for task in claimed]
            reports.append(BatchProgress(exchanged.pipeline, lease, "a", ended, True, None))


@pytest.mark.parametrize("then", ["known", "new"])
async def test_tasks_that_come_after_an_idle_table_was_analysed_read_only_their_own_keys(database, then):
    async with connect(database.url, 1) as one:
        await one.fetch("alter table anabranch.tasks set (autovacuum_enabled = off)")
        for name in "known", "new":
            await pipelines.declare(one, name, PipelineSpec(steps=[StepSpec(name="a")]))
        await run_tasks(one, "known")
        await one.fetch("vacuum analyze anabranch.tasks")
        before = await rows_read(one)
        await run_tasks(one, then)
        assert await one.fetchval("select count(*) from anabranch.tasks where status = 'done'") == 2 * TASKS
        assert await rows_read(one) - before < 10 * TASKS
