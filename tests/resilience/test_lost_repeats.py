"""Kafka loses the rest of a key's repeats, after the first of them have run."""

from unittest.mock import ANY

import pytest
from support.kafka import KafkaTeam
from support.repeats import repeating_system, statuses
from support.system import until


@pytest.fixture
async def own(servers, tmp_path):
    async with repeating_system(servers, tmp_path) as system:
        yield system


async def lose(team, loss):
    if loss == "recreated":
        await team.recreate("data.bulk")
    else:
        await until(lambda: team.is_empty("erp"))
        team.reset_to_end("erp", "bulk")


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
    await die_in_the_first_repeat(own)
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
    async with own.database.transaction() as connection:
        await connection.execute("lock table anabranch.readings")
        await die_in_the_first_repeat(own)
        # Or a write that the worker had begun would outlive it.
        await own.database.fetch(
            "select pg_cancel_backend(pid) from pg_locks where not granted and database = "
            "(select oid from pg_database where datname = current_database())"
        )
    await lose(team, "recreated")
    await own.start(erp="erp")

    await checked(own)
    assert [status for status, _ in await statuses(own, job)] == ["done", "error", "error", "error"]


async def die_in_the_first_repeat(system):
    handled = len(system.ledger())
    KafkaTeam(system).uncommit("erp", "bulk")
    system.open_gate("dying")
    await system.start(erp="repeating_erp")
    await until(lambda: len(system.ledger()) == handled + 1)
    system.kill("erp")


async def test_later_messages_of_a_key_fail_when_the_events_are_lost_with_their_repeats(own):
    team, job = KafkaTeam(own), await own.run("bulk", count=4, keys=1)
    await own.stop("erp")
    await own.stop("rollup")
    await die_in_the_first_repeat(own)
    await team.recreate("data.bulk")
    await team.recreate("events")
    await own.start("rollup", erp="erp")
    await own.job_when(job.id, lambda job: job.status == "error")


async def test_the_same_repeats_can_be_lost_a_second_time(own):
    team, job = KafkaTeam(own), await own.run("bulk", count=4, keys=1)
    for _ in range(2):
        await own.stop("erp")
        team.uncommit("erp", "bulk")
        await own.start(erp="erp")
        await until(lambda: team.committed("erp", "bulk") == 4)
        await own.job_when(job.id, lambda job: job.status == "done")
        await own.stop("erp")
        await die_in_the_first_repeat(own)
        await lose(team, "skipped")
        await own.start(erp="erp")
        await own.job_when(job.id, lambda job: job.status == "error")
        await checked(own)


async def test_a_loss_leaves_alone_the_uncommitted_messages_of_a_paused_receiver(own):
    team, job = KafkaTeam(own), await own.run("bulk", count=4, keys=1)
    await own.client.change_receiver("erp", paused=True)
    await own.stop("erp")
    team.uncommit("erp", "bulk")
    await own.database.fetch("delete from anabranch.first_reads")
    await own.start(erp="erp")
    await until(lambda: own.database.fetchval("select count(*) from anabranch.first_reads"))
    await own.stop("erp")
    await team.recreate("data.bulk")
    await own.start(erp="erp")
    await checked(own)
    assert (await own.client.job(job.id)).status == "done"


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
