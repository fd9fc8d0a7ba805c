"""Reports on the subjobs of one receiver, folded with no Kafka and no worker."""

import itertools
import json

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.jobs.ids import nested_path
from anabranch.schemas.jobs.models import JobInfo, JobRequest
from anabranch.schemas.jobs.replays import ReplayPlan, ReplayRequest, replay_place
from anabranch.schemas.kafka import bitmaps
from anabranch.schemas.kafka.records import Content
from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.store.jobs import apply_events, retries
from anabranch.store.jobs.create import Start, start_jobs
from anabranch.store.jobs.job_rows import read_leaf
from anabranch.store.kafka import group_offsets, lost_repeats, readings, topics
from anabranch.store.kafka.group_offsets import Copy
from anabranch.store.kafka.stored_messages import Redelivery
from anabranch.store.registry import receivers
from anabranch.store.runs import replays

offsets = itertools.count()


class Line:
    """One tree, whose subjobs have their seq as their position. A run is also its start, in seconds."""

    async def begin(self, database):
        [job] = await start_jobs(database, [Start(JobRequest(flow="f", external=True), PLATFORM)])
        self.database, self.id, self.now = database, JobInfo.model_validate_json(job).id, await database.now()
        await database.fetch("insert into anabranch.gaps (reader, topic, partition, until) values ('crm', 't', 0, 1)")
        return self

    def done(self, seqs, run, keys="kkkkk", partition=0):
        at = self.now + run * 1_000_000
        rows = [[seq, keys[seq], (partition << 48) + seq, at, at + 10] for seq in seqs]
        return {"type": "receiver.batch", "status": "done", "run": run, "done": rows}

    def ended(self, seq, run, status):
        at = self.now + run * 1_000_000
        times = {"at": at, "started": at}
        return {
            "type": "receiver.finished",
            "status": status,
            "seq": seq,
            "run": run,
            "key": "k",
            "position": seq,
        } | times

    def ran(self, seq, run, status):
        """Unlike with `ended`, its handler took some time."""
        event = self.ended(seq, run, status)
        return event | {"at": event["at"] + 10}

    def opened(self, seq, run):
        path, at = nested_path("s", seq, "crm", run) + "onward", self.now + run * 1_000_000
        return {"type": "source.opened", "source": path, "channel": "onward", "at": at}

    async def replay(self, seqs):
        """Replays with `force`. Returns what a worker's reports of it have in common, which includes no position."""
        receiver = await self.register()
        request = ReplayRequest(job_id=self.id, force=True)
        plan = ReplayPlan(channel="c", topic="t", topic_id=None, spans={}, force=True)
        job = await replays.begin(self.database, PLATFORM, receiver, request, plan, None)
        messages = [replays.PastMessage(Content(key=b"k", value=b"0"), seq, self.now, b"k") for seq in seqs]
        await replays.advance(self.database, claimed := await replays.claim(self.database), messages, plan)
        run = await self.database.fetchval("select run from anabranch.receiver_jobs where root = $1", claimed.root)
        return {"root": job.id, "source": replay_place(claimed.root).path, "run": run, "position": None}

    async def retry(self, seq):
        """Returns the run that the operator asked for."""
        query = "select * from anabranch.receiver_jobs where seq = $1"
        [leaf] = map(read_leaf, await self.database.fetch(query, seq))
        again = Redelivery(leaf, Content(key=b"k", value=b"0"), seq)
        assert await retries.redeliver(self.database, "c", [again], "an operator") == 1
        return (await self.database.fetch(query, seq))[0]["run"]

    async def report(self, *events):
        value = json.dumps([{"root": self.id, "source": "s", "receiver": "crm"} | each for each in events]).encode()
        record = apply_events.EventRecord(0, next(offsets), 0, 0, Content(key=None, value=value))
        assert await apply_events.apply_batch(self.database, "events", [record])

    async def read(self, first, run, settled=b"", **more):
        """A worker begins to read, and gives its deliveries that run."""
        event = {"type": "reading.began", "topic": "t", "partition": 0, "first": first, "until": 5}
        when = {"run": self.now // 1000 + run * 1000, "at": await self.database.now()}
        await self.report(event | when | {"settled": bitmaps.pack(settled)} | more)

    async def register(self):
        async def starts():
            return [0], [0]

        return await receivers.register(self.database, PLATFORM, "crm", ReceiverSpec(channel="c"), starts)

    async def commit(self, offset, committer="worker", topic_id="id"):
        """The dispatcher then tidies up."""
        await topics.record_ids(self.database, "prefix", {"t": "id"})
        await group_offsets.save(
            self.database, await self.register(), {("t", 0): Copy(topic_id, offset, "", committer)}
        )
        await readings.forget_finished(self.database)

    async def in_doubt(self):
        pages = readings.in_doubt(self.database, "c", "crm", await self.database.now())
        return [leaf.id.seq async for page in pages for leaf in page]

    async def failed(self, before=1000):
        async for repeats in lost_repeats.repeated(self.database, "crm"):
            await lost_repeats.fail_undone(self.database, "c", repeats, "lost", self.now + before * 1_000_000)
        rows = await self.database.fetch(
            "select seq from anabranch.receiver_jobs where own_status = 'error' order by 1"
        )
        return [row[0] for row in rows]
