"""Work on a few resources reads few rows, even with plans and statistics from before the queue grew."""

import pytest

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.queues.models import QueueSettings
from anabranch.schemas.queues.requests import BulkEdit, Finish, NewResource, ResourceFilter, ResourceQuery, TakeRequest
from anabranch.store.database import connect
from anabranch.store.idempotency import Key
from anabranch.store.queues import bulk_edits, queues, resources, takes
from anabranch.store.queues.resource_leases import LeaseEnd, finish_each

SIZE = 2000
READ = """
    select sum(pg_stat_get_tuples_returned(oid))::bigint from pg_class
    where relnamespace = 'anabranch'::regnamespace and relname ~ '^(resources|resource_values)'
"""


@pytest.mark.parametrize("analysed", [False, True])
async def test_a_queue_that_has_outgrown_its_plans_is_not_read_whole(database, analysed):
    if await database.fetchval("select to_regproc('pg_stat_force_next_flush') is null"):
        pytest.skip("PostgreSQL 14 cannot be made to report its counts at once")
    async with connect(database.url, 1) as session:
        await queues.put_queue(session, PLATFORM, "q", QueueSettings())
        queue = await queues.find_queue(session, PLATFORM, "q")

        async def add(numbers):
            given = [NewResource(value=0, reference=f"r{number}") for number in numbers]
            await resources.add(session, queue, given, [b"0"] * len(given), None)

        async def work(turn):
            for locks in False, True:
                request, taker = TakeRequest(count=2, lock_write=locks), takes.Taker(Key.of(turn, locks))
                [taken] = await takes.take_each(session, queue, request, [taker])
                assert await takes.take_each(session, queue, request, [taker]) == [taken]
                await add([0, 0])
                assert len((await finish_each(session, queue, [LeaseEnd(Finish(lease=taken.lease))]))[0]) == 2
                change = BulkEdit(action="delete", resources=[{"id": taken.items[1].id}])
                assert (await bulk_edits.change(session, queue, change, "")).changed == 1
            assert len((await resources.page(session, queue, ResourceQuery(reference="r0"))).items) == 1
            assert await resources.count_known(session, queue, ["r0", "r", "s"]) == 1

        async def rows_read():
            await session.fetch("select pg_stat_force_next_flush()")
            return await session.fetchval(READ)

        await add([0])
        if analysed:
            await session.fetch("vacuum analyze anabranch.resources, anabranch.resource_values")
        await add(range(40))
        for turn in range(7):
            await work(turn)
        await add(range(40, SIZE))
        before = await rows_read()
        await work("grown")
        assert 0 < (after := await rows_read()) - before < SIZE / 4
        assert await bulk_edits.count(session, queue, ResourceFilter(reference_contains="r")) == SIZE - 16
        assert await rows_read() - after < SIZE * 4
