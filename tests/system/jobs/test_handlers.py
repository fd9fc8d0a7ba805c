"""What handlers do wrong, or merely do, in a real worker."""

import asyncio
import signal

import aiohttp
import pytest
from pydantic import SecretStr
from support.queues import new_queue, refusal, statuses
from support.system import System, until

from anabranch.sdk import AnabranchError
from anabranch.services.local.processes import free_ports

LONG = "1.123456789012345678"


@pytest.fixture(scope="module")
async def system(servers, tmp_path_factory):
    """Its worker has two slots, and is left with hung threads."""
    async with System.create(servers, tmp_path_factory.mktemp("unruly"), "unruly") as system:
        await system.start("api", "rollup")
        system.variables["ANABRANCH_PROBE_PORT"] = str(port := free_ports(0)[0])
        system.health = f"http://127.0.0.1:{port}/healthz"
        system.variables["ANABRANCH_PROBE_METRICS"] = "false"
        await system.start(worker="unruly --jobs 2")
        yield system


async def misbehave(system, where, how):
    """Returns the root, and the id of the job whose handler it was."""
    if where == "flow":
        root = await system.run("misbehave", how=how)
        return root, root
    root = await system.run("send", channel="unruly", messages=[{"how": how}])
    return root, (await system.jobs(root_id=root.id, receiver="unruly"))[0]


@pytest.mark.parametrize("where", ["flow", "receiver"])
@pytest.mark.parametrize(
    ("how", "named"),
    [
        ("no-await", "write `await source.publish(...)`"),
        ("late-task", "publish inside its `with` block"),
        ("dropped", "was never awaited: write `await` at"),
        ("group", "no such customer"),
        ("returns", "it was awaited"),
        ("exit-in-task", "SystemExit: 3"),
    ],
)
async def test_a_mistake_ends_in_an_error_that_names_it(system, where, how, named):
    root, job = await misbehave(system, where, how)
    attempts = 3 if (where, how) == ("receiver", "exit-in-task") else 1
    assert (root.status, job.status, job.attempt) == ("error", "error", attempts)
    assert named in job.error


@pytest.mark.parametrize("where", ["flow", "receiver"])
@pytest.mark.parametrize("how", ["late-thread", "late-source"])
async def test_a_thread_that_publishes_after_its_job_has_ended_turns_the_tree_to_error(system, where, how):
    root, _ = await misbehave(system, where, f"{how}-{where}")
    assert root.status == "done"
    system.open_gate(f"{how}-{where}")
    await system.job_when(root.id, lambda job: job.status == "error")
    errors = [job.error or "" for job in await system.jobs(root_id=root.id, kind="source")]
    assert any("is not open" in error or "cannot open" in error for error in errors)


async def test_terminating_a_child_stops_the_child(system):
    for flow in "terminates-a-child", "terminates-a-program", "terminates-a-child":
        job = await system.run(flow)
        assert (job.status, job.result) == ("done", -signal.SIGTERM)


async def test_a_logger_that_does_not_propagate_is_captured_once(system):
    job = await system.run("logs")

    async def lines():
        found = [line.text for line in await system.client.execution_log(job.id)]
        return "in parts" in found and found

    assert await until(lines) == ["kept once", "in parts"]


async def test_a_pipelines_tasks_share_no_context_and_a_returned_error_fails(system, client):
    ids = (await client.register_tasks("unruly", [{"params": each} for each in ("a", "b", "returns", "c")])).ids
    await until(lambda: len(system.ledger("steps")) == 3)
    assert [entry["seen"] for entry in system.ledger("steps")] == [[None, None]] * 3
    assert (await client.task("unruly", ids[2])).error == "it was returned"


async def test_parameters_are_exact_or_refused(system, client):
    status, job = await system.call("POST", "jobs", data=f'{{"flow": "priced", "params": {{"amount": {LONG}}}}}')
    job = await client.wait(job["id"], 60)
    assert (status, job.result) == (201, LONG)
    assert "`ratio` is nan" in job.metadata["omitted"]

    trigger = '{"type": "time", "flow": "priced", "cron": "0 3 * * *", "params": {%s}}'
    status, saved = await system.call("PUT", "triggers/priced", data=trigger % f'"amount": {LONG}')
    assert status < 300 and LONG in str(saved), saved
    for method, path, body in (
        ("POST", "jobs", '{"flow": "priced", "params": {%s}}'),
        ("PUT", "triggers/priced", trigger),
    ):
        status, problem = await system.call(method, path, data=body % '"day": "31.01.2027"')
        assert (status, "params.day" in problem["detail"]) == (422, True)


@pytest.mark.parametrize("value", [SecretStr("hunter2"), float("nan")], ids=["secret", "nan"])
async def test_the_client_refuses_what_would_change(client, value):
    queue = await new_queue(client)
    for call in (
        client.start("priced", {"amount": value}),
        client.start("priced", metadata={"note": value}),
        client.add_resource(queue, value),
        client.register_tasks("unruly", [{"params": value}]),
    ):
        with pytest.raises(AnabranchError, match=r"is a secret|is nan"):
            await call


async def test_a_queue_value_keeps_every_digit(client):
    queue = await new_queue(client)
    await client.add_resources(queue, f'[{{"value": [{LONG}, 0.5]}}]'.encode())
    [resource] = (await client.take_resources(queue)).items
    assert (str(resource.value[0]), type(resource.value[1])) == (LONG, float)


@pytest.mark.parametrize("max_attempts", [1, 2])
@pytest.mark.parametrize("error", [KeyError, asyncio.CancelledError])
async def test_a_block_that_fails_repeats_an_effect_only_as_often_as_the_queue_allows(client, max_attempts, error):
    queue, paid = await new_queue(client, 3, max_attempts=max_attempts), []

    async def pay():
        async with client.take(queue, count=3) as take:
            for invoice in take.items:
                paid.append(invoice.value)
                raise error

    for _ in range(3 * max_attempts):
        with pytest.raises(error):
            await pay()
    assert sorted(paid) == sorted([0, 1, 2] * max_attempts)
    assert [(each.status, each.abandoned) async for each in client.resources(queue)] == [("error", True)] * 3


@pytest.mark.parametrize(
    ("read", "errors"),
    [
        (len, []),
        (lambda items: items[-1], [2]),
        (lambda items: items[:2], [0, 1]),
        (lambda items: items * 1, [0, 1, 2]),
    ],
)
async def test_only_what_a_failed_block_has_not_read_goes_back(client, read, errors):
    queue = await new_queue(client, 3)
    with pytest.raises(KeyError):
        async with client.take(queue, count=3) as take:
            read(take.items)
            raise KeyError
    assert await statuses(client, queue) == ["error" if number in errors else "new" for number in range(3)]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("action", ["give_back", "finish"])
async def test_a_repeated_give_back_or_finish_answers_as_the_first_did(client, action, named):
    queue = await new_queue(client, 2)
    taken = await client.take_resources(queue, count=2)
    ids = [each.id for each in taken.items]
    call = getattr(client, f"{action}_resources")
    assert await call(queue, taken.lease, ids if named else None) == ids
    if action == "give_back":
        await client.take_resources(queue, count=2)
    before = await statuses(client, queue)
    assert (await call(queue, taken.lease, ids if named else None), await statuses(client, queue)) == (ids, before)
    assert await refusal(client.finish_resources(queue, taken.lease, status="error")) == "lease_lost"


async def test_a_hung_call_holds_no_other_key_and_an_abort_frees_its_own(system, client):
    hung = await client.start("send", {"channel": "hangs", "messages": [{"key": "k", "hang": True}]})
    await until(lambda: system.ledger(hung.id))
    behind = await client.start("send", {"channel": "hangs", "messages": [{"key": "k"}]})
    others = await system.run("send", channel="hangs", messages=[{"key": number} for number in range(50)])
    assert (others.status, (await client.job(behind.id)).final) == ("done", False)
    await client.abort(hung.id)
    assert [(await client.wait(job.id, 60)).status for job in (hung, behind)] == ["aborted", "done"]


async def given_up(system, gate, key, *, delete=False):
    """A job whose one message hangs until the gate opens, and which is then aborted or deleted."""
    hung = await system.client.start("send", {"channel": "writes-late", "messages": [{"key": key, "gate": gate}]})
    await until(lambda: system.ledger(hung.id))
    await system.client.abort(hung.id)
    await system.client.wait(hung.id, 60)
    if delete:
        await system.client.delete(hung.id)
    return hung


@pytest.mark.parametrize("delete", [False, True])
async def test_a_message_that_a_given_up_thread_may_have_written_over_does_not_stay_done(system, client, delete):
    """Its payload is the hung one's, as where a handler gets only an id and reads the record itself."""
    await given_up(system, gate := f"late-{delete}", gate, delete=delete)
    system.open_gate(f"{gate}-no-more")
    later = await system.run("send", channel="writes-late", messages=[{"key": gate, "gate": gate}])
    assert later.status == "done"
    system.open_gate(gate)
    await system.job_when(later.id, lambda job: job.status == "error")
    [subjob] = await system.jobs(root_id=later.id, kind="receiver")
    assert "may have written over it" in subjob.error
    assert system.ledger(f"{gate}-further") == []
    await client.retry(subjob.id, force=delete)
    await system.job_when(later.id, lambda job: job.status == "done")
    assert len(system.ledger(later.id)) == 2


@pytest.mark.parametrize("mended", [False, True])
async def test_a_retry_beside_its_own_given_up_thread_stays_done_unless_it_was_mended(system, client, mended):
    hung = await given_up(system, gate := f"own-{mended}", gate)
    system.open_gate(f"{gate}-no-more")
    [subjob] = await until(lambda: system.jobs(root_id=hung.id, kind="receiver", status="aborted"))
    await client.retry(subjob.id, **({"data": {"mended": True}} if mended else {}))
    await system.job_when(subjob.id, lambda job: job.status == "done")
    system.open_gate(gate)
    await until(lambda: system.ledger(gate))
    await system.run("send", channel="writes-late", messages=[{"key": "another"}])
    await system.job_when(subjob.id, lambda job: job.status == ("error" if mended else "done"))


async def test_the_probe_port_can_keep_the_metrics_to_itself(system):
    async with aiohttp.request("GET", system.health.replace("healthz", "metrics")) as reply:
        assert (reply.status, "ANABRANCH_PROBE_METRICS" in await reply.text()) == (404, True)


async def test_a_worker_whose_slots_hang_claims_nothing_and_is_not_healthy(system, client):
    async def health():
        async with aiohttp.ClientSession() as session, session.get(system.health) as reply:
            return reply.status, await reply.text()

    async def unhealthy():
        return (reply := await health())[0] == 503 and reply[1]

    for _ in range(2):
        job = await client.start("hangs")
        await until(lambda job=job: system.ledger(job.id))
        await client.abort(job.id)
    waiting = await client.start("priced")
    assert "2 of the flows" in await until(unhealthy)
    assert (await client.job(waiting.id)).status == "new"
    system.open_gate("flows-return")
    assert ((await client.wait(waiting.id, 60)).status, (await health())[0]) == ("done", 200)
