"""Python flows and receivers, end to end."""

import asyncio

import pytest
from support.system import TOKEN, until

from anabranch.sdk import AnabranchError, BlockingClient


def nonzero(counts):
    return {status: count for status, count in counts.items() if count}


async def test_a_tree_is_done_when_every_message_reached_every_receiver(system):
    started = await system.client.start("publish", {"messages": [{"key": "a"}, {}]}, priority=7, metadata={"by": "t"})
    job = await system.client.wait(started.id)

    assert (job.status, job.kind, job.launch, job.attempt, job.robot) == ("done", "main", "manual", 1, "worker")
    assert (job.result, job.metadata, job.error, job.waiting_for) == ({"published": 2}, {"by": "t"}, None, [])
    assert nonzero(job.counts) == {"done": 5}
    assert job.created_at <= job.started_at <= job.finished_at
    assert job.duration == pytest.approx((job.finished_at - job.started_at).total_seconds())
    [source] = await system.jobs(parent_id=job.id)
    assert (source.name, source.channel, source.messages, source.launch) == ("registry", "scripted", 2, "subjob")
    assert [entry.text for entry in await system.client.job_log(source.id)][:2] == ["started", "ended done"]
    leaves = await system.jobs(parent_id=source.id)
    assert {(leaf.name, leaf.seq, leaf.key) for leaf in leaves} == {
        ("crm", 0, "a"),
        ("crm", 1, None),
        ("erp", 0, "a"),
        ("erp", 1, None),
    }
    assert {(leaf.root_id, leaf.flow, leaf.priority) for leaf in leaves} == {(job.id, "publish", 7)}
    assert {(leaf.parent_id, leaf.kind, leaf.department) for leaf in leaves} == {(source.id, "receiver", "default")}
    assert sorted(entry["id"] for entry in system.ledger(job.id)) == sorted(leaf.id for leaf in leaves)


async def test_sources_are_open_side_by_side_and_their_messages_do_not_wait_for_the_close(system):
    job = await system.client.start("two-sources", {"gate": "side-by-side"})
    await system.job_when(job.id, lambda job: nonzero(job.counts) == {"running": 2, "done": 4})
    system.open_gate("side-by-side")
    job = await system.client.wait(job.id)
    assert (job.status, nonzero(job.counts), job.priority) == ("done", {"done": 6}, 5)


async def test_a_source_of_no_messages_is_done(system):
    job = await system.run("publish", messages=[])
    assert (job.status, nonzero(job.counts)) == ("done", {"done": 1})


async def test_publishing_to_a_channel_without_a_receiver_is_an_error(system):
    job = await system.run("publish", messages=[{}], channel="misspelt")
    advice = "start a worker that has one, or register one"
    assert (job.status, job.error) == ("error", f"NoReceiverError: channel 'misspelt' has no receiver: {advice}")


@pytest.mark.parametrize(
    ("script", "root", "status", "attempts", "error"),
    [
        ({"flaky": 2}, "done", "done", 3, None),
        ({"flaky": 3}, "error", "error", 3, "ConnectionError: the target hung up"),
        ({"refuse": "no such\0customer"}, "error", "error", 1, "no such\0customer"),
        ({"skip": "known"}, "done", "skipped", 1, None),
        ({"exit": True}, "error", "error", 3, "SystemExit: 3"),
    ],
)
async def test_what_a_handler_raises_decides_its_status_and_attempts(system, script, root, status, attempts, error):
    job = await system.run("publish", messages=[{"crm": script}])
    [leaf] = await system.jobs(root_id=job.id, receiver="crm")
    assert (job.status, leaf.status, leaf.attempt, leaf.error) == (root, status, attempts, error)
    assert [e["attempt"] for e in system.ledger(job.id) if e["receiver"] == "crm"] == list(range(1, attempts + 1))
    assert job.receivers["erp"].counts == {"done": 1}


async def test_large_integers_and_nul_survive_in_payloads_parameters_and_results(system):
    payload = {"n": 9007199254740993, "huge": 10**30, "text": "a\0b Привет 你好"}
    job = await system.run("publish", messages=[payload | {"crm": {"result": payload}}])
    [leaf] = await system.jobs(root_id=job.id, receiver="crm")
    assert leaf.result == payload
    assert all(payload.items() <= entry["data"].items() for entry in system.ledger(job.id))
    assert payload.items() <= job.params["messages"][0].items()
    assert b'{"n":9007199254740993,"huge":1000000000000000000000000000000,' in await system.client.request_data(leaf.id)


@pytest.mark.parametrize("catch", [False, True])
async def test_an_oversized_message_fails_its_source_and_names_the_limit(system, catch):
    job = await system.run("oversized", catch=catch)
    [source] = await system.jobs(parent_id=job.id)
    assert (job.status, source.status, source.messages) == ("error", "error", 1)
    assert "the limit is 1,000,000 bytes" in source.error
    assert nonzero(source.counts) == {"done": 2}


async def test_a_failed_source_still_waits_for_what_it_published(system):
    job = await system.client.start("publish", {"messages": [{"crm": {"wait": "late"}}], "then": "boom"})
    job = await system.job_when(job.id, lambda job: job.waiting_for == ["sources: 0 of 1", "crm: 0 of 1"])
    assert job.status == "running"
    system.open_gate("late")
    job = await system.client.wait(job.id)
    assert (job.status, job.error) == ("error", "ValueError: boom")


async def test_a_source_left_open_fails(system):
    job = await system.run("forgets-to-close")
    [source] = await system.jobs(parent_id=job.id)
    assert job.status == "error"
    assert "still open" in source.error


async def test_a_key_waits_for_its_earlier_message_and_other_keys_go_on(system):
    first = {"key": "k", "crm": {"wait": "key", "flaky": 1}}
    others = [{"key": f"other-{n}"} for n in range(40)]
    job = await system.client.start("publish", {"messages": [first, {"key": "k"}, *others]})
    await system.job_when(job.id, lambda job: job.receivers.get("crm") and job.counts["running"] == 2)
    job = await system.job_when(job.id, lambda job: job.waiting_for[-1:] == ["crm: 40 of 42"])
    assert job.receivers["crm"].counts == {"running": 1, "done": 40}
    system.open_gate("key")
    assert (await system.client.wait(job.id)).status == "done"
    of_key = [(e["seq"], e["attempt"]) for e in system.ledger(job.id) if (e["receiver"], e["key"]) == ("crm", "k")]
    assert of_key == [(0, 1), (0, 2), (1, 1)]


async def test_typed_messages_are_validated_and_an_invalid_one_is_not_retried(system):
    job = await system.run("publish", channel="typed", messages=[{"id": "7"}, {"id": "seven"}])
    [bad] = await system.jobs(root_id=job.id, kind="receiver", status="error")
    assert (bad.seq, bad.attempt) == (1, 1)
    assert bad.error.startswith("invalid payload: id: Input should be a valid integer")
    assert bad.started_at == bad.finished_at  # Which tells that a repeat of it undoes no later message.
    assert [entry["id_type"] for entry in system.ledger(job.id)] == ["int"]


async def test_a_plain_flow_gets_typed_parameters_and_publishes_bytes_as_they_are(system):
    job = await system.run("plain", day="2026-03-01")
    assert (job.status, job.metadata) == ("done", {"weekday": 7})
    assert {entry["data"] for entry in system.ledger(job.id)} == {f"<day n='{n}'>01.03.2026</day>" for n in (0, 1)}


async def test_a_handler_past_its_timeout_fails(system):
    job = await system.run("publish", channel="hasty", messages=[{}])
    [leaf] = await system.jobs(root_id=job.id, kind="receiver")
    assert (leaf.status, leaf.attempt) == ("error", 2)
    assert "timeout of 0.2 s" in leaf.error


async def test_a_key_does_not_go_on_beside_a_thread_that_timed_out(system):
    job = await system.client.start("publish", {"channel": "stuck", "messages": [{"key": "k", "gate": "thread"}] * 2})
    await system.job_when(job.id, lambda job: job.counts["error"] == 1)
    system.open_gate("thread")
    await system.client.wait(job.id)
    await until(lambda: len(system.ledger(job.id)) == 4)
    assert [(e["seq"], e["phase"]) for e in system.ledger(job.id)] == [
        (0, "begin"),
        (0, "end"),
        (1, "begin"),
        (1, "end"),
    ]


async def test_a_receiver_opens_sources_of_its_own_afresh_on_each_attempt(system):
    grandchild = {"erp": {"refuse": "not yet", "until": "deep"}}
    job = await system.run("publish", messages=[{"crm": {"flaky": 1, "publish": [{"erp": {"publish": [grandchild]}}]}}])
    assert (job.status, nonzero(job.counts)) == ("error", {"done": 5, "error": 10})

    system.open_gate("deep")
    assert (await system.client.retry(job.id)).retried == 2, "each attempt's message counts"
    job = await system.client.wait(job.id)
    assert (job.status, nonzero(job.counts)) == ("done", {"done": 15})
    assert len(await system.jobs(root_id=job.id, kind="source")) >= 4, "the first attempt's source stays visible"


async def test_subscribers_see_every_change_in_order(system):
    job = await system.client.start("publish", {"messages": [{"crm": {"wait": "seen"}}]})
    await system.job_when(job.id, lambda job: "crm" in job.receivers and job.receivers["crm"].counts.get("running"))
    system.open_gate("seen")
    await system.client.wait(job.id)
    changes = await system.changes(job.id)

    def history(name):
        return [
            (change["previous"], change["status"], change["version"]) for change in changes if change["name"] == name
        ]

    assert history("publish") == [(None, "new", 1), ("new", "running", 2), ("running", "done", 3)]
    assert history("crm") == [(None, "running", 1), ("running", "done", 2)]
    assert (changes[-1]["job_id"], changes[-1]["parent_id"], changes[-1]["kind"]) == (job.id, None, "main")
    fields = {"job_id", "root_id", "parent_id", "kind", "flow", "name", "status", "previous", "version", "at"}
    assert all(change.keys() == fields for change in changes)


async def test_the_blocking_client_does_the_same(system):
    def use():
        with BlockingClient(system.url, TOKEN) as client:
            job = client.wait(client.start("publish", {"messages": [{}]}).id)
            with pytest.raises(AnabranchError) as refusal:
                client.job("nonsense")
            return job.status, len(list(client.jobs(root_id=job.id, limit=1))), refusal.value.code

    assert await asyncio.to_thread(use) == ("done", 4, "job_not_found")
