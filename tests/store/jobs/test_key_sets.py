"""A source with many keys is found by each of them, once, however it came to have them."""

import itertools
import json

import pytest

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.jobs.ids import JobId
from anabranch.schemas.jobs.models import JobQuery, JobRequest
from anabranch.schemas.jobs.trail import TrailQuery
from anabranch.schemas.kafka.records import Content
from anabranch.store.jobs import apply_events, listing, operator_actions, search_index
from anabranch.store.jobs.create import Start, start_together
from anabranch.store.jobs.job_reads import read_rows
from anabranch.store.jobs.job_rows import read_leaf
from anabranch.store.jobs.later_messages import find_overtaken
from anabranch.store.maintenance import retention
from anabranch.store.monitoring import trail

offsets, positions = itertools.count(), itertools.count()


async def start(database):
    reply = await start_together(database, [Start(JobRequest(flow="f", external=True), PLATFORM)], None)
    return json.loads(reply)["ids"][0]


async def handle(database, root, seqs):
    """The source closes with so many messages, whose keys are their seqs, and is indexed."""
    now = await database.now()
    events = [
        {"type": "source.closed", "channel": "c", "messages": seqs.stop, "receivers": ["crm"], "status": "done"},
        {"type": "receiver.batch", "receiver": "crm", "done": [[n, str(n), next(positions), now, now] for n in seqs]},
    ]
    value = json.dumps([each | {"root": root, "source": "s"} for each in events]).encode()
    record = apply_events.EventRecord(0, next(offsets), 0, now, Content(key=None, value=value))
    assert await apply_events.apply_batch(database, "events", [record])
    await search_index.index_sources(database)
    assert not await database.fetch("select from anabranch.sources where longest = $1", search_index.UNINDEXED)


async def with_key(database, key):
    """One to a page."""
    found, cursor = [], None
    while cursor or not found:
        page = await listing.list_jobs(database, PLATFORM, JobQuery(key=key, limit=1, cursor=cursor))
        found, cursor = found + page.items, page.next
        if not page.items:
            break
    return found


async def stored_terms(database):
    query = "select count(*), (select coalesce(sum(cardinality(terms)), 0) from anabranch.key_sets)"
    return tuple((await database.fetch(f"{query} from anabranch.search_terms"))[0])


async def test_small_and_large_sources_are_found_together_and_in_order(database):
    roots = [await start(database) for _ in range(4)]
    for root, size in zip(roots, [450, 3, 450, 3], strict=True):
        await handle(database, root, range(size))
    assert await stored_terms(database) == (4 + 6, 900)
    for key, holders in ("2", roots), ("449", roots[::2]), ("450", []):
        assert [job.root_id for job in await with_key(database, key)] == holders[::-1]
        shown = await trail.read(database, PLATFORM, TrailQuery(channel="c", key=key, history=True), ["crm"], {})
        assert [item.root_id for item in shown.items] == holders[::-1]

    source = JobId.parse((await with_key(database, "449"))[-1].id)
    rows = await read_rows(database, "receiver", [source._replace(seq=seq) for seq in range(450)])
    assert len(await find_overtaken(database, "c", "crm", list(map(read_leaf, rows)), queued_too=False)) == 450


@pytest.mark.parametrize(("at_first", "terms"), [(3, (301, 0)), (100, (1, 300))])
async def test_a_source_that_grows_has_each_key_once_and_leaves_none_behind(database, at_first, terms):
    root = await start(database)
    await handle(database, root, range(at_first))
    await handle(database, root, range(at_first, 300))
    assert await stored_terms(database) == terms
    assert [len(await with_key(database, key)) for key in ("0", "299")] == [1, 1]
    async with database.transaction() as connection:
        await operator_actions.delete_trees(connection, [int(root, 16)])
    while await retention.Purge(database).step():
        pass
    assert await stored_terms(database) == (0, 0)
