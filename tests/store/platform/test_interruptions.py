"""Migrations, sessions, workers and rollups that are interrupted or come twice."""

import asyncio

import pytest
from support.system import move_clock, until

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.errors import UnreachableError
from anabranch.schemas.kafka.records import Content
from anabranch.schemas.pipelines.models import PipelineSpec, StepSpec
from anabranch.store import migrate
from anabranch.store.database import connect
from anabranch.store.jobs import apply_events
from anabranch.store.pipelines import batch_leases, pipelines, task_registration
from anabranch.store.pipelines.batch_leases import Load
from anabranch.store.pipelines.poison_tasks import FATAL_DEATHS
from anabranch.store.pipelines.task_outcomes import BatchProgress, TaskOutcome


async def test_a_migration_waits_for_writers_and_old_connections_go_on(database, monkeypatch, tmp_path):
    (tmp_path / "9999_next.sql").write_text(
        "alter table anabranch.sources add x text; alter table anabranch.main_jobs add x text"
    )
    monkeypatch.setattr(migrate, "files", lambda _: tmp_path)
    waiting = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    async with database.transaction() as connection:
        await connection.fetch("select * from anabranch.main_jobs for update")
        migrating = asyncio.create_task(migrate.migrate(database))
        await until(lambda: database.fetchval(waiting))
        # It holds no table yet, so this writer cannot be made to wait for it.
        await connection.execute("lock table anabranch.sources in row exclusive mode nowait")
    assert await migrating == ["9999_next.sql"]

    async with database.connection() as connection:
        await connection.fetch("select * from anabranch.leases")
        await connection.execute("alter table anabranch.leases add x text")
    with pytest.raises(UnreachableError):
        async with database.connection() as connection, connection.transaction():
            await connection.fetch("select * from anabranch.leases")
    assert await database.fetch("select * from anabranch.leases") == []


async def test_a_database_that_takes_no_connections_is_an_outage(postgres):
    async with connect(await postgres.create_database(name="closed")) as database:
        await postgres.execute("alter database closed allow_connections false")
        with pytest.raises(UnreachableError, match="not currently accepting connections"):
            await database.now()


async def test_a_session_that_ends_in_mid_transaction_is_an_outage_and_no_internal_error(database):
    with pytest.raises(UnreachableError):
        async with database.transaction() as connection:
            ended = asyncio.Event()
            connection.add_termination_listener(lambda _: ended.set())
            await database.fetch("select pg_terminate_backend($1)", connection.get_server_pid())
            await ended.wait()


async def test_a_task_that_kills_its_worker_fails_alone(database):
    await pipelines.declare(database, "p", PipelineSpec(steps=[StepSpec(name="s", threads=2, batch_size=4)]))
    tasks = [task_registration.NewTask(str(number), None, b"null") for number in range(12)]
    await task_registration.register(database, PLATFORM, "p", tasks, replace=False, since=None, key=None)
    deaths, reports = 0, []
    while batches := await batch_leases.read_batches(
        database, await batch_leases.save_and_claim(database, "p", "w", reports, {"s": Load()}, 30)
    ):
        if any(task.id == "5" for batch in batches for task in batch.tasks):
            deaths, reports = deaths + 1, []
            assert deaths <= FATAL_DEATHS
            await move_clock(database, 100 * deaths)
            await batch_leases.reclaim_and_admit(database, 30)
        else:
            endings = [
                [TaskOutcome(task.number, 1, "done", 0, b"null", None) for task in each.tasks] for each in batches
            ]
            reports = [
                BatchProgress(each.pipeline, each.lease, "s", ended, True, None)
                for each, ended in zip(batches, endings, strict=True)
            ]
    statuses = dict(map(tuple, await database.fetch("select id, status from anabranch.tasks")))
    assert statuses == {task.id: "done" for task in tasks} | {"5": "error"}


async def test_outcomes_that_are_sent_twice_count_once_and_those_of_a_lost_lease_not_at_all(database):
    await pipelines.declare(database, "p", PipelineSpec(steps=[StepSpec(name="s", threads=2)]))
    await task_registration.register(
        database,
        PLATFORM,
        "p",
        [task_registration.NewTask(name, None, b"1") for name in "ab"],
        replace=False,
        since=None,
        key=None,
    )
    batches = await batch_leases.read_batches(
        database, await batch_leases.save_and_claim(database, "p", "w", [], {"s": Load()}, 30)
    )
    kept, late = [
        BatchProgress(
            each.pipeline, each.lease, "s", [TaskOutcome(each.tasks[0].number, 1, "done", 0, b"2", None)], True, None
        )
        for each in batches
    ]
    for _ in range(2):
        await batch_leases.save_and_claim(database, "p", "w", [kept], {}, 30)
    await move_clock(database, 100)
    await batch_leases.reclaim_and_admit(database, 30)
    assert (await batch_leases.save_and_claim(database, "p", "w", [late], {}, 30)).lost == [late.lease]
    assert await database.fetchval("select count(*) from anabranch.task_history where event = 'done'") == 1
    counts = (await pipelines.read(database, PLATFORM, "p")).counts
    assert (counts["done"], counts["waiting"]) == (1, 1)


async def test_a_rollup_that_was_frozen_cannot_put_an_offset_back(database):
    records = [apply_events.EventRecord(0, n, n, 0, Content(key=None, value=b"[]")) for n in range(5)]
    assert await apply_events.apply_batch(database, "events", records)
    assert await apply_events.apply_batch(database, "events", records[1:3])
    assert await apply_events.read_offsets(database, "events") == {0: 5}
