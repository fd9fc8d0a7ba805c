"""Conditional requests, and what the audit record says of people's work."""

import asyncio

import pytest
from support.queues import counts, new_queue, refusal
from support.system import TOKEN
from support.targets import unique

YEAR = {"start": "2080-01-01", "end": "2080-12-31"}
DAILY = {"type": "time", "flow": "fails-until", "params": {"gate": "x"}, "cron": "0 0 0 1 1 * 2080"}
THINGS = {
    "queues": ({"retention_seconds": None}, {"max_attempts": 2}),
    "calendars": (YEAR, YEAR | {"template": "six_day"}),
    "users": ({"role": "admin"}, {"role": "viewer"}),
    "triggers": (DAILY, DAILY | {"enabled": False}),
    "flows": ({"max_attempts": 2}, {"max_attempts": 3}),
}


@pytest.mark.parametrize("kind", THINGS)
async def test_a_put_creates_only_or_replaces_only_what_was_read(system, client, kind):
    name, (first, second) = unique("guarded"), THINGS[kind]

    async def put(settings, etag):
        return await client.put_if(kind, name, settings, etag=etag)

    await put(first, None)
    read = await client.etag(kind, name)
    assert await refusal(put(second, None)) == "precondition_failed"
    assert await client.etag(kind, name) == read
    await put(second, f"W/{read}")
    assert await refusal(put(first, read)) == "precondition_failed"
    assert (await system.call("DELETE", f"{kind}/{name}", headers={"If-Match": read}))[0] == 412
    read = await client.etag(kind, name)
    assert (await system.call("DELETE", f"{kind}/{name}", headers={"If-Match": read}))[0] == 204
    assert await refusal(put(first, read)) == "precondition_failed"
    assert (await system.call("GET", f"{kind}/{name}"))[0] == 404


async def test_of_many_at_once_only_one_wins_and_a_things_state_is_no_change(system, client):
    async def winners(etag, first):
        puts = (client.put_if("queues", name, {"max_attempts": first + n}, etag=etag) for n in range(12))
        return (await asyncio.gather(*puts, return_exceptions=True)).count(None)

    name = unique("raced")
    assert await winners(None, 1) == 1
    read = await client.etag("queues", name)
    await client.add_resource(name, 1)
    assert await winners(read, 100) == 1
    only_new = {"If-None-Match": "*"}
    assert [(await system.call("PUT", f"departments/{name}", headers=only_new))[0] for _ in range(2)] == [200, 412]


async def test_a_resource_that_was_paid_meanwhile_is_not_requeued(system, client):
    queue = await new_queue(client, 3)
    taken = await client.take_resources(queue, count=3)
    await system.call("POST", f"queues/{queue}/finish", json={"lease": taken.lease, "ids": [taken.items[0].id]})
    paid = taken.items[0]
    assert await refusal(client.edit_resource(queue, paid.id, etag=paid.etag, status="new")) == "precondition_failed"
    done = await client.change_resources(queue, "new", taken.items)
    assert (done.changed, done.refused) == (2, {"precondition_failed": 1})
    stale = {"action": "delete", "filter": {"status": "new"}, "count": 1}
    assert (await system.call("POST", f"queues/{queue}/resources/bulk", json=stale))[1]["code"] == "count_changed"
    assert await counts(client, queue) == {"new": 2, "processed": 1}
    histories = [[(e.event, e.by) for e in await client.resource_history(queue, each.id)] for each in taken.items[:2]]
    began = [("added", None), ("taken", "(admin)")]
    assert histories == [[*began, ("processed", None)], [*began, ("set to new", "(admin)")]]


async def test_the_locks_of_a_later_take_are_not_broken_from_an_old_page(system, client):
    async def break_locks(etag):
        body = {"ids": [seen.id]}
        return (await system.call("POST", f"queues/{queue}/break-locks", headers={"If-Match": etag}, json=body))[0]

    queue = await new_queue(client, 1)
    first = await client.take_resources(queue, lock_write=True)
    seen = await client.resource(queue, first.items[0].id)
    await system.call("POST", f"queues/{queue}/give-back", json={"lease": first.lease})
    await client.take_resources(queue, lock_write=True)
    assert await break_locks(seen.etag) == 412
    assert (present := await client.resource(queue, seen.id)).lock_write
    assert await break_locks(present.etag) == 200
    assert not (await client.resource(queue, seen.id)).lock_write


async def test_the_audit_record_has_additions_sign_ins_and_names(system, client):
    name, queue = unique("clerk"), await new_queue(client)
    await client.put_user(name, role="operator")
    token = await client.create_token(name, note="Laptop")
    body = [{"value": 1, "reference": "R-77"}]
    [added] = (await system.call("POST", f"queues/{queue}/resources", token.token, json=body))[1]["items"]
    await system.call("DELETE", f"queues/{queue}/resources/{added['id']}", token.token)
    assert (await system.call("POST", "/sign-in", TOKEN, json={"token": token.token}))[0] == 204
    system.http.cookie_jar.clear()
    await client.revoke_token(token.id)
    entries = [(each.method, each.path.rpartition("/")[2], each.subject) async for each in client.audit(user=name)]
    assert entries == [("POST", "sign-in", None), ("DELETE", added["id"], "R-77"), ("POST", "resources", None)]
    assert [each.subject async for each in client.audit(text=f"{name}: laptop", refused=False)] == [f"{name}: Laptop"]


async def test_a_programs_add_gets_one_audit_entry(system, client):
    name, queue = unique("bus"), await new_queue(client)
    await client.put_user(name, role="integration")
    token, body = (await client.create_token(name)).token, [{"value": "private", "reference": each} for each in "abcb"]
    ids = [
        each["id"] for each in (await system.call("POST", f"queues/{queue}/resources", token, json=body))[1]["items"]
    ]
    await system.call("POST", f"queues/{queue}/resources", token, json=body)
    assert [(each.path, each.request) async for each in client.audit(user=name)] == [
        (f"/api/v1/queues/{queue}/resources", {"added": 3, "first_id": ids[0], "last_id": ids[2]})
    ]


@pytest.mark.parametrize("kind", ["queues", "calendars", "triggers"])
async def test_a_name_that_another_department_has_is_said_to_be_taken(system, client, kind):
    await client.put_if(kind, name := unique("theirs"), THINGS[kind][0], etag=None)
    await client.put_department("elsewhere")
    await client.put_user(name, role="operator", departments=["elsewhere"])
    request = f"{kind}/{name}", (await client.create_token(name)).token
    status, problem = await system.call("PUT", *request, {"If-None-Match": "*"}, json=THINGS[kind][0])
    assert (status, problem["detail"]) == (412, f"another department has the name {name!r}: choose another")
    assert "default" not in (await system.call("PUT", *request, json=THINGS[kind][0]))[1]["detail"]
    await system.call("DELETE", f"{kind}/{name}")


async def test_a_refusal_has_no_words_of_the_validator(system):
    body = {"type": "time", "flow": "no good", "at": "09:00", "days": [40]}
    problem = (await system.call("PUT", "triggers/worded", json=body))[1]
    assert [each["path"][2:] for each in problem["fields"]] == [["flow"], ["days", "0"]]
    assert not any(word in problem["detail"] for word in ("constrained", "literal", "^["))
