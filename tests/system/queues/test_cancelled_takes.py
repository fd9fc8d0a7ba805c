"""A take that is cancelled while the API answers it."""

import asyncio

import pytest
from support.queues import new_queue, refusal, statuses, values
from support.system import PATIENCE, until

from anabranch.schemas.queues.models import Taken
from anabranch.sdk import BlockingClient
from anabranch.sdk.blocking import Blocking


async def cancel_as_it_is_answered(client, monkeypatch, work, after=0):
    """Cancels the work once the API has granted it a take with a wait, `after` so many, before the reply is read."""

    async def post(*arguments):
        reply = await real(*arguments)
        if arguments[2] == "take" and arguments[3].get("timeout_ms") and next(granted):
            working.cancel()
            await asyncio.Event().wait()
        return reply

    real, granted = client._post, iter([False] * after + [True])
    with monkeypatch.context() as patch:
        patch.setattr(client, "_post", post)
        await asyncio.wait([working := asyncio.create_task(work())], timeout=PATIENCE)
    assert working.cancelled()


async def test_what_it_was_granted_is_given_back_and_uses_no_attempt(client, monkeypatch):
    async def work():
        async with client.take(queue, count=2, lock_write=True, timeout_ms=-1):
            pytest.fail("it was cancelled")

    queue = await new_queue(client, 3)
    await cancel_as_it_is_answered(client, monkeypatch, work)
    left = [(each.status, each.attempts, each.lock_write) async for each in client.resources(queue)]
    assert left == [("new", 0, False)] * 3


async def test_so_is_what_a_waiting_finish_and_take_was_granted(client, monkeypatch):
    async def drain():
        async with client.take(queue, timeout_ms=-1) as take:
            values(take)
            turn = asyncio.create_task(take.finish_and_take())
            await until(lambda: take._waiting is not None)
            await asyncio.shield(client.add_resource(queue, "late"))
            await asyncio.shield(turn)  # As in a plain client, only the end of the block stops it.

    queue = await new_queue(client, 1)
    await cancel_as_it_is_answered(client, monkeypatch, drain, after=1)
    assert await statuses(client, queue) == ["processed", "new"]


async def test_a_take_with_the_callers_own_key_can_be_repeated_instead(client, monkeypatch):
    async def work():
        return await client.take_resources(queue, timeout_ms=-1, idempotency_key="mine")

    queue = await new_queue(client, 2)
    await cancel_as_it_is_answered(client, monkeypatch, work)
    assert (values(await work()), await statuses(client, queue)) == ([0], ["in_progress", "new"])


async def test_a_take_that_arrives_after_its_withdrawal_gets_nothing(client):
    queue = await new_queue(client, 1)
    assert (await client._post(Taken, queue, "take", {"withdraw": True}, "late")).items == []
    assert await refusal(client.take_resources(queue, idempotency_key="late")) == "lease_lost"
    assert await refusal(client._post(Taken, queue, "take", {"withdraw": True})) == "invalid"
    assert await statuses(client, queue) == ["new"]


async def test_ctrl_c_as_a_plain_client_enters_its_block_gives_back_too(system, client, monkeypatch):
    def interrupted(*arguments):
        monkeypatch.undo()
        Blocking._wait(*arguments)
        raise KeyboardInterrupt

    def work():
        with BlockingClient(system.url, system.variables["ANABRANCH_TOKEN"]) as plain:
            taking = plain.take(queue)
            monkeypatch.setattr(Blocking, "_wait", interrupted)
            with pytest.raises(KeyboardInterrupt), taking:
                pytest.fail("it was interrupted")
            return [each.status for each in plain.resources(queue)]

    queue = await new_queue(client, 1)
    assert await asyncio.to_thread(work) == ["new"]


async def test_a_withdrawn_key_does_not_excuse_a_finish_that_failed(client):
    queue = await new_queue(client, 1)
    request = {"count": 0, "finish": {"lease": "0" * 31 + "1", "status": "processed"}}
    await client._post(Taken, queue, "take", request | {"withdraw": True}, "withdrawn")
    assert await refusal(client._post(Taken, queue, "take", request, "withdrawn")) == "lease_lost"
