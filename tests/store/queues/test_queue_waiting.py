"""Takes that wait. The API runs in the tests' own process, so that they can see who is waiting."""

import asyncio
import resource
import socket
from datetime import UTC, datetime, timedelta

import pytest
import uvicorn
from support.queues import counts, new_queue, refusal, values
from support.system import move_clock, until

from anabranch.schemas.settings import Settings
from anabranch.sdk import Client
from anabranch.sdk.queues import take as sdk_queues
from anabranch.services.api.main import create_api
from anabranch.services.api.queues import long_poll
from anabranch.services.api.state import ApiState
from anabranch.services.platform import Platform
from anabranch.store.queues import queues
from anabranch.streams.cluster import Cluster


@pytest.fixture
def poll_seconds():
    """Never, so that only an announcement can wake a waiter."""
    return 3600


@pytest.fixture
async def client(postgres, database, monkeypatch, poll_seconds):
    monkeypatch.setattr(long_poll, "_POLL_SECONDS", poll_seconds)
    monkeypatch.setattr(sdk_queues, "_WAIT_MS", 3_600_000)
    settings, api = Settings(token="waiting", kafka=postgres.kafka), create_api()
    api.state.shared = ApiState(Platform(settings, database, Cluster(settings)))
    server = uvicorn.Server(uvicorn.Config(api, log_config=None, timeout_graceful_shutdown=1))
    listener = socket.create_server(("127.0.0.1", 0))
    serving = asyncio.create_task(server.serve([listener]))
    await until(lambda: server.started)
    async with Client(f"http://127.0.0.1:{listener.getsockname()[1]}", "waiting") as client:

        async def waiting(count):
            """Until that many are in line, and none of them is using a connection."""
            lines, pool = api.state.waiting_takes._lines.values(), database._pool
            await until(lambda: sum(len(e.waiting) for e in lines) == count and pool.get_idle_size() == pool.get_size())

        client.waiting = waiting
        yield client
    server.should_exit = True
    await serving


def wait(client, queue, **request):
    return asyncio.create_task(client.take_resources(queue, timeout_ms=-1, **request))


async def test_a_thousand_waiters_share_ten_connections(client, database):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    queue = await new_queue(client)
    waiters = [wait(client, queue, tags=[f"t{n % 100}"]) for n in range(1000)]
    await client.waiting(1000)
    connections = await database.fetch("""
        select state from pg_stat_activity
        where datname = current_database() and backend_type = 'client backend' and query !~* '^listen'
    """)
    assert len(connections) <= 10
    assert "idle in transaction" not in [row["state"] for row in connections]
    await client.add_resources(queue, [{"value": n, "tags": [f"t{n % 100}"]} for n in range(1000)])
    got = [value for taken in await asyncio.gather(*waiters) for value in values(taken)]
    assert sorted(got) == list(range(1000))
    assert [value % 100 for value in got] == [n % 100 for n in range(1000)]


async def test_a_waiter_that_hung_up_takes_nothing(client):
    queue = await new_queue(client)
    gone = wait(client, queue)
    await client.waiting(1)
    staying = wait(client, queue)
    await client.waiting(2)
    gone.cancel()
    await client.waiting(1)
    await client.add_resources(queue, [{"value": 0}, {"value": 1}])
    assert values(await staying) == [0]
    assert await counts(client, queue) == {"new": 1, "in_progress": 1}


async def test_a_take_whose_caller_hangs_up_in_the_middle_is_undone(client, database):
    queue = await new_queue(client, 1)
    blocked = "select exists (select from pg_locks where locktype = 'advisory' and not granted)"
    async with queues.locked(database, await database.fetchval("select id from anabranch.queues"), exclusive=True):
        gone = wait(client, queue)
        await until(lambda: database.fetchval(blocked))
        gone.cancel()
        await asyncio.wait([gone])
        await client.queue(queue)  # The server reads this after the hang-up.
    await client.waiting(0)
    assert await counts(client, queue) == {"new": 1}


async def test_exactly_holds_none_while_it_waits(client):
    queue = await new_queue(client, 2)
    waiter = wait(client, queue, rule="exactly", count=3)
    await client.waiting(1)
    assert values(await client.take_resources(queue)) == [0]
    await client.add_resources(queue, [{"value": 2}, {"value": 3}])
    assert values(await waiter) == [1, 2, 3]


@pytest.mark.parametrize("release", ["give_back", "unlock", "break_locks", "edit"])
async def test_a_waiter_wakes_when_a_resource_is_released(client, release):
    queue = await new_queue(client, 1)
    held = await client.take_resources(queue, **{} if release == "edit" else {"set_status": None, "lock_read": True})
    waiter = wait(client, queue)
    await client.waiting(1)
    await {
        "give_back": lambda: client.give_back_resources(queue, held.lease),
        "unlock": lambda: client.unlock_resources(queue, held.lease),
        "break_locks": lambda: client.break_locks(queue, held.items),
        "edit": lambda: client.edit_resource(queue, held.items[0].id, status="new"),
    }[release]()
    assert values(await waiter) == [0]


@pytest.mark.parametrize("poll_seconds", [0.02])
async def test_a_waiter_finds_what_comes_due_and_what_others_finish(client, database):
    queue = await new_queue(client)
    await client.add_resource(queue, "later", available_at=datetime.now(UTC) + timedelta(hours=1))
    due, failed = wait(client, queue), wait(client, queue, status="error")
    await client.waiting(2)
    await move_clock(database, 3600)
    await client.finish_resources(queue, (await due).lease, status="error")
    assert values(await failed) == ["later"]


async def test_a_long_wait_is_made_of_several_requests(client, monkeypatch):
    monkeypatch.setattr(sdk_queues, "_WAIT_MS", 10)
    queue = await new_queue(client)
    waiter = wait(client, queue)
    assert await refusal(client.take_resources(queue, timeout_ms=100)) == "timeout_exceeded"
    await client.add_resource(queue, "at last")
    assert values(await waiter) == ["at last"]


async def test_a_waiter_is_told_when_its_queue_is_deleted(client):
    queue = await new_queue(client)
    waiter = wait(client, queue)
    await client.waiting(1)
    await client.delete_queue(queue)
    assert await refusal(waiter) == "queue_not_found"


async def test_a_waiter_whose_token_was_revoked_takes_nothing(client):
    queue = await new_queue(client)
    await client.put_user("robot", role="integration")
    token = await client.create_token("robot")
    async with Client(client.url, token.token) as robot:
        waiter = wait(robot, queue)
        await client.waiting(1)
        await client.revoke_token(token.id)
        await client.add_resource(queue, 1)
        assert await refusal(waiter) == "unauthorized"
    assert await counts(client, queue) == {"new": 1}
