"""An operator's request that is sent again with its Idempotency-Key does its work once."""

import asyncio

import pytest
from support.queues import counts, new_queue
from support.system import PATIENCE, until
from support.targets import Target, unique

from anabranch.schemas.errors import KeyReusedError


def sender(system, path, body=None):
    key = unique("repeat")
    return lambda: system.call("POST", path, json=body, headers={"Idempotency-Key": key})


async def test_a_replay_is_made_once_for_its_key(system, client):
    job, key = await system.run("publish", messages=[{}, {}]), unique("replay")
    earlier = {each.id for each in await system.jobs(flow="replay-crm", kind="main")}
    replays = await asyncio.gather(*(client.replay("crm", job_id=job.id, idempotency_key=key) for _ in range(3)))
    [replay] = {each.id for each in replays}
    assert (await client.wait(replay, PATIENCE)).receivers["crm"].counts == {"done": 2}
    status, output, _ = await system.command("receivers", "replay", "crm", "--job", job.id, "--idempotency-key", key)
    assert status == 0 and replay in output
    assert {each.id for each in await system.jobs(flow="replay-crm", kind="main")} - earlier == {replay}


@pytest.mark.parametrize("in_bulk", [False, True])
async def test_a_forced_rerun_that_has_ended_is_not_begun_again(system, client, in_bulk):
    job, options = await system.run("publish", messages=[{}]), {"rerun": True, "force": True}
    bulk = sender(system, "jobs/bulk", {"action": "retry", "ids": [job.id], **options})
    send = bulk if in_bulk else sender(system, f"jobs/{job.id}/retry", options)
    replies = list(await asyncio.gather(send(), send()))
    ended = await client.wait(job.id, PATIENCE)
    replies.append(await send())
    assert [(status, reply["changed" if in_bulk else "retried"]) for status, reply in replies] == [(200, 1)] * 3
    now = await client.job(job.id)
    assert (now.status, now.root) == ("done", ended.root)
    assert ended.root != job.root


async def test_resources_are_requeued_once(system, client):
    async def work():
        taken = await client.take_resources(queue, count=2)
        finish = {"lease": taken.lease, "ids": [each.id for each in taken.items]}
        assert (await system.call("POST", f"queues/{queue}/finish", json=finish))[0] == 200

    queue = await new_queue(client, 2)
    await work()
    send = sender(system, f"queues/{queue}/resources/bulk", {"action": "new", "filter": {}, "count": 2})
    assert await send() == (200, {"changed": 2, "refused": {}})
    await work()
    assert await send() == (200, {"changed": 2, "refused": {}})
    assert await counts(client, queue) == {"processed": 2}


async def test_a_task_that_fails_again_is_retried_once(system, client, steps_worker):
    async def failed():
        return (task := await client.task("lenient", name)).status == "error" and task

    await client.register_tasks("lenient", [{"id": (name := unique("again")), "params": {"first": {"refuse": name}}}])
    send = sender(system, "pipelines/lenient/tasks/bulk", {"action": "retry", "ids": [name]})
    for _ in range(2):
        await until(failed)
        assert (await send())[1]["changed"] == 1
    assert [each.event for each in (await until(failed)).history].count("retried") == 1
    await system.call("POST", "pipelines/lenient/tasks/bulk", json={"action": "delete", "ids": [name]})


async def test_the_client_sends_the_key_of_each_of_these_calls(system, client, steps_worker):
    job, queue = await system.run("publish", messages=[]), await new_queue(client, 1)
    [resource] = [each.id async for each in client.resources(queue)]
    key = {"idempotency_key": unique("repeat")}
    for call in (
        lambda n: client.retry(job.id, rerun=True, force=n == 1, **key),
        lambda n: client.bulk("priority", ids=[job.id], priority=n, **key),
        lambda n: client.change_resources(queue, "priority", [resource], priority=n, **key),
        lambda n: client.change_tasks("lenient", "skip", ids=[f"absent-{n}"], **key),
    ):
        await call(1)
        with pytest.raises(KeyReusedError):
            await call(2)
    await client.wait(job.id, PATIENCE)


async def test_an_alerts_test_is_sent_until_it_is_taken_and_then_no_more(system, client):
    name, answers = unique("tested"), [400]
    async with Target(lambda *_: answers.pop() if answers else 200) as chat:
        (system.folder / "secrets").mkdir(exist_ok=True)
        (system.folder / "secrets" / name).write_text(chat.url.replace("http", "json"))
        await client.put_flow(name)
        await client.put_alert(name, on=["job_failed"], flow=name, secret=name)
        send = sender(system, f"alerts/{name}/test")
        assert (await send())[0] == 409
        assert [status for status, _ in await asyncio.gather(send(), send())] == [204, 204]
        assert len(chat.calls) == 2
    await client.delete_alert(name)
