"""Messages of one key that something may have written over: a hung thread of another worker, or a retry."""

import asyncio
from types import SimpleNamespace

import pytest
from support.subjob_line import Line

from anabranch.schemas.kafka.records import read_origin
from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.services.worker.receivers import late_writes
from anabranch.services.worker.receivers.delivery import Delivery, Route
from anabranch.store.jobs.job_rows import read_leaf
from anabranch.store.jobs.later_messages import find_outdated, judge_overtaking


@pytest.fixture
async def line(database):
    return await Line().begin(database)


async def test_what_another_worker_began_before_a_hung_thread_returned_fails(line, monkeypatch):
    """The thread had the message 1, and returns between the runs 2 and 9. The message 3 is reported late."""
    monkeypatch.setattr(late_writes, "_REPORT_SECONDS", 0)
    reports = [[line.done([0, 1, 2, 5], 1, "kkkkkx")], [line.done([3], 2), line.done([4], 9)]]
    publisher = SimpleNamespace(
        database=line.database,
        clock=SimpleNamespace(now=lambda: line.now + 5_000_000),
        progress=SimpleNamespace(wait_for_rollup=lambda: line.report(*reports.pop(0))),
    )
    hung = Delivery(b"k", b"0", Route(read_origin(line.id.encode(), b"s"), "crm", publisher), 1, 1, None, 1)
    hung.position = 1
    late_writes.check_soon(
        publisher, SimpleNamespace(channel="c", spec=ReceiverSpec(channel="c", timeout=0.01)), hung, 4
    )
    await asyncio.gather(*late_writes._checks)
    assert await line.failed() == [2, 3]


@pytest.mark.parametrize(("key", "doubted"), [("k", 1), ("x", 0)])
async def test_a_failure_may_be_overtaken_by_its_own_trees_message_in_another_partition(line, key, doubted):
    await line.report(line.ran(0, 1, "error"), line.done([1], 2, [None, key], partition=1))
    failed = [
        read_leaf(row) for row in await line.database.fetch("select * from anabranch.receiver_jobs where seq = 0")
    ]
    found = await judge_overtaking(line.database, "c", "crm", failed, queued_too=True)
    assert (len(found.sure), len(found.doubtful)) == (0, doubted)
    assert await find_outdated(line.database, "c", "crm", failed) == set()
