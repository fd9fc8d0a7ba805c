import ast
import asyncio
import contextlib
import gc
import itertools
import os
import signal
from urllib.parse import urlsplit

import asyncpg
import pytest
from hypothesis import HealthCheck, settings
from support.scheduling import Scheduling, folder_of, in_order
from support.system import System

from anabranch.services.local.stack import local_stack
from anabranch.store.database import connect
from anabranch.store.migrate import migrate

settings.register_profile(
    "fixed", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), report_multiple_bugs=False
)
settings.load_profile("fixed")

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each of some hundred processes compiles the source anew.

numbers = itertools.count()


@contextlib.contextmanager
def no_garbage_collection():
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


# In Python 3.11.7, a parse raises SystemError if a collection interrupts it and prints a traceback, as collecting an
# earlier test's failed future does.
ast.parse = no_garbage_collection()(ast.parse)


def pytest_addoption(parser):
    parser.addoption("--stack", choices=["local", "containers"], default="local", help="where Kafka and PostgreSQL run")


def pytest_collection_modifyitems(items):
    """A test's folder says which servers it may use."""
    too_much = {"unit": {"postgres", "servers"}, "store": {"servers"}}
    for item in items:
        folder = folder_of(item)
        if fixtures := too_much.get(folder, set()).intersection(item.fixturenames):
            raise pytest.UsageError(f"{item.nodeid} uses `{fixtures.pop()}`, so it does not belong in tests/{folder}")
    items[:] = in_order(items)


def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None


class Servers:
    def __init__(self, kafka, database):
        self.kafka, self.database = kafka, database

    def url(self, name):
        return urlsplit(self.database)._replace(path=f"/{name}").geturl()

    async def create_database(self, template="migrated", name=None):
        name = name or f"test_{next(numbers)}"
        await self.execute(f"create database {name} template {template}")
        return self.url(name)

    async def execute(self, *statements):
        admin = await asyncpg.connect(self.database)
        for statement in statements:
            await admin.execute(statement)
        await admin.close()


@contextlib.contextmanager
def containers(brokers):
    from testcontainers.kafka import KafkaContainer
    from testcontainers.postgres import PostgresContainer

    kafka = KafkaContainer("confluentinc/cp-kafka:7.9.0").with_kraft()
    kafka.with_env("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "1000").with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
    kafka.with_env("KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR", "1")
    kafka.with_env("KAFKA_TRANSACTION_STATE_LOG_MIN_ISR", "1")
    with kafka if brokers else contextlib.nullcontext(), PostgresContainer("postgres:18", driver=None) as postgres:
        yield Servers(kafka.get_bootstrap_server() if brokers else "", postgres.get_connection_url())


def run_servers(request, brokers):
    async def prepare(servers):
        # Nothing here outlives a crash of the machine. The fault suite and the deployment's tests keep fsync on.
        await servers.execute("alter system set fsync = off", "select pg_reload_conf()")
        async with connect(await servers.create_database("template0", "migrated")) as database:
            await migrate(database)

    with (containers if request.config.getoption("--stack") == "containers" else local_stack)(brokers=brokers) as stack:
        servers = Servers(stack.kafka, stack.database)
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(prepare(servers))
        yield servers
        if request.config.getoption("--stack") == "local":
            # An orderly stop would first write every test's database to disk, only for it to be deleted.
            stack.postgres.child.process.send_signal(signal.SIGQUIT)


@pytest.fixture(scope="session")
def postgres(request):
    """PostgreSQL alone."""
    yield from run_servers(request, brokers=0)


@pytest.fixture(scope="session")
def servers(request):
    """Kafka and PostgreSQL."""
    yield from run_servers(request, brokers=1)


@pytest.fixture
async def database(postgres):
    """An empty, migrated database with no service on it."""
    name = f"test_{next(numbers)}"
    async with connect(await postgres.create_database(name=name)) as database:
        yield database
    # Hundreds of them would be written to disk, and take long to delete at the end.
    await postgres.execute(f"drop database {name} with (force)")


@pytest.fixture(scope="module")
def stored(postgres):
    """Hypothesis drives plain functions, so this database has a loop of its own."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        opening = connect(runner.run(postgres.create_database()))
        loop = runner.get_loop()
        yield loop.run_until_complete, loop.run_until_complete(opening.__aenter__())
        loop.run_until_complete(opening.__aexit__(None, None, None))


@pytest.fixture
async def bare(servers, tmp_path):
    """A deployment of the test's own, with no service started."""
    async with System.create(servers, tmp_path, f"test{next(numbers)}") as system:
        yield system


@pytest.fixture(scope="session")
async def system(servers, tmp_path_factory):
    """Every service and a worker for `support/apps/main.py`, shared by the tests that break nothing."""
    async with System.create(servers, tmp_path_factory.mktemp("shared"), "shared") as system:
        await system.start("api", "rollup", "dispatcher", "triggers", worker="main")
        yield system


@pytest.fixture
def client(system):
    return system.client


@pytest.fixture(scope="session")
async def steps_worker(system):
    """A worker for the pipelines of `support/apps/steps.py`, in the shared deployment."""
    await system.start(steps="steps")
