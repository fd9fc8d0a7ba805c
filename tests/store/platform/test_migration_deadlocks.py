"""A statement outside a transaction lacks the schema's lock, so it can deadlock with a migration."""

import asyncio
import contextlib
import json

import pytest
from support.system import until

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.jobs.models import JobRequest
from anabranch.schemas.registry.models import FlowSpec
from anabranch.store.jobs.create import Start, start_jobs
from anabranch.store.registry import flows

# It takes the two tables in the opposite order to the statement, and leaves it to the statement to find the deadlock.
MIGRATION = """
    set local deadlock_timeout = '10s';
    alter table anabranch.flows add later integer;
    do $$ begin
        while not exists (select from pg_locks where not granted and pg_backend_pid() = any(pg_blocking_pids(pid))) loop
            perform pg_sleep(0.005);
        end loop;
    end $$;
    alter table anabranch.flow_versions add later integer
"""
SLEEPING = "select pid from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"
JOINED = "select count(*) from anabranch.flow_versions, anabranch.flows"


@contextlib.asynccontextmanager
async def migration_under_way(database):
    async with database.connection() as connection:
        migrating = asyncio.create_task(connection.execute(MIGRATION))
        await until(lambda: database.fetchval(SLEEPING))
        try:
            yield
        finally:
            await migrating


@pytest.mark.parametrize("method", ["fetch", "fetchval", "search"])
async def test_a_read_of_two_tables_is_answered(database, method):
    read = getattr(database, method)
    before = await read(JOINED)
    async with migration_under_way(database):
        assert await read(JOINED) == before


async def test_a_job_is_started_once(database):
    await flows.register(database, PLATFORM, "send", FlowSpec())
    async with migration_under_way(database):
        [job] = await start_jobs(database, [Start(JobRequest(flow="send"), PLATFORM)])
    assert json.loads(job)["flow"] == "send"
    assert await database.fetchval("select count(*) from anabranch.main_jobs") == 1
