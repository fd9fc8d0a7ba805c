"""Mended payloads, where several subjobs stand for one message."""

import asyncio

import pytest
from support.old_schemas import database_before
from support.subjob_line import Line
from support.system import until

from anabranch.schemas.kafka.records import Content
from anabranch.store import migrate
from anabranch.store.jobs import retries, trees
from anabranch.store.jobs.job_rows import read_leaf
from anabranch.store.kafka.stored_messages import Redelivery, read_mends_from, with_latest_mends

ORIGINAL = Content(key=b"k", value=b"0")
WAITING = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"


async def messages(database):
    rows = await database.fetch("select * from anabranch.receiver_jobs order by root")
    return [Redelivery(leaf, ORIGINAL, 0) for leaf in map(read_leaf, rows)]


@pytest.mark.parametrize("sender", ["a replay", "a retry of a replay"])
async def test_what_is_queued_behind_a_mend_has_its_payload(database, sender):
    """The mend is held up in its transaction, so it is not to be seen when the other begins."""

    async def are_waiting(count):
        return await database.fetchval(WAITING) == count

    line = await Line().begin(database)
    await line.report(line.ran(0, 1, "error"))
    await line.replay([0])
    first, replayed = await messages(database)
    async with asyncio.TaskGroup() as tasks, database.transaction() as connection:
        await trees.lock(connection, [first.leaf.id.root])
        tasks.create_task(retries.redeliver(database, "c", [first._replace(mended=b"1")], "an operator", mend=True))
        await until(lambda: are_waiting(1))
        tasks.create_task(
            line.replay([0]) if sender == "a replay" else retries.redeliver(database, "c", [replayed], "b")
        )
        await until(lambda: are_waiting(2))
    queued = await database.fetch("select body from anabranch.outbox where topic = 'retry.crm' order by id")
    assert [Content.model_validate_json(row[0]).value for row in queued] == [b"0", b"1", b"1"]


async def test_a_mend_is_not_for_an_identical_message_of_the_receivers_next_channel(database):
    line = await Line().begin(database)
    await line.report({"type": "source.opened", "channel": "c"}, line.ran(0, 1, "error"))
    [first] = await messages(database)
    await retries.redeliver(database, "c", [first._replace(mended=b"1")], "an operator", mend=True)
    assert [bool(await read_mends_from(database, channel, "crm", [0])) for channel in ("c", "next")] == [True, False]
    assert [each.mended for each in await with_latest_mends(database, "next", [first])] == [b"1"]


async def test_a_mend_that_was_stored_without_a_position_gets_that_of_its_subjob(postgres):
    async with database_before(postgres, "0044") as database:
        await database.fetch("""
            insert into anabranch.receiver_jobs
                (root, source, receiver, seq, position, run, status, version, attempt, own_status)
            values (1, 2, 'crm', 3, 40, 1, 'done', 1, 1, 'done')
        """)
        await database.fetch("insert into anabranch.messages values (1, 2, 3, $1)", ORIGINAL.model_dump_json().encode())
        await database.fetch("insert into anabranch.mended_payloads values (1, 2, 'crm', 3, '1')")
        await migrate.migrate(database)
        assert await read_mends_from(database, "c", "crm", [0]) == {40: {(True, b"k", b"0"): (b"1", 0)}}
