"""One job's world, a step at a time. PostgreSQL and the platform's code are real; Kafka and the handlers are played.

Each topic has one partition, and each receiver one worker, which reports before it commits.
"""

import itertools
import json
from collections import defaultdict
from dataclasses import dataclass, field
from types import SimpleNamespace

from anabranch.schemas.access import PLATFORM, Caller
from anabranch.schemas.jobs.ids import JobId, locate, nested_path
from anabranch.schemas.jobs.models import JobQuery, JobRequest
from anabranch.schemas.jobs.operator_models import BulkRequest
from anabranch.schemas.jobs.tree import Outcome
from anabranch.schemas.kafka.events import parse_events
from anabranch.schemas.kafka.records import ROOT, RUN, SEQ, SOURCE, Content
from anabranch.schemas.registry.models import FlowSpec, ReceiverSpec
from anabranch.services.dispatcher.clearing import Clearing
from anabranch.services.dispatcher.earlier_runs import EarlierRuns
from anabranch.services.jobs.operator_actions import change_jobs
from anabranch.services.jobs.retries import send_dropped_messages
from anabranch.services.worker.receivers.abort_cache import Aborts
from anabranch.store.jobs import apply_events, leases
from anabranch.store.jobs.create import Start, start_jobs
from anabranch.store.jobs.listing import list_jobs
from anabranch.store.registry import flows, receivers
from anabranch.store.registry.robots import Robot
from anabranch.streams.consuming.read_by_offset import Found

OPERATOR = Caller("olga", "admin")
numbers = itertools.count()


@dataclass(eq=False)
class Sent:
    """A message that Kafka has acknowledged."""

    root: str
    source: str
    seq: int
    key: bytes
    value: bytes
    position: int
    receivers: list
    """Those that its channel had when its source opened."""

    @property
    def place(self):
        return locate(self.root, self.source)

    def job(self, receiver):
        return JobId(*self.place.id[:2], receiver, self.seq)

    @property
    def content(self):
        headers = [(ROOT, self.root.encode()), (SOURCE, self.source.encode()), (SEQ, b"%d" % self.seq)]
        return Content(key=self.key, value=self.value, headers=headers)


@dataclass
class Reader:
    channel: str
    committed: int
    read: int
    retries: list = field(default_factory=list)


@dataclass
class OpenSource:
    root: str
    path: str
    channel: str
    receivers: list
    messages: int = 0


class World:
    def __init__(self, database):
        self.database, self.name = database, f"w{next(numbers)}"
        self.platform = SimpleNamespace(database=database, cluster=self)
        self.channels, self.readers = defaultdict(list), {}
        self.events, self.folded = [], 0
        self.handled, self.forwarded, self.has_resolved = set(), set(), False
        self.run = self.source = None
        self.sources_opened = self.last_run = 0
        self.robot, self.aborts = Robot(self.name, [], [self.name]), Aborts()
        self.earlier, self.clearing = EarlierRuns(database, self), Clearing(self.platform)

    async def start(self, max_attempts):
        await self.database.fetch("update anabranch.receivers set retired = 0")
        await flows.register(self.database, PLATFORM, self.name, FlowSpec(max_attempts=max_attempts))
        for name, channel in ("crm", "people"), ("erp", "people"), ("bank", "payments"):
            await self.register(name, channel)
        [job] = await start_jobs(self.database, [Start(JobRequest(flow=self.name), PLATFORM)])
        self.id = json.loads(job)["id"]

    async def register(self, name, channel):
        async def prepare():
            return [end], [0]

        channel = f"{self.name}.{channel}"
        end = len(self.channels[channel])
        self.readers[f"{self.name}.{name}"] = Reader(channel, end, end)
        await receivers.register(self.database, PLATFORM, f"{self.name}.{name}", ReceiverSpec(channel=channel), prepare)

    async def jobs(self):
        """The main job first."""
        return (await list_jobs(self.database, PLATFORM, JobQuery(root_id=self.id, limit=1000))).items

    # The flow.

    async def claim(self):
        await self.database.fetch("update anabranch.main_jobs set due = 0 where root = $1", int(self.id, 16))
        async with self.database.transaction() as connection:
            for claim in await leases.claim(connection, self.robot, 1, 3600):
                self.run, self.source, self.sources_opened = claim.root, None, 0

    def publish(self, messages):
        if not self.source:
            self.sources_opened += 1
            self.source = self._open(str(self.run), f"s{self.sources_opened}", "people")
        self._send(self.source, messages)

    def close(self, status):
        if self.source:
            self._close(self.source, status)
        self.source = None

    async def finish(self, status):
        self.close(status)
        ending, self.run = leases.JobEnd(self.run, Outcome(0, 1, status, self.sources_opened)), None
        async with self.database.transaction() as connection:
            await leases.finish(connection, self.robot, [ending])

    async def kill_publisher(self):
        self.run = self.source = None
        await self.database.fetch("update anabranch.leases set expires = 0 where robot = $1", self.name)
        await leases.expire(self.database, 0)

    def _open(self, root, path, channel):
        channel = f"{self.name}.{channel}"
        self.events.append({"type": "source.opened", "root": root, "source": path, "channel": channel})
        return OpenSource(root, path, channel, [name for name, each in self.readers.items() if each.channel == channel])

    def _send(self, source, messages):
        log = self.channels[source.channel]
        for key, value in messages:
            log.append(Sent(source.root, source.path, source.messages, key, value, len(log), source.receivers))
            source.messages += 1

    def _close(self, source, status):
        event = {"type": "source.closed", "root": source.root, "source": source.path, "channel": source.channel}
        self.events.append(event | {"messages": source.messages, "status": status, "receivers": source.receivers})

    # The receivers.

    def waiting(self, name):
        reader = self.readers[name]
        return len(reader.retries) + len(self.channels[reader.channel]) - reader.read

    async def deliver(self, name, fate):
        """`forward` sends a payment the first time only. `die` does so too, and is killed before it closes."""
        reader, now = self.readers[name], await self.database.now()
        retried = bool(reader.retries)
        message, asked = reader.retries[0] if retried else (self.channels[reader.channel][reader.read], 0)
        job, run = message.job(name), max(now // 1000, asked, self.last_run + 1)
        report = {"type": "receiver.finished", "root": message.root, "source": message.source, "seq": message.seq}
        report |= {"receiver": name, "run": run, "key": message.key.decode(), "position": message.position}
        report["status"] = {"forward": "done", "forward and fail": "retry", "die": "retry"}.get(fate, fate)
        self.last_run, first = run, job not in self.forwarded
        self.forwarded.add(job)
        if job.root in self.aborts.by_root and self.aborts.covering(job, message.place, asked):
            report |= {"status": "aborted", "dropped": True}
        elif fate in ("forward", "forward and fail", "die") and first and reader.channel.endswith("people"):
            nested = self._open(message.root, nested_path(message.source, message.seq, name, run) + "pay", "payments")
            self._send(nested, [(message.key, message.value)])
            if fate == "die":
                return
            self._close(nested, "done")
            report["sources"] = 1
        self.events.append(report)
        if report["status"] in ("done", "skipped"):
            self.handled.add(job)
        if report["status"] != "retry":
            reader.read += not retried
            del reader.retries[:retried]

    def commit(self, name):
        self.readers[name].committed = self.readers[name].read

    def rewind(self, name):
        self.readers[name].read = self.readers[name].committed

    # The platform.

    async def fold(self, count):
        if batch := self.events[self.folded : self.folded + count]:
            content, now = Content(key=None, value=json.dumps(batch).encode()), await self.database.now()
            assert not parse_events(content.value)[1]
            record = apply_events.EventRecord(0, next(numbers), 0, now, content)
            assert await apply_events.apply_batch(self.database, "events", [record])
            self.folded += len(batch)

    async def upkeep(self):
        await self.earlier.account()
        await self.earlier.drain()
        await send_dropped_messages(self.platform)
        await self.clearing.review_trees()
        await self.aborts.refresh(self.database)
        taken = "with taken as (delete from anabranch.outbox returning *) select topic, body from taken order by id"
        for topic, body in await self.database.fetch(taken):
            if reader := self.readers.get(topic.removeprefix("retry.")):
                headers = {name: value.decode() for name, value in Content.model_validate_json(body).headers}
                named = headers[ROOT], headers[SOURCE], int(headers[SEQ])
                [sent] = [each for each in self.channels[reader.channel] if (each.root, each.source, each.seq) == named]
                reader.retries.append((sent, int(headers[RUN])))

    async def operate(self, action, job, **options):
        self.has_resolved |= action == "resolve" or options.get("rerun", False)
        await change_jobs(self.platform, OPERATOR, BulkRequest(action=action, ids=[job], **options))

    # What the platform asks of Kafka.

    def find_messages(self, channel, wanted, *_):
        known = {(each.place.id, each.seq): Found(each.content, each.position) for each in self.channels[channel]}
        return {message: known[message] for message in wanted}

    async def mark_events(self):
        return {"events": len(self.events)}

    async def rollup_has_passed(self, mark):
        return self.folded >= mark["events"]

    async def mark_messages(self, receiver):
        return {"messages": len(self.channels[receiver.channel])}

    async def receiver_has_passed(self, receiver, mark):
        return self.readers[receiver.name].committed >= mark["messages"]
