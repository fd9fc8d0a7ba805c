"""What one run leaves for the next: checkpoints within a job, and state between jobs."""

import pytest
from support.system import move_clock

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.errors import ConflictError, LeaseLostError
from anabranch.schemas.jobs.state import StateChange
from anabranch.schemas.jobs.tree import Drained
from anabranch.schemas.kafka.events import SourceCheckpoint
from anabranch.schemas.paging import Paging
from anabranch.store.jobs import earlier_runs, leases
from anabranch.store.registry import flows
from anabranch.store.runs import states


async def checkpoint(runs, root, messages, cursor):
    event = SourceCheckpoint(root=root, source="s", channel="c", receivers=["crm"], messages=messages, cursor=cursor)
    await leases.checkpoint(runs.database, event, 1)


async def stored(runs, key=""):
    return (await states.read(runs.database, "sync", key)).value


async def test_a_lost_robots_checkpoint_is_handed_on_and_its_messages_are_waited_for(runs, database):
    await runs.register(max_attempts=2)
    job = await runs.start()
    [first] = await runs.take()
    await runs.handle(job, seq=2)  # Its outcome overtakes the checkpoint, and must not stand in for another's.
    await checkpoint(runs, first.root, 2, {"page": 1})
    await move_clock(database, 100)
    await leases.expire(database, 30)
    with pytest.raises(LeaseLostError):
        await checkpoint(runs, first.root, 4, {"page": 2})
    await move_clock(database, 200)
    [second] = await runs.take()
    assert (first.cursors, second.cursors) == ({}, {"s": {"page": 1}})
    assert second.first_started_at == first.first_started_at

    await runs.finish(job)
    await runs.account()
    await earlier_runs.end_draining(
        database, {each.source.id: Drained() for each in await earlier_runs.draining(database)}, ()
    )
    await runs.handle(job, seq=0)
    assert "crm: 1 of 2" in (await runs.job(job)).waiting_for
    await runs.handle(job, seq=1)
    assert (await runs.job(job)).status == "done"


@pytest.mark.parametrize("forgotten_by", ["a retry", "a resolution"])
async def test_messages_that_kafka_did_not_acknowledge_are_waited_for(runs, database, forgotten_by):
    """Kafka has the second, though its publisher was told otherwise."""
    await runs.register()
    job = await runs.run("error", sources=1)
    await runs.report(job, "source.closed", channel="c", messages=2, status="error", receivers=["crm"], unsent=[1])
    await runs.handle(job, seq=0)
    assert (await runs.job(job)).status == "error"
    if forgotten_by == "a retry":
        await runs.run_again(job)
        await runs.take()
        await runs.finish(job)
        await runs.account()
    else:
        await runs.resolve(job)
    assert (await runs.job(job)).status == "running"
    await runs.handle(job, seq=1)
    [waiting] = await earlier_runs.draining(database)
    await earlier_runs.end_draining(database, {waiting.source.id: Drained()}, {waiting.source.id})
    assert (await runs.job(job)).status == ("done" if forgotten_by == "a retry" else "skipped")


@pytest.mark.parametrize("closes", ["during the wait", "after the wait"])
async def test_a_wait_that_began_before_a_late_close_does_not_stand_for_its_unsent_messages(runs, database, closes):
    await runs.register()
    job = await runs.run("error", sources=1)
    await runs.report(job, "source.opened", channel="c")
    await runs.run_again(job)
    await runs.take()
    await runs.finish(job)
    await runs.account()
    [waiting] = await earlier_runs.draining(database)
    steps = [
        runs.report(job, "source.closed", channel="c", messages=1, status="error", receivers=["crm"], unsent=[0]),
        earlier_runs.end_draining(database, {waiting.source.id: Drained()}, ()),
    ]
    for step in steps if closes == "during the wait" else reversed(steps):
        await step
    assert ((await runs.job(job)).status, len(await earlier_runs.draining(database))) == ("running", 1)


async def test_a_retry_keeps_the_cursor_and_the_state_and_a_rerun_takes_them_afresh(runs, database):
    await runs.register()
    job = await runs.start()
    [first] = await runs.take()
    for messages in 5, 3:  # Events may come twice, and in any order.
        await runs.report(job, "source.checkpoint", channel="c", messages=messages, cursor=messages)
    await runs.finish(job, "error")
    await states.put(database, "sync", StateChange(value={"since": 1}), "ann")

    await runs.run_again(job)
    [retried] = await runs.take()
    assert (retried.cursors, retried.state, retried.first_started_at) == ({"s": 5}, {}, first.first_started_at)

    await runs.run_again(job, afresh=True)
    await runs.report(retried.root, "source.checkpoint", channel="c", messages=9, cursor=9)
    [rerun] = await runs.take()
    assert (rerun.cursors, rerun.state) == ({}, {"since": 1})
    assert rerun.first_started_at > first.first_started_at


async def test_the_state_is_saved_once_when_the_whole_tree_is_done(runs, database):
    await runs.register()
    job = await runs.run(sources=1, state={"since": 1})
    await runs.publish(job)
    assert await stored(runs) == {}
    await runs.handle(job, "error")
    assert ((await runs.job(job)).status, await stored(runs)) == ("error", {})
    await runs.resolve(job)
    assert ((await runs.job(job)).state_result, await stored(runs)) == ("saved", {"since": 1})

    await states.put(database, "sync", StateChange(value={"since": 0}), "ann")
    await runs.handle(job, "error", run=1)
    await runs.handle(job, "done", run=2)
    assert ((await runs.job(job)).state_result, await stored(runs)) == ("saved", {"since": 0})


async def test_code_that_did_not_return_saves_nothing_even_if_it_is_resolved(runs):
    await runs.register()
    await runs.resolve(await runs.run("error", state={"since": 1}))
    await runs.run("skipped", state={"since": 2})
    assert await stored(runs) == {}


async def test_a_job_does_not_overwrite_a_state_that_it_did_not_read(runs, database):
    await runs.register(concurrency_key="tenant")
    early, late, other = [await runs.start({"tenant": tenant}) for tenant in ("a", "a", 7.0)]
    await runs.take()
    for number, job in enumerate([late, early, other]):
        await runs.finish(job, state={"by": number})
    assert (await stored(runs, "a"), await stored(runs, "7")) == ({"by": 0}, {"by": 2})
    job = await runs.job(early)
    assert (job.status, job.state_result) == ("done", "conflict")
    assert [each.key for each in await states.list_states(database, "sync", Paging(cursor=":7"))] == ["a"]
    for key, version in ("a", 0), ("a", 2), ("new", 1):
        with pytest.raises(ConflictError):
            await states.put(database, "sync", StateChange(key=key, value={}, version=version), "ann")
    assert len(await states.list_states(database, "sync", Paging())) == 2


async def test_an_external_scenario_reads_and_leaves_the_state_too(runs):
    await runs.register()
    await runs.run(state={"since": 1})
    job = await runs.start(external=True)
    assert (await runs.job(job)).state == {"since": 1}
    await runs.report(job, "job.finished", status="done", sources=0, state={"since": 2})
    assert await stored(runs) == {"since": 2}


async def test_a_removed_flows_state_returns_with_it_and_is_not_given_to_another_department(runs, database):
    await runs.register()
    await runs.run(state={"since": 1})
    for department, expected in ("default", {"since": 1}), ("sales", {}):
        await flows.remove(database, PLATFORM, "sync")
        await runs.register(department=department)
        assert await stored(runs) == expected


async def test_the_jobs_of_a_name_that_another_department_has_taken_get_neither_its_state_nor_its_turns(runs, database):
    await runs.register(concurrency=1)
    failed = await runs.run("error")
    waiting = await runs.start()
    await flows.remove(database, PLATFORM, "sync")
    await runs.register(department="sales", concurrency=1)
    await states.put(database, "sync", StateChange(value={"token": "of sales"}), "sam")
    assert [(each.job_id, each.state) for each in await runs.take()] == [(waiting, {})]
    await runs.finish(waiting, state={"token": "overwritten"})
    await runs.run_again(failed, afresh=True)
    assert (await runs.take(), (await runs.job(failed)).status) == ([], "error")
    assert await stored(runs) == {"token": "of sales"}


@pytest.mark.parametrize("close_first", [True, False])
async def test_a_close_that_counts_fewer_than_the_checkpoint_does_not_end_the_wait(runs, close_first):
    await runs.register()
    job, whom = await runs.start(external=True), {"channel": "c", "receivers": ["crm"]}
    events = [
        ("source.checkpoint", {"messages": 2, "cursor": 1}),
        ("source.closed", {"messages": 0, "status": "error"}),
    ]
    await runs.handle(job, seq=0)
    for kind, fields in (events[::-1] if close_first else events) * 2:
        await runs.report(job, kind, **whom, **fields)
    await runs.report(job, "job.finished", status="error", sources=1)
    await runs.run_again(job)
    await runs.report(f"{job}.1", "job.finished", status="done", sources=0)
    await runs.account()
    assert "crm: 1 of 2" in (await runs.job(job)).waiting_for
    await runs.handle(job, seq=1)
    assert (await runs.job(job)).status == "done"
