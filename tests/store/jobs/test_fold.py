"""The fold, alone and in PostgreSQL, against a plain recount."""

import itertools
from collections import Counter
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st
from support.folding import Memory, as_record, expected, parse
from support.histories import deliveries, histories

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.jobs.ids import JobId, parse_root
from anabranch.schemas.jobs.models import JobInfo, JobQuery, JobRequest, StatusChange
from anabranch.schemas.jobs.to_api import describe_job
from anabranch.schemas.kafka.records import Content
from anabranch.schemas.kafka.status_changes import unpack_changes
from anabranch.store import outbox
from anabranch.store.jobs import apply_events, blocks, earlier_runs, resolutions, retries, trees
from anabranch.store.jobs.create import Start, start_jobs
from anabranch.store.jobs.job_reads import read_roots
from anabranch.store.jobs.listing import list_jobs
from anabranch.store.shards import shard_of

offsets = itertools.count()


@settings(max_examples=150)
@given(st.data())
def test_the_database_and_the_status_changes_end_as_the_recount_does(stored, data):
    run, database = stored
    events = data.draw(histories())
    with patch.object(blocks, "FEWEST", data.draw(st.sampled_from([1, 2]))):
        run(check_in_database(database, events, data.draw(deliveries(events))))


async def check_in_database(database, events, batches):
    [job] = await start_jobs(database, [Start(JobRequest(flow="f", external=True), PLATFORM)])
    job = JobInfo.model_validate_json(job)
    root, runs, seen, jobs, memory = parse_root(job.id).id, 0, [], [job], Memory()
    for batch in batches:
        while runs < max(event["root"] for event in batch):  # Only the platform begins a run.
            async with database.transaction() as connection:
                forest = await trees.lock(connection, [root])
                await retries.rerun_roots(connection, forest, [forest.roots[root]], "someone")
            runs += 1
        assert len(parse(root, batch)) == len(batch)
        record = apply_events.EventRecord(0, next(offsets), 0, 0, Content(key=None, value=as_record(root, batch)))
        assert await apply_events.apply_batch(database, "events", [record])
        await earlier_runs.account_for(database, await earlier_runs.with_unheard_sources(database))
        await resolutions.end_review(database, (await read_roots(database, [root]))[root])

        seen += batch
        jobs = (await list_jobs(database, PLATFORM, JobQuery(root_id=job.id, limit=1000))).items
        assert {JobId.parse(job.id): (job.status, +Counter(job.counts)) for job in jobs} == expected(root, seen)
        memory.apply(batch)
        whole = describe_job(memory.root, 0, flow="f", created=0, attempt=1, department="d", priority=5)
        assert jobs[0].receivers == whole.receivers, "loading a part of the tree must be as good as having it all"

    published = {}
    while True:
        async with outbox.take(database, f"{outbox.CHANGES}.{shard_of(root)}") as (entries, _):
            values = [value for entry in entries for _, values in unpack_changes(entry.body) for value in values]
        for change in map(StatusChange.model_validate_json, values):
            assert (change.previous, change.version - 1) == published.get(change.job_id, (None, 0))
            published[change.job_id] = change.status, change.version
        if not entries:
            break
    assert published == {job.id: (job.status, job.version) for job in jobs}


async def test_a_batch_that_passes_over_a_record_is_refused(database):
    def record(offset, follows):
        return apply_events.EventRecord(0, offset, follows, 0, Content(key=None, value=b"[]"))

    assert await apply_events.apply_batch(database, "events", [record(0, 0), record(3, 1)])
    assert not await apply_events.apply_batch(database, "events", [record(5, 5)])
    assert not await apply_events.apply_batch(database, "events", [record(4, 4), record(6, 6)])
    assert await apply_events.read_offsets(database, "events") == {0: 4}
