"""Retries and replays that a worker gets a second time, or two at once."""

import contextlib
from unittest.mock import ANY

import pytest
from confluent_kafka import Producer
from support.kafka import KafkaTeam
from support.repeats import repeating_system, statuses
from support.system import until

from anabranch.store.kafka.topics import channel_recreated


@pytest.fixture
async def own(servers, tmp_path):
    async with repeating_system(servers, tmp_path) as system:
        yield system


@pytest.mark.parametrize("force", [False, True])
async def test_a_replay_goes_on_from_the_message_in_which_its_worker_died(own, force):
    """No call before it was slow, and none gave the worker's loop a turn in which to report."""
    job = await own.run("bulk", count=4, keys=1)
    await own.start(crm="dying_crm")
    replay = await own.client.replay("crm", job_id=job.id, force=force)
    await until(lambda: len(own.ledger(replay.id)) == 3)
    own.kill("crm")
    own.open_gate("living")
    await own.start(crm="dying_crm")
    await own.job_when(replay.id, lambda job: job.status == "done")
    assert [entry["seq"] for entry in own.ledger(replay.id)] == [0, 1, 2, 2, 3]
    assert await statuses(own, replay) == [("done", None)] * 4


async def test_a_forced_retry_that_has_ended_does_not_write_over_what_came_after_it(own):
    team, job = KafkaTeam(own), await own.run("bulk", count=2, keys=1)
    for subjob in sorted(await own.jobs(root_id=job.id, kind="receiver"), key=lambda each: each.seq):
        await own.client.retry(subjob.id, force=subjob.seq == 0)
        await own.job_when(job.id, lambda job: job.status == "done")
    await own.run("bulk", count=1, keys=1)
    await own.stop("erp")
    handled = own.ledger()
    team.uncommit("erp", "retry.erp")
    await own.start(erp="erp")
    await until(lambda: team.committed("erp", "retry.erp") == 2)
    assert own.ledger() == handled


@pytest.mark.parametrize("force", [False, True])
async def test_a_second_retry_runs_though_the_first_began_after_it_was_asked_for(own, force):
    """Without `force`, the second can be asked for once the first has ended, even if that is not committed."""
    job = await own.run("bulk", count=1, keys=1)
    [subjob] = await own.jobs(root_id=job.id, kind="receiver")
    own.open_gate("refusing")
    await own.client.retry(subjob.id, force=True)
    await own.job_when(job.id, lambda job: job.status == "error")
    await own.stop("erp")
    KafkaTeam(own).uncommit("erp", "retry.erp")
    await own.stop("dispatcher")
    await own.stop("rollup")
    await own.client.retry(subjob.id, force=force, data=7)
    async with retry_held_back(own):
        await own.start("rollup", "dispatcher", erp="erp")
        await all_folded(own, 1)
        assert (len(own.ledger(job.id)), (await own.client.job(job.id)).status) == (1 + 3, "running")
    await own.job_when(job.id, lambda job: job.status == "done")
    assert len(own.ledger(job.id)) == 1 + 4


@contextlib.asynccontextmanager
async def retry_held_back(system):
    """The services that relay the outbox must be stopped."""
    [held] = await system.database.fetch("delete from anabranch.outbox where topic = 'retry.erp' returning *")
    yield
    places = ", ".join(f"${n + 1}" for n in range(len(held)))
    await system.database.fetch(f"insert into anabranch.outbox overriding system value values ({places})", *held)


async def refused_and_not_committed(system):
    system.open_gate("refusing")
    job = await system.run("bulk", count=1, keys=1)
    [subjob] = await system.jobs(root_id=job.id, kind="receiver", status="error")
    await system.stop("erp")
    KafkaTeam(system).uncommit("erp", "bulk")
    (system.folder / "gate-refusing").unlink()
    return job, subjob


def payloads(system, job):
    return [entry["data"] for entry in system.ledger(job.id) if entry["receiver"] == "erp"]


async def test_a_repeat_from_the_channel_does_not_undo_a_mended_payload(own):
    job, subjob = await refused_and_not_committed(own)
    await own.client.retry(subjob.id, data=1)
    await until(lambda: own.read("retry.erp"))
    await own.start(erp="repeating_erp")
    await until(lambda: KafkaTeam(own).committed("erp", "bulk") == 1)
    await own.job_when(job.id, lambda job: job.status == "done")
    assert payloads(own, job) in ([0, 1], [0, 1, 1])


@pytest.mark.parametrize("mended", [False, True])
async def test_a_worker_that_cannot_read_the_mends_waits_only_if_there_were_retries(own, mended):
    job, subjob = await refused_and_not_committed(own)
    if mended:
        await own.client.retry(subjob.id, data=1)
        await own.start(erp="repeating_erp")
        await all_folded(own, 1)
        await own.stop("erp")
        KafkaTeam(own).uncommit("erp", "bulk")
    before = len(payloads(own, job))
    waits = "select count(*) from pg_locks where relation = 'anabranch.mended_payloads'::regclass and not granted"
    async with own.database.transaction() as connection:
        await connection.execute("lock table anabranch.mended_payloads")
        await own.start(erp="repeating_erp")
        if mended:
            await until(lambda: "could not read its mended" in (own.folder / "erp.log").read_text())
            await until(lambda: own.database.fetchval(waits))
        else:
            await until(lambda: len(payloads(own, job)) > before)
    await until(lambda: KafkaTeam(own).committed("erp", "bulk") == 1)
    assert payloads(own, job)[before:] == [int(mended)]


@pytest.mark.parametrize("keys", [0, 2])
async def test_only_a_retry_waits_while_the_mends_cannot_be_read(own, keys):
    job = await own.run("bulk", count=2, keys=keys)
    [subjob] = [each for each in await own.jobs(root_id=job.id, kind="receiver") if each.seq == 1]
    await own.client.retry(subjob.id, data=7)
    await all_folded(own, 1)
    [record] = own.read("retry.erp")
    waits = "select count(*) from pg_locks where relation = 'anabranch.mended_payloads'::regclass and not granted"
    async with own.database.transaction() as connection:
        await connection.execute("lock table anabranch.mended_payloads")
        own.produce("retry.erp", record.value(), key=record.key(), headers=record.headers())
        await until(lambda: own.database.fetchval(waits))
        other = await own.client.start("bulk", {"count": 1, "keys": keys})
        await until(lambda: payloads(own, other))
        assert payloads(own, job)[2:] == [7]
    await all_folded(own, 2)
    assert payloads(own, job)[2:] == ([7] if keys else [7, 7])


async def test_a_second_copy_of_a_replay_without_a_key_has_the_mended_payload(own):
    job = await own.run("bulk", count=1, keys=0)
    replay = await own.client.replay("erp", job_id=job.id)
    await own.job_when(replay.id, lambda job: job.status == "done")
    [record], [subjob] = own.read("retry.erp"), await own.jobs(root_id=job.id, kind="receiver")
    await own.client.retry(subjob.id, data=7)
    await all_folded(own, 2)
    own.produce("retry.erp", record.value(), headers=record.headers())
    await all_folded(own, 3)
    assert payloads(own, replay) == [0, 7]


async def test_match_judges_a_repeat_from_the_channel_by_its_mended_payload(own):
    await own.stop("erp")
    await own.start(erp="matching_erp")
    job, subjob = await refused_and_not_committed(own)
    await own.client.retry(subjob.id, data={"region": "DE"})
    await own.start(erp="matching_erp")
    await until(lambda: KafkaTeam(own).committed("erp", "bulk") == 1)
    await all_folded(own, 1)
    assert await statuses(own, job) == [("done", None)]


@pytest.mark.parametrize(("data", "after"), [({}, []), ({"data": 1}, [1])])
async def test_a_repeat_from_the_channel_stands_for_a_retry_unless_that_is_mended(own, data, after):
    job, subjob = await refused_and_not_committed(own)
    await own.stop("dispatcher")
    await own.stop("rollup")
    await own.client.retry(subjob.id, **data)
    async with retry_held_back(own):
        await own.start("rollup", "dispatcher", erp="repeating_erp")
        await until(lambda: KafkaTeam(own).committed("erp", "bulk") == 1)
        await all_folded(own, 0)
        assert (await own.client.job(job.id)).status == "running"
    await own.job_when(job.id, lambda job: job.status == "done")
    assert payloads(own, job)[2:] == after


async def test_a_replay_and_a_retry_of_it_send_the_latest_mended_payload(own):
    job = await own.run("bulk", count=1, keys=1)
    for payload in 1, 7:
        [subjob] = await own.jobs(root_id=job.id, kind="receiver")
        await own.client.retry(subjob.id, force=True, data=payload)
        await own.job_when(job.id, lambda job: job.status == "done")
    replay = await own.client.replay("erp", job_id=job.id)
    await own.job_when(replay.id, lambda job: job.status == "done")
    [subjob] = await own.jobs(root_id=replay.id, kind="receiver")
    await own.client.retry(subjob.id, force=True)
    await own.job_when(replay.id, lambda job: job.status == "done")
    assert payloads(own, replay) == [7, 7]


async def test_a_mend_of_either_subjob_of_a_replayed_message_is_for_both(own):
    async def retry(tree, **options):
        [subjob] = await own.jobs(root_id=tree.id, kind="receiver")
        await own.client.retry(subjob.id, force=True, **options)
        await own.job_when(tree.id, lambda job: job.status == "done")
        return payloads(own, tree)[-1], (await own.call("GET", f"jobs/{subjob.id}/request"))[1]

    job = await own.run("bulk", count=1, keys=1)
    replay = await own.client.replay("erp", job_id=job.id)
    await own.job_when(replay.id, lambda job: job.status == "done")
    assert await retry(replay, data=1) == await retry(job) == (1, b"0")
    assert await retry(job, data=7) == await retry(replay) == (7, b"0")
    await retry(replay, data=8)
    await own.stop("erp")
    KafkaTeam(own).uncommit("erp", "bulk")
    await own.start(erp="repeating_erp")
    await until(lambda: KafkaTeam(own).committed("erp", "bulk") == 1)
    assert payloads(own, job) == [0, 1, 7, 8]


async def test_a_mend_without_a_key_waits_for_a_replay_that_has_the_old_payload(own):
    job = await own.run("bulk", count=3, keys=0)
    subjobs = sorted(await own.jobs(root_id=job.id, kind="receiver"), key=lambda each: each.seq)
    own.open_gate("repeating")
    replay = await own.client.replay("erp", job_id=job.id)
    await until(lambda: len(own.ledger(replay.id)) == 3)
    await own.client.retry(subjobs[2].id, data=-1)
    await own.client.retry(subjobs[1].id, data=-2)
    await until(lambda: -2 in payloads(own, job))
    assert -1 not in payloads(own, job)
    own.open_gate("never")
    await own.job_when(job.id, lambda job: job.status == "done")
    assert payloads(own, job)[3:] == [-2, -1]


async def test_a_replay_whose_forwarded_message_failed_is_not_repeated_over_a_mend(own):
    await own.stop("erp")
    await own.start(erp="forwarding_erp")
    job = await own.run("bulk", count=1, keys=1)
    own.open_gate("refusing")
    replay = await own.client.replay("erp", job_id=job.id)
    await own.job_when(replay.id, lambda job: job.status == "error")
    (own.folder / "gate-refusing").unlink()
    [subjob] = await own.jobs(root_id=job.id, receiver="erp")
    await own.client.retry(subjob.id, data=7)
    await own.job_when(job.id, lambda job: job.status == "done")
    await deliver_the_retries_again(own, 2, "forwarding_erp")
    assert payloads(own, replay) == [0, 7]


async def test_an_identical_message_of_a_recreated_topic_does_not_get_a_mended_payload(own):
    job = await own.run("bulk", count=1, keys=1)
    [subjob] = await own.jobs(root_id=job.id, kind="receiver")
    await own.client.retry(subjob.id, force=True, data=7)
    await own.job_when(job.id, lambda job: job.status == "done")
    await own.stop("erp")
    await KafkaTeam(own).recreate("data.bulk")
    await own.start(erp="repeating_erp")
    again = await own.run("bulk", count=1, keys=1)
    [subjob] = await own.jobs(root_id=again.id, kind="receiver")
    await own.client.retry(subjob.id, force=True)
    await own.job_when(again.id, lambda job: job.status == "done")
    assert await own.database.fetchval("select count(distinct position) from anabranch.receiver_jobs") == 1
    assert payloads(own, again) == [0, 0]


async def test_the_subjobs_of_a_message_share_its_mend_after_its_topic_is_recreated(own):
    own.open_gate("refusing")
    job = await own.run("bulk", count=1, keys=0)
    replay = await own.client.replay("erp", job_id=job.id)
    await own.job_when(replay.id, lambda job: job.status == "error")
    [subjob] = await own.jobs(root_id=replay.id, kind="receiver")
    await own.client.retry(subjob.id, data=7)
    await own.job_when(replay.id, lambda job: job.status == "done")
    await own.stop("erp")
    await KafkaTeam(own).recreate("data.bulk")
    await own.start(erp="repeating_erp")
    await until(lambda: channel_recreated(own.database, "bulk"))
    await own.client.retry(job.id)
    await own.job_when(job.id, lambda job: job.status == "done")
    assert payloads(own, job) == [0, 7]


async def test_a_failed_retry_stays_resolved_when_it_is_delivered_again(own):
    own.open_gate("refusing")
    job = await own.run("bulk", count=1, keys=1)
    [subjob] = await own.jobs(root_id=job.id, kind="receiver")
    await own.client.retry(subjob.id)
    await all_folded(own, 1)
    await own.client.resolve(subjob.id, "entered by hand")
    await deliver_the_retries_again(own, 1)
    assert ((await own.client.job(job.id)).status, payloads(own, job)) == ("done", [0, 0])


async def deliver_the_retries_again(system, count, app="repeating_erp"):
    team = KafkaTeam(system)
    await system.stop("erp")
    team.uncommit("erp", "retry.erp")
    await system.start(erp=app)
    await all_folded(system, count)


async def all_folded(system, retries):
    await until(lambda: KafkaTeam(system).committed("erp", "retry.erp") == retries)
    ends = len(system.read("events"))
    await until(lambda: system.database.fetchval("select sum(next_offset) >= $1 from anabranch.rollup_offsets", ends))


async def test_a_forced_retry_is_not_repeated_over_a_later_one_with_a_mended_payload(own):
    job = await own.run("bulk", count=1, keys=1)
    [subjob] = await own.jobs(root_id=job.id, kind="receiver")
    own.open_gate("refusing")
    await own.client.retry(subjob.id, force=True)
    await own.job_when(job.id, lambda job: job.status == "error")
    await own.client.retry(subjob.id, data=1)
    await own.job_when(job.id, lambda job: job.status == "done")
    await deliver_the_retries_again(own, 2)
    assert (len(own.ledger(job.id)), await statuses(own, job)) == (1 + 3, [("done", None)])


@pytest.mark.parametrize("force", [False, True])
async def test_a_replayed_message_that_failed_keeps_its_failure_when_it_is_delivered_again(own, force):
    await own.stop("erp")
    job = await own.client.start("bulk", {"count": 2, "keys": 1})
    await own.job_when(job.id, lambda job: "erp" in job.receivers and job.receivers["erp"].expected == 2)
    KafkaTeam(own).reset_to_end("erp", "bulk")
    own.open_gate("refusing")
    await own.start(erp="repeating_erp")
    replay = await own.client.replay("erp", job_id=job.id, force=force)
    await own.job_when(replay.id, lambda job: job.status == "error")
    before = await statuses(own, replay)
    await deliver_the_retries_again(own, 2)
    assert await statuses(own, replay) == before == [("error", ANY), ("done", None)]


async def test_a_forced_retry_whose_forwarded_message_failed_stands_when_it_is_delivered_again(own):
    await own.stop("erp")
    await own.start(erp="forwarding_erp")
    job = await own.run("bulk", count=2, keys=1)
    [first] = [each for each in await own.jobs(root_id=job.id, receiver="erp") if each.seq == 0]
    own.open_gate("refusing")
    await own.client.retry(first.id, force=True, rerun=True)
    await own.job_when(job.id, lambda job: job.status == "error")
    await deliver_the_retries_again(own, 1, "forwarding_erp")
    [refused] = await own.jobs(root_id=job.id, receiver="archive", status="error")
    await own.client.resolve(refused.id, "entered by hand")
    assert ((await own.client.job(job.id)).status, len(own.ledger(job.id))) == ("done", 1 + 3)


@pytest.mark.parametrize("force", [False, True])
async def test_a_replay_that_was_sent_to_kafka_twice_runs_once_and_keeps_its_failure(own, force):
    team = KafkaTeam(own)
    await own.stop("erp")
    job = await own.client.start("bulk", {"count": 2, "keys": 1})
    await own.job_when(job.id, lambda job: "erp" in job.receivers and job.receivers["erp"].expected == 2)
    team.reset_to_end("erp", "bulk")
    replay = await own.client.replay("erp", job_id=job.id, force=force)
    await until(lambda: len(own.read("retry.erp")) == 2)
    producer = Producer({"bootstrap.servers": own.kafka})
    for each in own.read("retry.erp"):
        producer.produce(each.topic(), each.value(), each.key(), each.partition(), headers=each.headers())
    assert producer.flush(30) == 0
    own.open_gate("refusing")
    await own.start(erp="repeating_erp")
    await all_folded(own, 4)
    assert [entry["seq"] for entry in own.ledger(replay.id)] == [0, 1]
    assert await statuses(own, replay) == [("error", ANY), ("done", None)]


async def test_the_later_of_two_retries_that_are_fetched_together_decides(own):
    job = await own.run("bulk", count=1, keys=1)
    [subjob] = await own.jobs(root_id=job.id, kind="receiver")
    await own.stop("erp")
    own.open_gate("refusing")
    for payload in 0, 1:
        await own.client.retry(subjob.id, force=True, data=payload)
    await until(lambda: len(own.read("retry.erp")) == 2)
    await own.start(erp="repeating_erp")
    await own.job_when(job.id, lambda job: job.status == "done")
    assert payloads(own, job)[-1] == 1
