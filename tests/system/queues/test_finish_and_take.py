"""Finishing one take and making the next in one request."""

import asyncio

import pytest
from support.queues import counts, new_queue, refusal, statuses, values
from support.system import until

from anabranch.schemas.errors import InvalidError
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
        assert values(take) == [0]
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
            first, _ = take.items
            await client.edit_resource(queue, first.id, status="error")
            await take.finish_and_take()

    queue = await new_queue(client, 3)
    assert await refusal(work()) == "lease_lost"
    assert await statuses(client, queue) == ["error", "in_progress", "new"]


async def test_a_block_that_raises_in_a_later_turn_abandons_only_what_it_has_read(client):
    queue = await new_queue(client, 4)
    with pytest.raises(KeyError):
        async with client.take(queue, count=2) as take:
            values(take)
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


@pytest.mark.parametrize("plain", [False, True], ids=["async", "plain"])
async def test_a_block_that_is_left_right_after_a_turn_gives_the_new_resources_back(system, client, plain):
    def work():
        with BlockingClient(system.url, system.variables["ANABRANCH_TOKEN"]) as own, own.take(queue, count=2) as take:
            values(take)
            take.finish_and_take()

    queue = await new_queue(client, 4)
    if plain:
        await asyncio.to_thread(work)
    else:
        async with client.take(queue, count=2) as take:
            values(take)
            await take.finish_and_take()
    ended = [(each.status, each.attempts) async for each in client.resources(queue)]
    assert ended == [("processed", 1)] * 2 + [("new", 0)] * 2


async def test_a_break_keeps_only_the_resource_that_it_had_read(client):
    queue = await new_queue(client, 3)
    async with client.take(queue, count=3) as take:
        for _ in take.items:
            break
    assert await statuses(client, queue) == ["in_progress", "new", "new"]


@pytest.mark.parametrize("again", ["finish_and_take", "finish"])
async def test_no_later_turn_is_finished_unread(client, again):
    async def work():
        async with client.take(queue) as take:
            values(take)
            await take.finish_and_take()
            await getattr(take, again)()

    queue = await new_queue(client, 3)
    with pytest.raises(InvalidError, match="not been read"):
        await work()
    assert await statuses(client, queue) == ["processed", "new", "new"]


async def test_a_turn_inside_the_loop_over_its_items_finishes_nothing(client):
    queue = await new_queue(client, 3)
    with pytest.raises(InvalidError, match="not been read"):
        async with client.take(queue, count=2) as take:
            for _ in take.items:
                await take.finish_and_take()
    assert await statuses(client, queue) == ["error", "new", "new"]


async def test_a_forgotten_await_does_not_work_on_the_same_resources_again(client):
    queue, paid = await new_queue(client, 2), []
    async with client.take(queue) as take:
        while take.items and len(paid) < 3:
            paid += values(take)
            forgotten = take.finish_and_take()
    with pytest.raises(InvalidError, match="block has ended"):
        await forgotten
    assert (paid, await statuses(client, queue)) == ([0], ["in_progress", "new"])


async def test_two_turns_at_once_take_once(client):
    queue = await new_queue(client, 3)
    async with client.take(queue) as take:
        values(take)
        first, second = await asyncio.gather(take.finish_and_take(), take.finish_and_take(), return_exceptions=True)
        assert (first, type(second), len(take.items)) == (None, InvalidError, 1)
    assert await statuses(client, queue) == ["processed", "new", "new"]


async def test_a_block_that_is_cancelled_before_the_reply_gives_back_what_the_reply_brings(client, monkeypatch):
    async def post(*arguments):
        reply = await real(*arguments)
        if arguments[2] == "take" and "finish" in arguments[3]:
            working.cancel()
            await asyncio.sleep(0)
        return reply

    async def work():
        async with client.take(queue) as take:
            values(take)
            await take.finish_and_take()

    queue, real = await new_queue(client, 2), client._post
    monkeypatch.setattr(client, "_post", post)
    await asyncio.wait([working := asyncio.create_task(work())])
    assert (working.cancelled(), await statuses(client, queue)) == (True, ["processed", "new"])


async def test_a_turn_that_waits_shows_no_old_resources_and_ends_with_its_block(client):
    """Ctrl-C leaves a plain client's block in this way, with the call still running."""

    async def finished():
        return await statuses(client, queue) == ["processed"]

    queue = await new_queue(client, 1)
    async with client.take(queue, timeout_ms=-1) as take:
        values(take)
        turn = asyncio.create_task(take.finish_and_take())
        await until(finished)
        assert not take.items
    await until(turn.done)


@pytest.mark.parametrize(("forget", "then"), [("give_back", "finish_and_take"), ("finish", "finish")])
async def test_a_resource_whose_own_call_was_not_awaited_is_not_finished_with_the_rest(client, forget, then):
    queue = await new_queue(client, 2)
    async with client.take(queue, count=2) as take:
        disputed, _ = take.items
        with pytest.warns(RuntimeWarning, match=f"Take.{forget}' was never awaited"):  # A worker goes by this.
            getattr(take, forget)(disputed)
        with pytest.raises(InvalidError, match=f"`take.{forget}` was called without `await`"):
            await getattr(take, then)()
    assert await statuses(client, queue) == ["in_progress"] * 2
