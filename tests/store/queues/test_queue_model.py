"""Random operations on a real queue and on a plain list, which must answer alike."""

import asyncio
import itertools
from collections import Counter
from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st
from support.queue_model import SECOND, Model, Refused

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.errors import AnabranchError
from anabranch.schemas.queues.models import QueueSettings, ResourceStatus
from anabranch.schemas.queues.requests import (
    BOUNDS,
    Edit,
    Extend,
    Finish,
    GiveBack,
    NewResource,
    Release,
    ResourceQuery,
    Rule,
    Sort,
    TakeRequest,
)
from anabranch.schemas.values.encoding import from_json, to_micros, to_time
from anabranch.store.queues import queues, resource_leases, resource_search, resources, takes

START = 1_800_000_000 * SECOND
STATUSES = get_args(ResourceStatus)
OPERATIONS = Counter(add=4, take=8, finish=3, give_back=2, unlock=1, extend=1, edit=2, delete=1, break_locks=1, page=1)
FIELDS = "id", "tags", "priority", "reference", "status", "attempts", "abandoned"
TIMES = "created_at", "updated_at", "available_at", "expires_at"


class Pair:
    """Each operation draws its arguments, and returns the store's answer and the model's."""

    def __init__(self, database, name, random, seen):
        self.database, self.name, self.random, self.seen = database, name, random, seen
        self.model, self.taken, self.ids = Model(START, random.randint(1, 3)), {"none": ["0"]}, ["0"]

    async def play(self, steps):
        await queues.put_queue(self.database, PLATFORM, self.name, QueueSettings(max_attempts=self.model.max_attempts))
        for operation in ["add", "add", *self.random.choices(list(OPERATIONS.elements()), k=steps)]:
            self.model.advance(self.random.choice([1, 1, 1, 5]))
            await self.database.fetch("update frozen_clock set now = $1", self.model.now)
            self.queue = await resource_leases.open_queue(self.database, PLATFORM, self.name)
            real, expected = await getattr(self, operation)()
            assert real == expected, operation
            self.seen[operation, real if isinstance(real, str) else "done"] += 1
            await self.compare()

    async def compare(self):
        page = await resources.page(self.database, self.queue, ResourceQuery(limit=1000))
        for real, item in zip(page.items, self.model.items, strict=True):
            assert [getattr(real, name) for name in FIELDS] == [getattr(item, name) for name in FIELDS]
            assert [(at := getattr(real, name)) and to_micros(at) for name in TIMES] == [vars(item)[n] for n in TIMES]
            assert (real.lock_read, real.lock_write) == (bool(item.reader), bool(item.writer))
            self.seen["abandoned"] += item.abandoned
        state = await queues.queue_state(self.database, self.queue)
        assert Counter(state.counts) == Counter(item.status for item in self.model.items)
        available = sum(self.model.offered(item, writing=True) for item in self.model.matching("new", None, {}))
        assert state.available == available
        assert await queues.count_available(self.database, [self.name], 5) == {self.name: min(available, 5)}

    def maybe(self, value, chance=0.25):
        return value if self.random.random() < chance else None

    def tags(self):
        return self.random.sample("abc", self.random.randint(0, 2))

    def conditions(self):
        """As a request has them, and as the model's bounds."""
        asked, bounds = {"tags": self.maybe(self.tags(), 0.4)}, {}
        for column, names in BOUNDS.items():
            name = column if column == "priority" else f"{column}_at"
            values = [getattr(item, name) for item in self.model.items] or [0]
            bounds[name] = [self.maybe(value, 0.2) for value in sorted(self.random.choices(values, k=2))]
            asked |= zip(names, (b and (b if name == column else to_time(b)) for b in bounds[name]), strict=True)
        return asked, bounds

    def a_hold(self):
        lease = self.random.choice(list(self.taken)[-4:])
        pool = self.taken[lease] if self.random.random() < 0.9 else self.ids
        return lease, self.maybe(self.random.choices(pool, k=self.random.randint(1, 2)), 0.7)

    async def both(self, real, modelled, *arguments):
        try:
            expected = modelled(*arguments)
        except Refused as refusal:
            expected = refusal.args[0]
        try:
            answer = await real
        except AnabranchError as error:
            return error.code, expected
        return answer if isinstance(answer, list) else None, expected

    async def add(self):
        drawn = [
            {
                "tags": self.tags(),
                "priority": self.random.randint(0, 3),
                "reference": self.maybe(self.random.choice("uvwxyz")),
                "available_at": self.maybe(self.model.now + self.random.randint(-1, 6) * SECOND, 0.2),
                "expires_at": self.maybe(self.model.now + self.random.randint(7, 20) * SECOND, 0.2),
            }
            for _ in range(self.random.randint(1, 8))
        ]
        new = [NewResource(value=0, **each | {n: each[n] and to_time(each[n]) for n in TIMES[2:]}) for each in drawn]
        items = from_json(await resources.add(self.database, self.queue, new, [b"0"] * len(new), None))["items"]
        self.ids += [item["id"] for item in items]
        expected = [self.model.add(item["id"], **each) for item, each in zip(items, drawn, strict=True)]
        return [(item["id"], item["duplicate"]) for item in items], expected

    async def take(self):
        asked, bounds = self.conditions()
        request = TakeRequest(
            **asked,
            status=self.random.choice([*STATUSES, "new", "new", "new", "in_progress"]),
            sort=self.random.choice(get_args(Sort)),
            rule=self.random.choice([*get_args(Rule), "at_most", "exactly"]),
            count=self.random.choice([0, 1, 1, 1, 2, 2, 3, 5]),
            set_status=self.random.choice([*STATUSES, None, None, "in_progress", "in_progress"]),
            lock_read=self.random.random() < 0.3,
            lock_write=self.random.random() < 0.3,
            lease_ms=self.random.choice([2000, 5000, 15000, -1]),
        )
        if self.maybe(True):
            request = TakeRequest(**asked, count=request.count, lease_ms=request.lease_ms)
        [taken] = await takes.take_each(self.database, self.queue, request, [takes.Taker()])
        ids = taken and [each.id for each in taken.items]
        if ids:
            self.taken[taken.lease] = ids
            self.seen.update((name, "given") for name, value in asked.items() if value is not None)
            self.seen.update([request.sort, request.rule, request.status, (request.lock_read, request.lock_write)])
        return ids, self.model.take(taken and taken.lease, request, bounds)

    async def page(self):
        (asked, bounds), status = self.conditions(), self.maybe(self.random.choice(STATUSES), 0.5)
        page = await resources.page(self.database, self.queue, ResourceQuery(**asked, status=status, limit=1000))
        return [each.id for each in page.items], [i.id for i in self.model.matching(status, asked["tags"], bounds)]

    async def finish(self):
        (lease, ids), status = self.a_hold(), self.random.choice(["processed", "error"])
        ending = resource_leases.LeaseEnd(Finish(lease=lease, ids=ids, status=status))

        async def real():
            return (await resource_leases.finish_each(self.database, self.queue, [ending]))[0]

        return await self.both(real(), self.model.finish, lease, ids, status)

    async def give_back(self):
        lease, ids = self.a_hold()
        real = resource_leases.give_back(self.database, self.queue, GiveBack(lease=lease, ids=ids))
        return await self.both(real, self.model.give_back, lease, ids)

    async def unlock(self):
        lease, ids = self.a_hold()
        real = resource_leases.unlock(self.database, self.queue, Release(lease=lease, ids=ids))
        return await self.both(real, self.model.unlock, lease, ids)

    async def extend(self):
        lease, length = self.a_hold()[0], self.random.choice([1000, 8000, -1])
        real = resource_leases.extend(self.database, self.queue, Extend(lease=lease, lease_ms=length))
        return await self.both(real, self.model.extend, lease, length)

    async def break_locks(self):
        ids = self.a_hold()[1] or self.ids
        return await self.both(resources.break_locks(self.database, self.queue, ids), self.model.break_locks, ids)

    def a_target(self):
        lease, ids = self.a_hold()
        return self.random.choice(ids or self.ids), self.maybe(lease, 0.4)

    async def edit(self):
        target, lease = self.a_target()
        options = {"priority": self.random.randint(0, 3), "tags": self.tags()}
        options["status"] = self.random.choice(["new", "processed", "error"])
        changes = dict(self.random.sample(list(options.items()), self.random.randint(1, 2)))
        real = resources.edit(self.database, self.queue, target, Edit(lease=lease, **changes), b"")
        return await self.both(real, self.model.edit, target, lease, changes)

    async def delete(self):
        target = self.a_target()
        return await self.both(resources.delete(self.database, self.queue, *target), self.model.delete, *target)


async def test_the_store_answers_as_a_plain_list_does(database, monkeypatch):
    for name, rows in {"_HEAD_ROWS": 0, "_FEW_ROWS": 0, "_DEEP_ROWS": 6}.items():
        monkeypatch.setattr(resource_search, name, rows)  # So that small queues reach each stage of a search.
    await database.fetch(f"create unlogged table frozen_clock as select {START} as now")
    await database.fetch("""
        create or replace function anabranch.clock() returns bigint language sql stable
        return (select now from frozen_clock)
    """)
    loop, names, seen = asyncio.get_running_loop(), itertools.count(), Counter()

    @settings(max_examples=50)
    @given(st.randoms(use_true_random=True))
    def check(random):
        asyncio.run_coroutine_threadsafe(Pair(database, f"q{next(names)}", random, seen).play(60), loop).result()

    await asyncio.to_thread(check)
    wanted = {*get_args(Sort), *get_args(Rule), *STATUSES, *itertools.product([False, True], repeat=2), "abandoned"}
    wanted |= {(name, "given") for name in ["tags", *itertools.chain(*BOUNDS.values())]}
    wanted |= {(name, "done") for name in OPERATIONS} | {("edit", "resource_locked"), ("finish", "lease_lost")}
    assert wanted <= set(+seen)
