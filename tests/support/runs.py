"""A robot, the rollup and the dispatcher, taken one step at a time on a database with no service."""

import json

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.jobs.ids import JobId
from anabranch.schemas.jobs.models import JobRequest
from anabranch.schemas.jobs.operator_actions import find_failures
from anabranch.schemas.jobs.tree import Outcome
from anabranch.schemas.kafka.events import parse_events
from anabranch.schemas.kafka.records import Content
from anabranch.schemas.registry.models import FlowSpec
from anabranch.store.jobs import apply_events, earlier_runs, leases, operator_actions, resolutions, retries, trees
from anabranch.store.jobs.create import Start, create_jobs
from anabranch.store.jobs.job_reads import read_jobs
from anabranch.store.registry import flows
from anabranch.store.registry.robots import Robot
from anabranch.store.runs import turns

ROBOT = Robot("robot", [], ["sync", "report"])


class Runs:
    def __init__(self, database):
        self.database, self._offset = database, 0

    async def register(self, flow="sync", **spec):
        await flows.register(self.database, PLATFORM, flow, FlowSpec(**spec))

    async def start_many(self, requests):
        async with self.database.transaction() as connection:
            made = await create_jobs(
                connection, [Start(JobRequest(**{"flow": "sync"} | r), PLATFORM) for r in requests]
            )
        return [each.id for each in made]

    async def start(self, params=None, **request):
        return (await self.start_many([{"params": params or {}, **request}]))[0]

    async def take(self):
        """Gives the turns that are due, and claims all that may run."""
        while await turns.pass_on(self.database):
            pass
        async with self.database.transaction() as connection:
            return [each.assignment() for each in await leases.claim(connection, ROBOT, 1000, 30)]

    async def taken(self):
        return [each.job_id for each in await self.take()]

    async def finish(self, job, status="done", sources=0, **detail):
        ending = leases.JobEnd(await self.ref(job), Outcome(0, 1, status, sources, detail or None))
        async with self.database.transaction() as connection:
            return (await leases.finish(connection, ROBOT, [ending]))[0]

    async def run(self, status="done", params=None, request=(), **detail):
        job = await self.start(params, **dict(request))
        assert job in await self.taken()
        assert await self.finish(job, status, **detail)
        return job

    async def ref(self, job):
        async with self.database.transaction() as connection:
            return (await trees.lock(connection, [int(job, 16)])).roots[int(job, 16)].ref

    async def report(self, root, kind, **fields):
        value = json.dumps({"type": kind, "root": root, "source": "s", **fields}).encode()
        assert parse_events(value)[1] == []
        now, content = await self.database.now(), Content(key=None, value=value)
        record = apply_events.EventRecord(0, self._offset, 0, now, content)
        assert await apply_events.apply_batch(self.database, "events", [record])
        self._offset += 1

    async def publish(self, root, messages=1):
        await self.report(root, "source.closed", channel="c", messages=messages, status="done", receivers=["crm"])

    async def handle(self, root, status="done", seq=0, **fields):
        await self.report(root, "receiver.finished", receiver="crm", seq=seq, status=status, **fields)

    async def abort(self, job):
        async with self.database.transaction() as connection:
            await operator_actions.abort(connection, [JobId.parse(job)], "someone")

    async def resolve(self, job):
        await resolutions.resolve_below(self.database, [JobId.parse(job)], find_failures, "someone", "it is fine")

    async def run_again(self, job, *, afresh=False):
        async with self.database.transaction() as connection:
            forest = await trees.lock(connection, [int(job, 16)])
            await retries.rerun_roots(connection, forest, list(forest.roots.values()), "someone", afresh=afresh)

    async def account(self):
        await earlier_runs.account_for(self.database, await earlier_runs.with_unheard_sources(self.database))

    async def job(self, job):
        return (await read_jobs(self.database, {JobId.parse(job)}))[JobId.parse(job)]
