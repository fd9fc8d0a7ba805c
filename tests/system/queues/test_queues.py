"""Resource queues through HTTP and the client."""

import asyncio
from collections import Counter
from decimal import Decimal

import pytest
from support.queues import counts, new_queue, refusal, statuses, values
from support.system import until

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.queues.models import PAGE_BYTES, TAKE_ITEMS, VALUE_BYTES
from anabranch.sdk import BlockingClient, TimeoutExceededError
from anabranch.store.queues.queues import find_queue, locked


async def test_the_calls_of_the_contract(system):
    assert (await system.call("PUT", "queues/contract", json={}))[1]["max_attempts"] == 1
    given = [{"value": "low"}, {"value": {"n": 1}, "tags": ["a"], "priority": 5}]
    _, added = await system.call("POST", "queues/contract/resources", json=given)
    assert [(each["status"], each["priority"]) for each in added["items"]] == [("new", 0), ("new", 5)]
    _, taken = await system.call("POST", "queues/contract/take", json={})
    [item] = taken["items"]
    assert (item["value"], item["status"], item["attempts"], taken["lease_ms"]) == (
        {"n": 1},
        "in_progress",
        1,
        3600_000,
    )
    finish = {"lease": taken["lease"], "ids": [item["id"]], "status": "error", "result": {"why": "late"}}
    for _ in range(2):
        assert await system.call("POST", "queues/contract/finish", json=finish) == (200, {"ids": [item["id"]]})
    assert (await system.client.resource("contract", item["id"])).result == {"why": "late"}
    status, problem = await system.call("POST", "queues/contract/finish", json=finish | {"status": "processed"})
    assert (status, problem["code"]) == (409, "lease_lost")


@pytest.mark.parametrize(
    ("request_", "status", "code", "names"),
    [
        ({"tags": ["none"]}, 408, "timeout_exceeded", "nothing was taken"),
        ({"rule": "exactly", "count": 3, "timeout_ms": 30}, 408, "timeout_exceeded", "fewer than 3"),
        ({"min_priority": -1}, 422, "negative_priority", "min_priority"),
        ({"max_priority": -1}, 422, "negative_priority", "max_priority"),
        ({"count": -1}, 422, "negative_count", "count"),
        ({"min_priority": 2, "max_priority": 1}, 422, "min_above_max", "max_priority"),
        ({"created_from": "02.01.2026 00:00 Z", "created_to": "2026-01-01T00:00Z"}, 422, "min_above_max", "created_to"),
        ({"updated_to": "01.04.2026 00:00:00"}, 422, "invalid", "updated_to: '01.04.2026 00:00:00' has no UTC offset"),
        ({"timeout_ms": -2}, 422, "invalid", "timeout_ms"),
        ({"lease_ms": 0}, 422, "invalid", "lease_ms"),
        ({"tag": "a"}, 422, "invalid", "tag"),
        ({"tags": ["\0"]}, 422, "invalid", "tags"),
        ({"max_priority": 2**70}, 422, "invalid", "max_priority"),
    ],
)
async def test_a_refused_take_says_why_and_takes_nothing(system, client, request_, status, code, names):
    queue = await new_queue(client, 2)
    answered, problem = await system.call("POST", f"queues/{queue}/take", json=request_)
    assert (answered, problem["code"]) == (status, code)
    assert names in problem["detail"]
    assert await counts(client, queue) == {"new": 2}


async def test_what_does_not_exist_is_named(client):
    queue = await new_queue(client, 1)
    assert await refusal(client.take_resources("absent", timeout_ms=-1)) == "queue_not_found"
    assert await refusal(client.add_resource("a\0b", 1)) == "queue_not_found"
    assert await refusal(client.resource(queue, "9" * 30)) == "resource_not_found"
    assert await refusal(client.finish_resources(queue, "no lease")) == "lease_lost"
    assert await refusal(client.delete_queue(queue)) == "queue_not_empty"
    await client.delete_queue(queue, force=True)
    assert await refusal(client.queue(queue)) == "queue_not_found"


async def test_values_and_tags_come_back_as_they_were_given(system, client):
    queue, value = await new_queue(client), b'{"z":9007199254740993,"a":0.10000000000000000001,"s":"\\u0000"}'
    tags = ["'); --", "a,b", '{"x"}', "счёт", "NULL"]
    added = await client.add_resources(queue, b'[{"value":%b}]' % value)
    await client.edit_resource(queue, added[0].id, tags=tags)
    assert [each.tags async for each in client.resources(queue, tags=["none", "a,b"])] == [tags]
    assert value in await client._call("POST", "queues", queue, "take", body={"tags": ["NULL"]})


async def test_a_number_too_large_for_a_float_does_not_spoil_a_take(client):
    queue = await new_queue(client, 1)
    await client.add_resources(queue, b'[{"value": 1e999}, {"value": %d}]' % 10**40)
    assert values(await client.take_resources(queue, rule="all")) == [0, Decimal("1e999"), 10**40]


async def test_a_page_of_large_values_ends_early_and_the_next_goes_on(client):
    queue = await new_queue(client)
    added = [each.id for _ in range(5) for each in await client.add_resources(queue, [{"value": "x" * 249_998}] * 14)]
    assert len((await client.resource_page(queue)).items) == PAGE_BYTES // 250_000
    assert [each.id async for each in client.resources(queue)] == added


async def test_one_bad_resource_refuses_the_whole_add(client):
    queue = await new_queue(client)
    for bad, code in [({"priority": -1}, "negative_priority"), ({"value": "x" * VALUE_BYTES}, "too_large")]:
        assert await refusal(client.add_resources(queue, [{"value": 1}, {"value": 2} | bad])) == code
    assert await counts(client, queue) == {}


async def test_a_reference_is_added_once_however_many_race(client):
    queue, given = await new_queue(client), [{"value": n, "reference": f"INV-{n}"} for n in range(200)]
    replies = await asyncio.gather(*(client.add_resources(queue, given[::step]) for step in (1, -1) * 4))
    assert Counter(each.value for reply in replies for each in reply if not each.duplicate) == Counter(range(200))
    assert len({(each.reference, each.id) for reply in replies for each in reply}) == 200


async def test_a_key_repeats_an_add_and_a_take(client):
    queue = await new_queue(client)
    for _ in range(2):
        await client.add_resources(queue, [{"value": n} for n in range(5)], idempotency_key="add")
    takes = [client.take_resources(queue, count=2, idempotency_key="take", timeout_ms=n) for n in range(6)]
    first, *repeats = await asyncio.gather(*takes)
    assert repeats == [first] * 5
    assert await counts(client, queue) == {"new": 3, "in_progress": 2}
    assert await refusal(client.take_resources(queue, count=3, idempotency_key="take")) == "idempotency_key_reused"
    await client.finish_resources(queue, first.lease)
    assert await refusal(client.take_resources(queue, count=2, idempotency_key="take")) == "lease_lost"


async def test_fifty_takers_drain_a_queue_and_none_is_taken_twice(client):
    queue, taken = await new_queue(client, TAKE_ITEMS + 1), []
    assert await refusal(client.take_resources(queue, rule="all")) == "too_large"

    async def drain(sort):
        with pytest.raises(TimeoutExceededError):
            while True:
                async with client.take(queue, count=100, sort=sort) as take:
                    taken.extend(values(take))
                    await take.finish()

    await asyncio.gather(*(drain(["-priority", "created_at"][n % 2]) for n in range(50)))
    assert sorted(taken) == list(range(100_001))
    assert await counts(client, queue) == {"processed": 100_001}


async def test_requests_that_arrive_together_are_each_answered_on_their_own_merits(client):
    queue = await new_queue(client, 58)
    takes = await asyncio.gather(*(client.take_resources(queue, count=3) for _ in range(20)))
    assert sorted(value for taken in takes for value in values(taken)) == list(range(58))
    strangers = [takes[0].items[0]]
    finishes = [
        client.finish_resources(queue, taken.lease, taken.items + strangers * (n % 2), result=n)
        for n, taken in enumerate(takes)
    ]
    replies = await asyncio.gather(*finishes, return_exceptions=True)
    assert [set(reply) for reply in replies[::2]] == [{each.id for each in taken.items} for taken in takes[::2]]
    assert [reply.code for reply in replies[1::2]] == ["lease_lost"] * 10
    results = {each.id: each.result async for each in client.resources(queue)}
    assert results == {each.id: None if n % 2 else n for n, taken in enumerate(takes) for each in taken.items}


@pytest.mark.parametrize(("size", "shares"), [(15, [0, 10]), (20, [10, 10])])
async def test_two_takers_of_exactly_ten(client, size, shares):
    async def share(queue):
        try:
            return values(await client.take_resources(queue, rule="exactly", count=10))
        except TimeoutExceededError:
            return []

    for _ in range(15):
        queue = await new_queue(client, size)
        first, second = await asyncio.gather(share(queue), share(queue))
        assert sorted([len(first), len(second)]) == shares
        assert sorted(first + second) == list(range(sum(shares)))
        assert (await client.queue(queue)).available == size - sum(shares)


async def test_exactly_is_not_starved_by_a_rival_that_ends_up_taking_nothing(system, client):
    queue = await new_queue(client, 15)
    number = (await find_queue(system.database, PLATFORM, queue)).id
    blocked = f"select exists (select from pg_locks where locktype = 'advisory' and objid = {number} and not granted)"
    async with locked(system.database, number, exclusive=False) as rival:
        await rival.execute("select from anabranch.resources where queue = $1 limit 8 for update", number)
        take = asyncio.create_task(client.take_resources(queue, rule="exactly", count=10))
        await until(lambda: take.done() or system.database.fetchval(blocked))
    assert values(await take) == list(range(10))


@pytest.mark.parametrize("lock", ["lock_read", "lock_write"])
async def test_racing_takes_never_share_a_lock(client, lock):
    queue = await new_queue(client, 40)
    takes = [client.take_resources(queue, count=2, set_status=None, **{lock: True}) for _ in range(20)]
    assert sorted(value for taken in await asyncio.gather(*takes) for value in values(taken)) == list(range(40))


async def test_a_block_that_raises_gives_back_what_it_did_not_finish(client):
    queue = await new_queue(client, 4)
    with pytest.raises(ZeroDivisionError):
        async with client.take(queue, count=4, lock_read=True) as take:
            await take.finish(take.items[0], result="paid")
            await client.edit_resource(queue, take.items[1].id, status="error")
            raise ZeroDivisionError
    assert await statuses(client, queue) == ["processed", "error", "new", "new"]
    assert values(await client.take_resources(queue, rule="all")) == [2, 3]


async def test_work_whose_finish_failed_is_not_given_back(client):
    async def work():
        async with client.take(queue, count=2) as take:
            await take.finish(take.items[0], result="x" * VALUE_BYTES)

    queue = await new_queue(client, 2)
    assert await refusal(work()) == "too_large"
    assert await statuses(client, queue) == ["in_progress", "new"]


async def test_a_block_that_ends_lifts_its_locks_but_decides_nothing_about_unfinished_work(client, caplog):
    queue = await new_queue(client, 2)
    async with client.take(queue, rule="all", set_status=None, lock_write=True):
        assert (await client.queue(queue)).available == 0
    async with client.take(queue) as take:
        assert values(take) == [0]
    async with client.take(queue, count=0) as take:
        assert take.items == []
    assert await statuses(client, queue) == ["in_progress", "new"]
    assert "were not finished" in caplog.text


async def test_plain_code_takes_in_a_with_block(system, client):
    def work():
        with BlockingClient(system.url, system.variables["ANABRANCH_TOKEN"]) as plain:
            with pytest.raises(KeyError), plain.take(queue, count=2) as take:
                take.finish(take.items[0])
                raise KeyError
            return [resource.status for resource in plain.resources(queue)]

    queue = await new_queue(client, 2)
    assert await asyncio.to_thread(work) == ["processed", "new"]
