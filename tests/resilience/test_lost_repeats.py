"""Kafka loses the rest of a key's repeats, after the first of them have run."""

from unittest.mock import ANY

import pytest
from support.kafka import KafkaTeam
from support.system import System, until
from support.targets import unique


@pytest.fixture
async def own(servers, tmp_path):
    async with System.create(servers, tmp_path, unique("repeats")) as system:
        await system.start("api", "rollup", "dispatcher", flows="source", erp="repeating_erp")
        yield system


async def statuses(system, job):
    subjobs = await system.jobs(root_id=job.id, kind="receiver")
    return [(each.status, each.error) for each in sorted(subjobs, key=lambda each: each.seq)]


async def lose(team, loss, topic="data.bulk"):
    if loss == "recreated":
        await team.recreate(topic)
    else:
        await until(lambda: team.is_empty("erp"))
        team.reset_to_end("erp", topic.removeprefix("data."))


async def checked(system):
    query = "select count(*) > 0 from anabranch.gaps where reader = 'erp' and repeats_checked = noticed"
    await until(lambda: system.database.fetchval(query))


@pytest.mark.parametrize("loss", ["recreated", "skipped"])
async def test_later_messages_of_a_key_fail_when_their_repeats_are_lost(own, loss):
    team, first, second = KafkaTeam(own), await own.run("bulk", count=4, keys=1), await own.run("bulk", count=1, keys=1)
    assert (first.status, second.status) == ("done", "done")
    await own.stop("erp")
    team.uncommit("erp", "bulk")
    own.open_gate("repeating")
    await own.start(erp="repeating_erp")
    await until(lambda: own.jobs(root_id=first.id, kind="receiver", status="running"))
    await until(lambda: own.database.fetchval("select sum(next_offset) = 2 from anabranch.group_offsets"))
    own.kill("erp")
    await lose(team, loss)
    await own.start(erp="erp")

    for job in first, second:
        await own.job_when(job.id, lambda job: job.status == "error")
    await checked(own)
    [undone] = await statuses(own, second)
    assert "an earlier message with its key ran again after it, and its own repeat was lost" in undone[1]
    assert await statuses(own, first) == [("done", None), ("done", None), ("error", ANY), undone]


@pytest.mark.parametrize("loss", ["recreated", "skipped"])
async def test_later_messages_of_a_key_fail_when_the_worker_died_before_it_reported_the_repeat(own, loss):
    team, job = KafkaTeam(own), await own.run("bulk", count=4, keys=1)
    await own.stop("erp")
    team.uncommit("erp", "bulk")
    own.open_gate("dying")
    await own.start(erp="repeating_erp")
    await until(lambda: len(own.ledger(job.id)) == 1 + 4 + 1)
    own.kill("erp")
    await lose(team, loss)
    await own.start(erp="erp")

    await own.job_when(job.id, lambda job: job.status == "error")
    await checked(own)
    [first, *later] = await statuses(own, job)
    assert first == ("done", None)
    assert [status for status, error in later if "may have run again after it" in error] == ["error"] * 3


async def test_later_messages_of_a_key_fail_when_the_worker_died_before_postgresql_knew_that_it_had_begun(own):
    team, job = KafkaTeam(own), await own.run("bulk", count=4, keys=1)
    await own.stop("erp")
    team.uncommit("erp", "bulk")
    own.open_gate("dying")
    async with own.database.transaction() as connection:
        await connection.execute("lock table anabranch.readings")
        await own.start(erp="repeating_erp")
        await until(lambda: len(own.ledger(job.id)) == 1 + 4 + 1)
        own.kill("erp")
        await own.database.fetch(
            "select pg_cancel_backend(pid) from pg_locks where not granted and database = "
            "(select oid from pg_database where datname = current_database())"
        )
    await lose(team, "recreated")
    await own.start(erp="erp")

    await checked(own)
    assert [status for status, _ in await statuses(own, job)] == ["done", "error", "error", "error"]


@pytest.mark.parametrize("loss", ["recreated", "skipped"])
async def test_later_messages_of_a_forced_replay_fail_when_the_worker_died_in_the_repeat_of_the_first(own, loss):
    team, job = KafkaTeam(own), await own.run("bulk", count=4, keys=1)
    replay = await own.client.replay("erp", job_id=job.id, force=True)
    await own.job_when(replay.id, lambda job: job.status == "done")
    await own.stop("erp")
    team.uncommit("erp", "retry.erp")
    own.open_gate("dying")
    await own.start(erp="repeating_erp")
    await until(lambda: len(own.ledger(replay.id)) == 4 + 1)
    own.kill("erp")
    await lose(team, loss, "retry.erp")
    await own.start(erp="erp")

    await checked(own)
    [_, *later] = await statuses(own, replay)
    assert [status for status, error in later if "ran again after it" in (error or "")] == ["error"] * 3
    assert (await own.client.job(replay.id)).status == "error"


async def test_a_key_ends_on_its_latest_retry_when_a_forced_one_before_it_is_repeated(own):
    team, job = KafkaTeam(own), await own.run("bulk", count=2, keys=1)
    subjobs = sorted(await own.jobs(root_id=job.id, kind="receiver"), key=lambda each: each.seq)
    for subjob in subjobs:
        await own.client.retry(subjob.id, force=subjob.seq == 0)
        await own.job_when(job.id, lambda job: job.status == "done")
    await own.stop("erp")
    team.uncommit("erp", "retry.erp")
    await own.start(erp="erp")
    await until(lambda: team.committed("erp", "retry.erp") == 2)
    assert [entry["seq"] for entry in own.ledger(job.id)[1:]] == [0, 1] * 3


async def test_where_a_worker_began_is_forgotten_once_it_is_passed(own):
    stored = "select count(*) from anabranch.readings"
    own.open_gate("repeating")
    await own.client.start("bulk", {"count": 4, "keys": 1})
    await until(lambda: own.database.fetchval(stored))
    own.open_gate("never")
    await until(lambda: own.database.fetchval(f"select ({stored}) = 0"))


async def test_no_caller_of_the_api_can_say_where_a_worker_began(own):
    job = await own.run("bulk", count=1, keys=1)
    event = {"type": "reading.began", "root": job.id, "receiver": "erp", "topic": "t", "partition": 0}
    status, problem = await own.call("POST", "events", json=[event | {"first": 0, "until": 1, "settled": ""}])
    assert (status, "only workers send" in str(problem)) == (422, True)


async def test_a_loss_leaves_alone_the_uncommitted_messages_that_nobody_began_to_repeat(own):
    team, job = KafkaTeam(own), await own.run("bulk", count=4, keys=1)
    await own.stop("erp")
    team.uncommit("erp", "bulk")
    await team.recreate("data.bulk")
    await own.start(erp="erp")
    later = await own.run("bulk", count=4, keys=1)
    await checked(own)
    assert [(await own.client.job(each.id)).status for each in (job, later)] == ["done", "done"]


async def test_a_loss_leaves_alone_the_keys_whose_repeats_all_ran(own):
    team, job = KafkaTeam(own), await own.run("bulk", count=40, keys=3)
    await own.stop("erp")
    team.uncommit("erp", "bulk")
    await own.start(erp="erp")
    await until(lambda: team.committed("erp", "bulk") == 40)
    await team.recreate("data.bulk")
    later = await own.run("bulk", count=4, keys=3)
    await checked(own)
    assert [(await own.client.job(each.id)).status for each in (job, later)] == ["done", "done"]
    assert len(own.ledger(job.id)) == 1 + 2 * 40


async def test_messages_fail_whose_first_run_is_reported_only_after_the_loss_was_checked(own):
    """The reports are those of a worker that froze before it had sent them all, and of the one that took over."""

    def report(seqs, run):
        rows = [[seq, "k", seq, now + 10 * run + seq, now + 10 * run + seq + 1] for seq in seqs]
        event = {"type": "receiver.batch", "root": job.id, "source": path, "receiver": "erp", "run": run, "done": rows}
        own.produce("events", event)

    async def undone():
        return [status for status, error in await statuses(own, job) if "ran again after it" in (error or "")]

    await own.stop("erp")
    job = await own.client.start("bulk", {"count": 4, "keys": 1})
    await own.job_when(job.id, lambda job: "erp" in job.receivers and job.receivers["erp"].expected == 4)
    now, path = await own.database.now(), await own.database.fetchval("select path from anabranch.sources")
    report([0], 1)
    report([0], 2)
    await KafkaTeam(own).recreate("data.bulk")
    await own.job_when(job.id, lambda job: job.status == "error")
    await checked(own)
    report([1, 2, 3], 1)
    assert await until(undone) == ["error"] * 3
    assert (await own.client.job(job.id)).status == "error"
