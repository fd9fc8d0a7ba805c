"""Dropped messages are sent again in the order of their key, whatever happens between reading and sending them."""

import pytest
from support.system import until
from support.targets import unique

from anabranch.schemas.kafka.records import Content
from anabranch.store.jobs import retries
from anabranch.store.jobs.job_rows import read_leaf
from anabranch.store.kafka.stored_messages import Redelivery


class DroppedLine:
    """Three messages of one key, with the test as their receiver."""

    async def begin(self, bare):
        await bare.start("api", "rollup")
        self.database, self.client, self.name = bare.database, bare.client, unique("outside")
        await self.client.put_receiver(self.name, channel=self.name)
        job = await self.client.start("outside", external=True)
        self.source = {"root": job.id, "source": "s"}
        await self.client.report([self.source | {"type": "source.opened", "channel": self.name}])
        for seq in range(3):
            await self.drop(seq, run=1)
        return self

    async def drop(self, seq, run, status="aborted"):
        event = {"type": "receiver.finished", "receiver": self.name, "seq": seq, "run": run, "key": "k"}
        await self.client.report([self.source | event | {"status": status, "dropped": True, "position": seq}])

        async def is_folded():
            return any((leaf.id.seq, leaf.run) == (seq, run) for leaf in await self.leaves())

        await until(is_folded)

    async def leaves(self):
        query = "select * from anabranch.receiver_jobs where receiver = $1 order by seq"
        return [read_leaf(row) for row in await self.database.fetch(query, self.name)]

    async def read(self):
        return [Redelivery(leaf, Content(key=b"k", value=b"0"), leaf.position) for leaf in await self.leaves()]

    async def queued(self):
        return [leaf.id.seq for leaf in await self.leaves() if leaf.outcome.status == "retry"]


@pytest.mark.parametrize("by", [None, "an operator"])
async def test_a_message_that_is_dropped_again_after_a_crash_is_not_passed_by_later_ones(bare, by):
    line = await DroppedLine().begin(bare)
    read = await line.read()
    await line.drop(0, run=2)
    assert await retries.redeliver(bare.database, "c", read, by) == 3
    assert await line.queued() == [0, 1, 2]


async def test_a_failed_message_whose_repeat_is_dropped_is_not_passed_by_later_ones(bare):
    line = await DroppedLine().begin(bare)
    await line.drop(0, run=2, status="error")
    read = await line.read()
    assert read[0].leaf.outcome.status == "error"
    await line.drop(0, run=3)
    assert await retries.redeliver(bare.database, "c", read, "an operator") == 3


async def test_a_slow_request_does_not_send_what_another_has_sent_and_a_later_abort_has_dropped(bare):
    line = await DroppedLine().begin(bare)
    read = await line.read()
    assert await retries.redeliver(bare.database, "c", read, "the quick one") == 3
    await line.drop(0, run=(await line.leaves())[0].run + 1)
    assert await retries.redeliver(bare.database, "c", read, "the slow one") == 0


async def test_the_dispatcher_sends_nothing_behind_a_subjob_that_has_changed_since_it_was_read(bare):
    line = await DroppedLine().begin(bare)
    read = await line.read()
    read[1].leaf.version -= 1
    assert await retries.redeliver(bare.database, "c", read, None) == 1
    assert await line.queued() == [0]
