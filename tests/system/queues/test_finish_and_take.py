"""Finishing one take and making the next in one request."""

import asyncio

import pytest
from support.queues import counts, new_queue, refusal, statuses, values
from support.system import until

from anabranch.sdk import BlockingClient


async def test_a_loop_drains_what_matches_with_one_request_a_turn(client, monkeypatch):
    queue, turns, requests, send = await new_queue(client, 1), [], [], client._send
    await client.add_resources(queue, [{"value": n, "tags": ["mine"]} for n in range(1, 6)])
    monkeypatch.setattr(client, "_send", lambda *path, **more: requests.append(path[-1]) or send(*path, **more))
    async with client.take(queue, count=2, tags=["mine"]) as take:
        while take.items:
            turns.append(values(take))
            await take.finish_and_take(status="error", result=len(turns))
    assert (turns, requests) == ([[1, 2], [3, 4], [5]], ["take"] * 4)
    ended = [(each.status, each.result) async for each in client.resources(queue)]
    assert ended == [("new", None), *[("error", turn) for turn in (1, 1, 2, 2, 3)]]


async def test_takers_that_drain_together_get_each_resource_once(system, client):
    def drain():
        plain = BlockingClient(system.url, system.variables["ANABRANCH_TOKEN"])
        with plain, plain.take(queue, count=7) as take:
            while take.items:
                seen.extend(values(take))
                take.finish(take.items[0])
                take.finish_and_take()

    queue, seen = await new_queue(client, 302), []
    async with client.take(queue, count=7) as take:
        others = asyncio.create_task(asyncio.to_thread(drain))
        await until(lambda: seen)
        while take.items:
            seen.extend(values(take))
            await take.finish_and_take()
    await others
    assert (sorted(seen), await counts(client, queue)) == (list(range(302)), {"processed": 302})


async def test_the_finish_stands_while_the_take_waits_and_the_new_lease_is_kept(system, client):
    queue = await new_queue(client, 1)
    async with client.take(queue, timeout_ms=-1, lease_ms=3000) as take:
        turn = asyncio.create_task(take.finish_and_take())

        async def finished():
            return await statuses(client, queue) == ["processed"]

        await until(finished)
        await client.add_resource(queue, "late")
        await turn
        query = "select expires - created > 3500000 from anabranch.resource_leases where id = $1"
        await until(lambda: system.database.fetchval(query, take.lease))
        assert values(take) == ["late"]


async def test_a_refused_finish_takes_nothing_and_gives_nothing_back(client):
    async def work():
        async with client.take(queue, count=2) as take:
            await client.edit_resource(queue, take.items[0].id, status="error")
            await take.finish_and_take()

    queue = await new_queue(client, 3)
    assert await refusal(work()) == "lease_lost"
    assert await statuses(client, queue) == ["error", "in_progress", "new"]


async def test_a_block_that_raises_in_a_later_turn_abandons_only_what_it_has_read(client):
    queue = await new_queue(client, 4)
    with pytest.raises(KeyError):
        async with client.take(queue, count=2) as take:
            await take.finish_and_take()
            raise KeyError(take.items[0].id)
    assert await statuses(client, queue) == ["processed", "processed", "error", "new"]


async def test_a_repeat_gets_the_same_resources_even_if_the_finished_ones_have_changed(client):
    async def send(key, status=b"processed"):
        finish = b'{"lease":"%b","ids":["%b"],"status":"%b","result":%b}' % (lease, first, status, result)
        return await client._call("POST", "queues", queue, "take", body=b'{"finish":%b}' % finish, idempotency_key=key)

    queue, result = await new_queue(client, 3), b"0.10000000000000000001"
    taken = await client.take_resources(queue)
    lease, first = taken.lease.encode(), taken.items[0].id.encode()
    reply = await send("turn")
    assert await send("turn") == reply
    assert result in await client._call("GET", "queues", queue, "resources")
    await client.edit_resource(queue, taken.items[0].id, status="error")
    assert await send("turn") == reply
    assert await refusal(send("turn", b"error")) == "idempotency_key_reused"
    assert await refusal(send("another")) == "lease_lost"
    assert await statuses(client, queue) == ["error", "in_progress", "new"]
