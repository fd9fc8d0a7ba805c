"""An operator's second click, and second thoughts."""

import json
from pathlib import Path

import pytest
from support.kafka import KafkaTeam
from support.system import PATIENCE, move_clock, until
from support.targets import unique

from anabranch.schemas.jobs.ids import JobId
from anabranch.schemas.jobs.operator_actions import REPEAT_SECONDS
from anabranch.schemas.kafka.records import ROOT, SEQ, SOURCE, Content, position
from anabranch.sdk import AnabranchError
from anabranch.services.api.bodies import LISTS
from anabranch.store.jobs import retries
from anabranch.store.jobs.job_rows import read_leaf
from anabranch.store.kafka.stored_messages import Redelivery


async def refusal(retry):
    with pytest.raises(AnabranchError) as raised:
        await retry
    return raised.value.code


async def test_a_second_click_on_retry_runs_nothing_twice(bare):
    await bare.start("api", "rollup", "dispatcher", worker="resuming")
    client, name = bare.client, unique("flow")

    await client.put_flow(name)
    await client.register_robot(name, flows=[name])
    job = await client.start(name)
    await client.abort(job.id)
    assert (await client.retry(job.id)).retried == 1
    [taken] = (await client.take_jobs(name)).items
    assert await refusal(client.retry(job.id)) == "already_retried", "it runs, and does not hang"
    report = f'{{"root": "{taken.root}", "status": "done", "sources": 0, "result": 1.123456789012345678}}'
    await bare.call("POST", f"robots/{name}/finish", data=report, headers={"Content-Type": "application/json"})
    assert (await client.job(job.id)).result == "1.123456789012345678"
    assert await refusal(client.retry(job.id)) == await refusal(client.retry(job.id, rerun=True)) == "already_retried"
    assert (await client.bulk("retry", ids=[job.id])).refused == {"already_retried": 1}
    assert (await client.retry(job.id, force=True)).retried == 1

    job = await bare.run("sends", messages=[{"fails_until": "never"}])
    [leaf] = await bare.jobs(root_id=job.id, kind="receiver")
    await client.retry(leaf.id, data={"wait": "go"})
    assert await refusal(client.retry(leaf.id, data={"wait": "go"})) == "already_retried"
    bare.open_gate("go")
    assert (await client.wait(job.id, PATIENCE)).status == "done"
    assert len(bare.ledger(job.id)) == 1

    await bare.stop("worker")
    await move_clock(bare.database, 2 * REPEAT_SECONDS)
    assert (await client.retry(leaf.id, data={"v": 1})).retried == 1, "a later retry of a `done` job is meant"
    await move_clock(bare.database, 4 * REPEAT_SECONDS)
    assert await refusal(client.retry(leaf.id, data={"v": 2})) == "already_retried", "the first is still on its way"
    assert await client.request_data(leaf.id, mended=True) == b'{"v":1}'


async def test_a_second_abort_and_retry_keep_the_order_of_keys_and_no_redelivery_lifts_an_abort(bare):
    """The test is the receiver, so that it can leave a retry queued across the second abort."""
    await bare.start("api", "rollup")
    client, name = bare.client, unique("outside")
    await client.put_receiver(name, channel=name)
    job = await client.start("outside", external=True)
    await client.publish(job.id, "s", name, [{"key": "k", "data": seq} for seq in range(3)])
    source, records = {"root": job.id, "source": "s"}, bare.read(f"data.{name}")
    closed = source | {"type": "source.closed", "channel": name, "messages": 3, "status": "done"}
    await client.report([closed, {"type": "job.finished", "root": job.id, "sources": 1, "status": "done"}])
    await bare.job_when(job.id, lambda job: f"{name}: 0 of 3" in job.waiting_for)
    root = JobId.parse(job.id).root

    async def leaves():
        rows = await bare.database.fetch("select * from anabranch.receiver_jobs order by seq")
        return {row["seq"]: read_leaf(row) for row in rows}

    async def drop(seq):
        run = (await leaves())[seq].run if seq in await leaves() else 0
        event = {"type": "receiver.finished", "receiver": name, "seq": seq, "run": run, "key": "k", "dropped": True}
        at = position(records[seq].partition(), records[seq].offset())
        await client.report([source | event | {"status": "aborted", "position": at}])

        async def is_dropped():
            return (leaf := (await leaves()).get(seq)) and leaf.outcome.dropped

        await until(is_dropped)

    async def due():
        return sorted(leaf.id.seq for leaf in await retries.read_redeliveries_due(bare.database, root))

    await client.abort(job.id)
    await drop(0)
    await drop(1)
    assert (await client.retry(job.id)).retried == 2
    await client.abort(job.id)
    await drop(0)
    await drop(2)
    retried = await client.retry(job.id)
    assert (retried.retried, retried.refused) == (2, {})
    assert await due() == [0], "message 2 must not pass message 1, which is still queued"
    await drop(1)
    assert await due() == [0, 1, 2]

    read = [Redelivery(leaf, Content(key=b"k", value=b"0"), leaf.position) for leaf in (await leaves()).values()]
    await client.abort(job.id)
    assert await retries.redeliver(bare.database, "c", read, None) == 0
    assert (await client.job(job.id)).status == "aborted"


async def test_a_new_worker_goes_on_dropping_where_an_earlier_one_began_before_the_rollup_knew(bare):
    await bare.start("api", "rollup", "dispatcher", worker="resuming")
    await bare.stop("worker")
    job = await bare.client.start("outside", external=True)
    source = {"root": job.id, "source": "s", "channel": "numbers"}
    await bare.client.report([source | {"type": "source.closed", "messages": 2, "status": "done"}])
    await bare.job_when(job.id, lambda job: "counter: 0 of 2" in job.waiting_for)
    await bare.client.abort(job.id)
    await bare.stop("rollup")

    async def deliver_to_a_new_worker(seq):
        reports = len(bare.read("events"))
        bare.produce("data.numbers", {}, key=b"k", headers={ROOT: job.id, SOURCE: "s", SEQ: str(seq)})
        await bare.start(worker="resuming")
        await until(lambda: len(bare.read("events")) > reports)

    await deliver_to_a_new_worker(0)
    await bare.stop("worker")
    await bare.client.retry(job.id)
    await deliver_to_a_new_worker(1)
    assert bare.ledger(job.id) == [], "message 1 must not pass message 0, which has yet to be sent again"
    await bare.start("rollup")
    await until(lambda: len(bare.ledger(job.id)) == 2)
    assert [entry["seq"] for entry in bare.ledger(job.id)] == [0, 1]


async def test_a_done_message_whose_repeat_is_dropped_is_no_longer_done_even_if_the_abort_was_resolved(bare):
    await bare.start("api", "rollup", "dispatcher", worker="resuming")
    client = bare.client
    await bare.run("sends", messages=[{"key": "k", "street": "old"}], channel="addresses")
    job = await client.start("outside", external=True)
    await client.publish(job.id, "s", "addresses", [{"key": "k", "data": {"street": "new"}}])
    await client.report([{"type": "job.finished", "root": job.id, "sources": 1, "status": "done"}])
    await bare.job_when(job.id, lambda job: "sources: 0 of 1" in job.waiting_for)
    await until(lambda: bare.jobs(root_id=job.id, kind="receiver", status="done"))
    await bare.stop("worker")
    KafkaTeam(bare).uncommit("directory", "addresses")
    [source] = await bare.jobs(root_id=job.id, kind="source")
    await client.abort(source.id)
    await client.resolve(job.id, "the rest was entered by hand")
    assert (await client.job(job.id)).status == "done"

    def streets():
        return [entry["data"]["street"] for entry in bare.ledger()]

    await bare.start(worker="resuming")
    await bare.job_when(job.id, lambda job: job.counts["done"] == 0)
    assert (streets(), (await client.job(job.id)).status) == (["old", "new", "old"], "aborted")
    assert (await client.retry(job.id)).retried == 1
    assert (await client.wait(job.id, PATIENCE)).status == "done"
    assert streets() == ["old", "new", "old", "new"]


async def test_a_dropped_repeat_below_a_source_that_had_ended_is_sent_again_unless_it_is_deleted(bare):
    await bare.start("api", "rollup", "dispatcher", worker="resuming")
    client, jobs = bare.client, {}
    for deleted in "nothing", "source", "receiver":
        jobs[deleted] = job = (await client.start("outside", external=True)).id
        await client.publish(job, "s", "addresses", [{"key": deleted, "data": {}}])
        closed = {"type": "source.closed", "root": job, "source": "s", "channel": "addresses", "messages": 1}
        await client.report([closed | {"status": "done"}])
        await until(lambda job=job: bare.jobs(root_id=job, kind="source", status="done"))
    await bare.stop("worker")
    KafkaTeam(bare).uncommit("directory", "addresses")
    for deleted, job in jobs.items():
        await client.abort(job)
        if deleted != "nothing":
            [subjob] = await bare.jobs(root_id=job, kind=deleted)
            await client.delete(subjob.id)
        await client.resolve(job, "the rest was entered by hand")

    await bare.start(worker="resuming")
    await until(lambda: len(bare.ledger(jobs["nothing"])) == 2)
    for job in jobs["source"], jobs["receiver"]:
        await bare.job_when(job, lambda job: job.status == "aborted")
        await client.resolve(job, "so was this")
        assert ((await client.job(job)).status, len(bare.ledger(job))) == ("skipped", 1)


@pytest.mark.parametrize("path", ["jobs", "jobs/count", "changes", "/jobs"])
async def test_a_filter_with_several_values_is_refused_where_only_the_last_would_count(system, path):
    status, body = await system.call("GET", f"{path}?flow=one&flow=other", headers={"Accept": "application/json"})
    assert (status, "'flow' takes one value" in str(body)) == (422, True)


def test_the_parameters_that_may_be_repeated_are_those_that_take_a_list():
    described = json.loads((Path(__file__).parents[3] / "docs/reference/openapi.json").read_text())
    operations = [operation for path in described["paths"].values() for operation in path.values()]
    parameters = [each for operation in operations for each in operation.get("parameters", ())]
    assert {each["name"] for each in parameters if "'array'" in str(each["schema"])} == LISTS


async def test_a_mended_payload_that_is_no_longer_json_or_not_utf_8_is_refused(system, client, tmp_path):
    job = await system.run("publish", messages=[{"crm": {"refuse": "no"}}])
    [failed] = await system.jobs(root_id=job.id, kind="receiver", status="error")
    for text in "", '{"name": "Ben",}':
        with pytest.raises(AnabranchError, match="the mended one is not JSON"):
            await client.retry(failed.id, text=text)
    (file := tmp_path / "ben.json").write_text("{}", encoding="utf-16")
    status, _, errors = await system.command("jobs", "retry", failed.id, "--payload", str(file))
    assert (status, errors.endswith("save it as UTF-8\n")) == (1, True)
    assert await client.job(failed.id) == failed
