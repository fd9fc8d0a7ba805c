"""A record's trail, retries and replays after later jobs have been deleted or aborted."""

import itertools
import json

import pytest
from support.runs import Runs
from support.system import move_clock

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.jobs.ids import JobId, locate
from anabranch.schemas.jobs.models import JobRequest
from anabranch.schemas.jobs.replays import MAYBE_OVERTAKEN, REPLAY_SOURCE, ReplayPlan, ReplayRequest
from anabranch.schemas.jobs.trail import TrailQuery
from anabranch.schemas.kafka.records import Content
from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.schemas.settings import Settings
from anabranch.store.jobs import apply_events, leases, operator_actions, search_index
from anabranch.store.jobs.create import Start, start_together
from anabranch.store.jobs.job_reads import read_rows
from anabranch.store.jobs.job_rows import read_leaf
from anabranch.store.jobs.later_messages import find_overtaken
from anabranch.store.maintenance import removed_messages, retention
from anabranch.store.monitoring import trail
from anabranch.store.registry import receivers
from anabranch.store.runs import replays

DAY = 86400
steps = itertools.count(1)


async def publish(database, *keys, unread=0, ends=True, closes=True, deleted_first=False):
    """A tree whose messages are done at `crm`, a minute after the one before. Returns its first subjob."""
    await move_clock(database, 60 * (step := next(steps)))
    await start_together(database, [Start(JobRequest(flow="f", external=True), PLATFORM)], None)
    root, now = str(JobId(await database.fetchval("select max(root) from anabranch.main_jobs"))), await database.now()
    done = [[seq, key, step * 10 + seq, now, now] for seq, key in enumerate(keys)]
    events = [
        *[{"type": "source.closed", "channel": "c", "messages": len(keys) + unread, "receivers": ["crm"]}] * closes,
        {"type": "receiver.batch", "receiver": "crm", "done": done},
        *[{"type": "job.finished", "sources": 1}] * ends,
    ]
    if deleted_first:
        await delete(database, JobId.parse(root))
    await apply(database, step, [each | {"root": root, "source": "s", "status": "done"} for each in events])
    await search_index.index_sources(database)
    return locate(root, "s").id._replace(receiver="crm")


async def apply(database, offset, events):
    value, now = json.dumps(events).encode(), await database.now()
    record = apply_events.EventRecord(0, offset, 0, now, Content(key=None, value=value))
    assert await apply_events.apply_batch(database, "events", [record])


async def delete(database, job):
    async with database.transaction() as connection:
        assert await operator_actions.delete(connection, [job], "anna") == 1


async def shown(database, key):
    found = await trail.read(database, PLATFORM, TrailQuery(channel="c", key=key), ["crm"], {})
    [item] = found.items
    assert item.latest != ("crm" in found.unread)
    return int(item.root_id, 16), item.latest


@pytest.mark.parametrize("depth", [1, 2, 4], ids=["main job", "source", "subjob"])
async def test_a_deleted_later_message_leaves_none_of_its_key_as_the_latest(database, depth):
    first, second = await publish(database, "a", "b"), await publish(database, "a", "c", "d")
    await delete(database, JobId(*second[:depth]))
    for _ in "before the purge", "after it":
        assert [await shown(database, key) for key in "ab"] == [(first.root, False), (first.root, True)]
        await retention.Purge(database).step()
    third = await publish(database, "a")
    assert await shown(database, "a") == (third.root, True)


@pytest.mark.parametrize("unread", [0, 1])
async def test_a_retry_is_still_overtaken_once_the_later_tree_is_deleted(database, unread):
    earlier, first = await publish(database, "b"), await publish(database, "a", "b")
    for job in earlier, await publish(database, "a", unread=unread):
        await delete(database, JobId(job.root))
    while await retention.Purge(database).step():
        pass
    leaves = list(map(read_leaf, await read_rows(database, "receiver", [first, first._replace(seq=1)])))
    overtaken = {leaf.id for leaf in leaves} if unread else {first}  # An unread message may have had any key.
    assert (len(leaves), await find_overtaken(database, "c", "crm", leaves, queued_too=True)) == (2, overtaken)


async def test_so_it_is_if_that_tree_was_deleted_before_the_rollup_had_read_any_of_it(database):
    await register(database, "crm")
    first = await publish(database, "a", "b")
    await publish(database, "a", closes=False, deleted_first=True)
    leaves = list(map(read_leaf, await read_rows(database, "receiver", [first, first._replace(seq=1)])))
    assert (len(leaves), await find_overtaken(database, "c", "crm", leaves, queued_too=False)) == (2, {first})
    assert [await shown(database, key) for key in "ab"] == [(first.root, False), (first.root, True)]


async def test_and_if_its_handler_was_cancelled_before_it_reported_anything(database):
    await register(database, "crm")
    first = await publish(database, "a")
    await publish(database, unread=1, deleted_first=True)
    later = await publish(database, "b")
    leaves = list(map(read_leaf, await read_rows(database, "receiver", [first, later])))
    assert (len(leaves), await find_overtaken(database, "c", "crm", leaves, queued_too=False)) == (2, {first})


async def test_and_if_it_had_already_failed_with_its_robot_and_seemed_to_have_no_source(database):
    await register(database, "crm")
    await (runs := Runs(database)).register()
    first = await publish(database, "a")
    await runs.start()
    [lost] = await runs.taken()
    root = str(await runs.ref(lost))
    await move_clock(database, 60 * next(steps))
    await leases.expire(database, 30)
    assert (await runs.job(lost)).status == "error"
    await delete(database, JobId.parse(lost))
    await apply(database, next(steps), [{"type": "source.opened", "root": root, "source": "s", "channel": "c"}])
    leaves = list(map(read_leaf, await read_rows(database, "receiver", [first])))
    assert await find_overtaken(database, "c", "crm", leaves, queued_too=False) == {first}


async def test_deleting_an_earlier_job_casts_no_doubt_and_one_with_unread_messages_does(database):
    first, second = await publish(database, "a"), await publish(database, "a")
    await delete(database, JobId(first.root))
    assert await shown(database, "a") == (second.root, True)
    await delete(database, JobId((await publish(database, "b", unread=1)).root))
    assert await shown(database, "a") == (second.root, False)


@pytest.mark.parametrize("by_operator", [False, True])
async def test_a_tree_that_outlasts_the_retention_of_a_later_one_is_not_the_latest(database, by_operator):
    still_open, later = await publish(database, "a", ends=False), await publish(database, "a")
    if by_operator:
        await delete(database, JobId(later.root))
    await move_clock(database, 31 * DAY)
    assert await retention.retire_old_trees(database, Settings()) == (not by_operator)
    await retention.remove_old_bookkeeping(database, Settings())
    assert await shown(database, "a") == (still_open.root, False)
    assert await database.fetchval("select array_agg(term) from anabranch.removed_messages") == [0]


async def test_an_aborted_jobs_unread_messages_may_be_later_than_those_before_its_abort(database):
    first, second = await publish(database, "a"), await publish(database, "b", unread=1)
    async with database.transaction() as connection:
        await operator_actions.abort(connection, [JobId(second.root)], "anna")
    await search_index.index_sources(database)
    assert [await shown(database, key) for key in "ab"] == [(first.root, False), (second.root, False)]
    third = await publish(database, "a")
    assert await shown(database, "a") == (third.root, True)


async def register(database, name):
    async def starts():
        return [0], [0]

    await move_clock(database, 60 * next(steps))
    await receivers.register(database, PLATFORM, name, ReceiverSpec(channel="c"), starts)


async def purge(database):
    while await retention.Purge(database).step():
        pass


async def replay(database, name, *subjobs, force=False):
    """Replays the messages of these subjobs, and returns the new ones."""
    past = [read_leaf((await read_rows(database, "receiver", [job]))[0]) for job in subjobs]
    messages = [
        replays.PastMessage(Content(key=each.key, value=b"1"), each.position, each.started, each.key) for each in past
    ]
    plan = ReplayPlan(channel="c", topic="t", topic_id=None, spans={}, force=force)
    receiver = await receivers.find(database, name)
    job = await replays.begin(database, PLATFORM, receiver, ReplayRequest(job_id=str(past[0].parent)), plan, None)
    await replays.advance(database, await replays.claim(database), messages, plan)
    ids = [JobId(int(job.id, 16), REPLAY_SOURCE, name, seq) for seq in range(len(past))]
    return sorted(map(read_leaf, await read_rows(database, "receiver", ids)), key=lambda leaf: leaf.id)


def statuses(leaves):
    """`retry` is one that was sent."""
    return [leaf.status for leaf in leaves]


async def test_a_replay_fails_what_a_deleted_job_may_have_overtaken_unless_forced(database):
    await register(database, "crm")
    earlier, first = await publish(database, "b"), await publish(database, "a", "b", "c")
    later, latest = await publish(database, "a", "c"), await publish(database, "c")
    for job in earlier, later:
        await delete(database, JobId(job.root))
    await purge(database)
    past = [first._replace(seq=seq) for seq in range(3)]
    doubted, _, overtaken = leaves = await replay(database, "crm", *past)
    assert (statuses(leaves), doubted.outcome.detail) == (["error", "retry", "skipped"], {"error": MAYBE_OVERTAKEN})
    assert await database.fetchval("select count(*) from anabranch.outbox where topic = 'retry.crm'") == 1
    assert statuses(await replay(database, "crm", *past, force=True)) == ["retry"] * 3

    # A retry of those that were not sent still goes by their messages' times, which are before the replay's.
    await delete(database, JobId(latest.root))
    await purge(database)
    assert await find_overtaken(database, "c", "crm", leaves, queued_too=False) == {doubted.id, overtaken.id}


async def test_retention_casts_doubt_only_for_a_receiver_that_was_there_and_on_messages_that_are_older(database):
    await register(database, "crm")
    old = await publish(database, "a", ends=False)
    await publish(database, "b")
    await register(database, "new")
    recent = await publish(database, "c", ends=False)
    await move_clock(database, 31 * DAY)
    assert await retention.retire_old_trees(database, Settings()) == 1
    await purge(database)
    assert statuses(await replay(database, "new", old, recent)) == ["retry", "retry"]
    await receivers.retire(database, PLATFORM, "crm")
    await register(database, "crm")  # Its target is still the one that got those messages.
    assert statuses(await replay(database, "crm", old, recent)) == ["error", "retry"]


@pytest.mark.parametrize("most_keys", [100, 0])
async def test_a_deleted_replay_casts_doubt_at_its_own_receiver(database, monkeypatch, most_keys):
    monkeypatch.setattr(removed_messages, "_MOST_KEYS", most_keys)
    first, later = await publish(database, "a", "b"), await publish(database, "a")
    for name in "filled", "other":
        await register(database, name)
    [sent] = await replay(database, "filled", later)
    await delete(database, JobId(sent.id.root))
    await purge(database)
    past = first, first._replace(seq=1)
    assert statuses(await replay(database, "filled", *past)) == ["error", "retry" if most_keys else "error"]
    assert statuses(await replay(database, "other", *past)) == ["retry", "retry"]


async def test_a_deleted_job_casts_doubt_although_it_had_not_yet_named_its_sources_channel(database):
    await register(database, "crm")
    first = await publish(database, "a")
    await delete(database, JobId((await publish(database, "a", closes=False)).root))
    await purge(database)
    leaves = list(map(read_leaf, await read_rows(database, "receiver", [first])))
    assert await find_overtaken(database, "c", "crm", leaves, queued_too=True) == {first}
    assert await shown(database, "a") == (first.root, False)
