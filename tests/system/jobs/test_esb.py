"""Flows and receivers that the dispatcher calls, and scenarios that report over HTTP."""

import asyncio
import itertools
import json
import time

import pytest
from aiohttp import web
from support.system import until
from support.targets import Target, unique

from anabranch.services.dispatcher.http_calls import seconds_to_wait


async def start(system, target, params=None, **spec):
    flow = await system.client.put_flow(unique("esb"), url=target.url, **spec)
    return await system.client.start(flow.name, params)


def hang_up(request, body):
    request.transport.close()
    return 200


@pytest.mark.parametrize(
    ("answer", "spec", "status", "error"),
    [
        (lambda *_: {"sources": 0}, {}, "done", ""),
        (lambda *_: {"sources": 0, "status": "error", "error": "no stock"}, {}, "error", "no stock"),
        (lambda *_: {"sources": "many"}, {}, "error", "cannot be understood: sources"),
        (lambda *_: 204, {"subjobs": False}, "done", ""),
        (lambda *_: {"status": "error", "error": "no stock"}, {"subjobs": False}, "error", "no stock"),
        (lambda *_: {"status": "ERROR"}, {"subjobs": False}, "error", "ERROR"),
        (lambda *_: {"status": "failed"}, {"subjobs": False}, "error", "failed"),
        (lambda *_: {"status": "aborted"}, {"subjobs": False}, "aborted", "aborted"),
        (lambda *_: {"error": "no stock"}, {"subjobs": False}, "error", "no stock"),
        (lambda *_: {"status": "ok", "error": None}, {"subjobs": False}, "done", ""),
        (lambda *_: 207, {"subjobs": False}, "error", "answered 207"),
        (lambda *_: {"sources": 0, "error": "no stock"}, {}, "error", "no stock"),
        (lambda *_: web.json_response({"sources": 0}, status=207), {}, "error", "answered 207"),
        (lambda *_: 400, {"max_attempts": 3}, "error", "answered 400"),
        (lambda *_: web.Response(status=302, headers={"Location": "/"}), {}, "error", "answered 302"),
        (lambda *_: 500, {}, "error", "answered 500"),
        (lambda *_: 503, {"patience": 0}, "error", "answered 503"),
        (lambda *_: asyncio.Event().wait(), {"timeout": 0.3}, "error", "did not reply within 0.3 s"),
        (hang_up, {}, "error", "reply was lost"),
    ],
)
async def test_each_reply_has_its_outcome_after_one_call(system, answer, spec, status, error):
    async with Target(answer) as esb:
        job = await system.client.wait((await start(system, esb, **spec)).id, 60)
    assert (job.status, len(esb.calls)) == (status, 1)
    assert error in (job.error or "")


async def test_a_replys_long_fraction_is_not_rounded(system):
    async with Target(lambda *_: web.Response(text='{"rate": 1.123456789012345678, "fee": 0.5}')) as esb:
        job = await system.client.wait((await start(system, esb, subjobs=False)).id, 60)
    assert job.result == {"rate": "1.123456789012345678", "fee": 0.5}


@pytest.mark.parametrize("reply", [202, {"ok": True}, 500])
async def test_a_scenario_reports_after_its_reply_even_one_that_seemed_to_fail(system, reply):
    schema = {"type": "object", "properties": {"day": {"type": "string"}, "size": {"default": 10}}}
    async with Target(lambda *_: reply) as esb:
        job = await start(system, esb, {"day": "monday"}, parameters=schema)
        await until(lambda: esb.calls)
        await until(
            lambda: system.database.fetchval(
                "select not exists (select from anabranch.leases where root = $1)", int(job.id, 16)
            )
        )
    [(headers, body)] = esb.calls
    call = json.loads(body)
    assert (call["job_id"], call["params"], headers["Idempotency-Key"]) == (
        job.id,
        {"day": "monday", "size": 10},
        job.id,
    )
    assert (await system.client.job(job.id)).status == ("error" if reply == 500 else "running")

    place = {"root": call["root"], "source": "s", "channel": "raw"}
    body = (
        b'%b, "messages": [{"data": {"b": 1.10, "a":9007199254740993}}, {"text": "<a/>"}]}'
        % json.dumps(place).encode()[:-1]
    )
    assert await system.call("POST", "messages", data=body) == (202, {"accepted": 2})
    closed = place | {"type": "source.closed", "messages": 2, "status": "done"}
    await system.client.report([closed, {"type": "job.finished", "root": call["root"], "sources": 1, "status": "done"}])
    await system.job_when(job.id, lambda job: job.status == "done")
    assert sorted(entry["data"] for entry in system.ledger(job.id)) == ["<a/>", '{"b": 1.10, "a":9007199254740993}']


async def test_a_job_says_why_its_esb_is_not_called_until_it_is(system):
    def warnings(job):
        return [each for each in job.waiting_for if each.startswith("warning:")]

    secret = unique("late")
    (system.folder / "secrets").mkdir(exist_ok=True)
    async with Target(lambda *_: 202) as esb:
        job = await start(system, esb, auth={"secret": secret})
        await system.job_when(job.id, warnings)
        assert f"cannot read the secret {secret!r}" in warnings(await system.client.job(job.id))[0]
        _, findings, _ = await system.command("doctor", ANABRANCH_SECRETS=str(system.folder / "secrets"))
        assert f"warning Secrets: flow {job.flow}: cannot read the secret {secret!r}" in findings
        (system.folder / "secrets" / secret).write_text("at-last")
        await system.job_when(job.id, lambda job: esb.calls and job.status == "running" and not warnings(job))
    await system.client.report([{"type": "job.finished", "root": job.id, "sources": 0, "status": "done"}])
    assert (await system.client.wait(job.id, 60)).status == "done"


async def test_an_esb_that_is_down_or_busy_is_called_again_under_one_key(system):
    answers = iter([429, {"sources": 0}])
    esb = Target(lambda *_: next(answers))
    job = await start(system, esb)
    await system.job_when(job.id, lambda job: job.status == "running")
    async with esb:
        job = await system.client.wait(job.id, 60)
    assert (job.status, job.attempt, [headers["Idempotency-Key"] for headers, _ in esb.calls]) == (
        "done",
        1,
        [job.id] * 2,
    )


async def test_a_secret_is_sent_and_never_shown(system):
    (system.folder / "secrets").mkdir(exist_ok=True)
    (system.folder / "secrets" / "esb").write_text("\ufeffs3cr3t-value\r\n")
    async with Target(lambda request, _: web.Response(status=401, text=request.headers["Authorization"])) as esb:
        job = await system.client.wait((await start(system, esb, auth={"secret": "esb"})).id, 60)
    assert esb.calls[0][0]["Authorization"] == "Bearer s3cr3t-value"
    assert job.error.endswith("401: Bearer ***")
    assert "s3cr3t" not in str([await system.client.flows(), await system.client.job_log(job.id)])


async def test_a_secret_that_occurs_in_a_reply_does_not_change_its_meaning(system):
    (system.folder / "secrets").mkdir(exist_ok=True)
    (system.folder / "secrets" / "short").write_text("1234")
    async with Target(lambda *_: {"status": "error", "order": 1234, "error": "bad key 1234"}) as esb:
        job = await system.client.wait((await start(system, esb, auth={"secret": "short"}, subjobs=False)).id, 60)
    assert (job.status, job.error) == ("error", "bad key ***")


async def test_only_an_admin_decides_what_the_platform_calls(system):
    await system.client.put_user("url-operator", role="operator")
    token, url = (await system.client.create_token("url-operator")).token, {"url": Target(None).url}
    await system.client.put_flow("guarded", **url)
    await system.client.put_flow("guarded")
    for method, path, body in [
        ("PUT", "flows/another", url),
        ("PUT", "receivers/another", url | {"channel": "c"}),
        ("POST", "flows/guarded/activate", {"version": 1}),
    ]:
        assert (await system.call(method, path, token, json=body))[0] == 403


async def test_a_job_keeps_its_flows_version(system):
    async with (
        Target(lambda *_: {"sources": 0, "result": 1}) as old,
        Target(lambda *_: {"sources": 0, "result": 2}) as new,
    ):
        for target in old, new:
            await system.client.put_flow("versioned", url=target.url)
        second = await system.run("versioned")
        await system.client.activate_flow("versioned", 1)
        first = await system.run("versioned")
        await system.client.retry(second.id)
        second = await system.client.wait(second.id, 60)
    assert [(job.flow_version, job.result) for job in (first, second)] == [(1, 1), (2, 2)]
    assert [flow.active for flow in await system.client.flow_versions("versioned")] == [True, False]


async def test_an_http_receiver_gets_each_payload_and_its_answers_decide(system):
    def answer(request, body):
        return json.loads(body)["answers"][int(request.headers["Anabranch-Attempt"]) - 1]

    async with Target(answer) as target:
        await system.client.put_receiver("hook", channel="hooked", url=target.url, backoff=0.01)
        scripts = [[200], [500, 201], [422], [500, 207, 207]]
        job = await system.run("publish", channel="hooked", messages=[{"answers": each} for each in scripts])
        await system.client.retire_receiver("hook")
    leaves = sorted(await system.jobs(root_id=job.id, receiver="hook"), key=lambda leaf: leaf.seq)
    assert [(leaf.status, leaf.attempt) for leaf in leaves] == [("done", 1), ("done", 2), ("error", 1), ("error", 3)]
    assert {headers["Idempotency-Key"] for headers, _ in target.calls} == {leaf.id for leaf in leaves}


async def test_an_http_receiver_can_take_batches_and_only_the_bad_messages_fail(system):
    def answer(_, body):
        refusals = [each["data"] for each in json.loads(body) if each.get("data")]
        return max(refusals, default=200)

    async with Target(answer) as target:
        name = unique("in-bulk")
        await system.client.put_receiver(name, channel=name, url=target.url, batch_size=10, max_attempts=1)
        root = (await system.client.start("outside", external=True)).id
        messages = [{"data": 0}] * 17 + [{"text": "<a/>", "key": "k"}, {"data": 422}, {"data": 207}]
        await system.client.publish(root, "s", name, messages)
        closed = {"type": "source.closed", "root": root, "source": "s", "channel": name, "messages": 20}
        ended = {"type": "job.finished", "root": root, "sources": 1}
        await system.client.report([closed | {"status": "done"}, ended | {"status": "done"}])
        assert (await system.client.wait(root, 60)).receivers[name].counts == {"done": 18, "error": 2}
        await system.client.retire_receiver(name)
    leaves = {leaf.seq: leaf for leaf in await system.jobs(root_id=root, receiver=name)}
    assert {seq for seq, leaf in leaves.items() if leaf.status == "error"} == {18, 19}
    batches = [json.loads(body) for _, body in target.calls]
    assert 1 < max(map(len, batches)) <= 10
    assert {"id": leaves[17].id, "key": "k", "attempt": 1, "text": "<a/>"} in itertools.chain(*batches)


async def test_retry_after_is_honoured_and_costs_no_attempt(system):
    times, calls = [], itertools.count()

    def answer(*_):
        times.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "1"}) if next(calls) < 2 else 200

    async with Target(answer) as target:
        await system.client.put_receiver("choosy", channel="choosy", url=target.url, max_attempts=1)
        job = await system.run("publish", channel="choosy", messages=[{}])
        await system.client.retire_receiver("choosy")
    assert (job.status, [later - earlier >= 0.99 for earlier, later in itertools.pairwise(times)]) == (
        "done",
        [True] * 2,
    )


def test_retry_after_may_be_any_date_of_http_whatever_the_local_zone(monkeypatch):
    later = time.gmtime(time.time() + 1000)
    dates = [time.strftime("%a, %d %b %Y %H:%M:%S GMT", later), time.asctime(later)]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-8")
        time.tzset()
        waits = [seconds_to_wait(date) for date in dates]
    time.tzset()
    assert waits == [pytest.approx(1000, abs=100)] * 2
    assert [seconds_to_wait(bad) for bad in ("soon", "", f"Mon, 01 Jan {10**20} 00:00:00 GMT")] == [None] * 3


async def test_plain_records_become_trees_on_a_channel_that_adopts_them(system):
    await system.client.put_channel("legacy", adopt=True)
    system.produce("data.legacy", {"legacy": {"refuse": "not yet", "until": "adopted"}}, key="k1")
    system.produce("data.legacy", {}, key="k2")

    async def ended():
        jobs = await system.jobs(flow="legacy", kind="main")
        return len(jobs) == 2 and all(job.final for job in jobs) and sorted(jobs, key=lambda job: job.status)

    done, failed = await until(ended)
    assert (done.launch, done.counts["done"], failed.error) == ("event", 3, "subjobs failed: 1 at legacy")
    [leaf, _] = await system.jobs(root_id=done.id, kind="receiver")
    assert await system.client.request_data(leaf.id) == b"{}"
    [same] = await system.client.adopt("legacy", [(done.metadata["partition"], done.metadata["offset"])])
    assert same.root == done.id
    system.open_gate("adopted")
    await system.client.retry(failed.id)
    assert (await system.client.wait(failed.id, 60)).status == "done"


async def test_a_rejected_record_can_be_mended_and_replayed(system):
    job = await system.client.start("mended", external=True)
    event = {"type": "job.finished", "root": job.id, "sources": 0, "status": "done"}
    system.produce("events", event | {"status": "fine"})

    async def listed():
        return [record async for record in system.client.rejected() if job.id in (record.value or "")]

    [record] = await until(listed)
    assert "status" in record.reason
    await system.client.replay_rejected(record.id, value=json.dumps(event))
    assert ((await system.client.wait(job.id, 60)).status, await listed()) == ("done", [])
