"""A locked pipeline: its counts, its history, and which of its tasks are offered to workers."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from ...schemas.access import Caller
from ...schemas.backoff import backoff
from ...schemas.errors import PipelineNotFoundError
from ...schemas.jobs.counters import Tally, bump
from ...schemas.pipelines.models import PipelineSpec
from ...schemas.values.encoding import SECOND
from ...schemas.values.stored import read_stored
from ..database import Connection, Row, notify
from ..sql import array_text, lateral_lookup

SELECT = """
    select pipelines.*, anabranch.clock() as now,
        exists (select from anabranch.task_inbox where pipeline = id) as inbox,
        (select own_status = 'running' and not held from anabranch.main_jobs where root = pipelines.run) as running
    from anabranch.pipelines
"""
_LOCK = "select from anabranch.pipelines where name = $1 for no key update"
_HISTORY = "pipeline", "number", "entry", "event", "step", "actor", "value", "detail", "attempt", "took"
_TICKET_TASKS = 1000
# Ends an update of `task` from rows `new`, for pipeline $1.
BY_NUMBER = (
    f", {lateral_lookup('tasks', ['number'], 'ctid', 'and pipeline = $1 offset 0')} where task.ctid = found.ctid"
)
# The open tasks of pipeline $1, for a lookup by key. The subqueries hide the values from the planner: its statistics
# may say that there are no such tasks, and it would then read them all by another index, for each key.
IN_LINE = "pipeline = (select $1::integer) and open = (select true)"
_NEIGHBOURS = f"""
    select task.number, task.step, ahead.step as ahead, task.alone or coalesce(ahead.alone, false) as alone,
        task.key
    from unnest($2::text[], $3::text::bigint[]) as anchor (key, place)
    cross join lateral (
        select * from anabranch.tasks where key = anchor.key and {IN_LINE} and place >= anchor.place
        order by place limit 1
    ) as task
    left join lateral (
        select * from anabranch.tasks where key = anchor.key and {IN_LINE} and place < anchor.place
        order by place desc limit 1
    ) as ahead on true
    where task.status = 'waiting' and task.ticket is null
"""
_RUNNING_KEYS = "select key, alone from anabranch.tasks where pipeline = $1 and number = any($2) and key is not null"
_SET_TICKETS = f"""
    update anabranch.tasks as task set ticket = new.ticket from unnest($2::bigint[], $3::bigint[])
        as new (number, ticket)
    {BY_NUMBER}
"""
OFFER = "insert into anabranch.ready_tasks values ($1, $2, $3, $4, $5::text::bigint[])"
_WITHDRAW = "delete from anabranch.ready_tasks where pipeline = $1 and step = any($2)"
_SAVE = "update anabranch.pipelines set counter = $2, tallies = $3 where id = $1"


@lru_cache(maxsize=256)
def spec_of(declared: bytes, overrides: bytes) -> PipelineSpec:
    return read_stored(PipelineSpec, declared).with_overrides(from_json(overrides))


def visible(caller: Caller, name: str, rows: Iterable[Row]) -> Row:
    for row in rows:
        if caller.sees(spec_of(row["declared"], row["overrides"]).department):
            return row
    raise PipelineNotFoundError(name)


async def add_history(connection: Connection, rows: list[tuple[Any, ...]]) -> None:
    if rows:
        await connection.copy_records_to_table("task_history", schema_name="anabranch", columns=_HISTORY, records=rows)


class LockedPipeline:
    """Changes are collected here, and `flush` writes them."""

    def __init__(self, connection: Connection, row: Row, leases: list[Row]) -> None:
        self.connection, self.row, self.spec = connection, row, spec_of(row["declared"], row["overrides"])
        self.id: int = row["id"]
        self.now: int = row["now"]
        self.tallies: Tally = from_json(row["tallies"])
        self.leases: dict[int, Row] = {lease["lease"]: lease for lease in leases}
        self.running: set[int] = {number for lease in leases for number in lease["numbers"]}
        self.history: list[tuple[Any, ...]] = []
        """Rows with the columns of _HISTORY."""
        self.keys_to_recheck: set[tuple[str, int]] = set()
        """Keys and places. The first task in line at or after each may have become free to start."""
        self._counter: int = max(row["counter"], self.now)
        self._offers: defaultdict[tuple[str, int, int], list[int]] = defaultdict(list)
        self._tickets: dict[str, tuple[int, int]] = {}
        self._dues: dict[tuple[float, int], int] = {}
        self._counted: set[str] = set()
        self._changed = False

    def numbers(self, count: int = 1) -> int:
        """The first of so many new numbers."""
        self._counter, self._changed = self._counter + count, True
        return self._counter - count + 1

    def count(self, step: str, status: str, amount: int) -> None:
        bump(self.tallies, step, status, amount)
        self._counted.add(step)
        self._changed = True

    def note(self, number: int, event: str, step: str, actor: str | None, error: str | None = None) -> None:
        detail = error and to_json({"error": error})
        self.history.append((self.id, number, self.numbers(), event, step, actor, None, detail, None, None))

    def ticket(self, step: str) -> int:
        """A ticket for one more task. It counts once the task's row has it, and `offer` is told."""
        ticket, given = self._tickets.get(step, (0, _TICKET_TASKS))
        if given == _TICKET_TASKS:
            ticket, given = self.numbers(), 0
        self._tickets[step] = ticket, given + 1
        return ticket

    def offer(self, numbers: Iterable[int], step: str, ticket: int, due: int = 0) -> None:
        self._offers[step, due or self.now, ticket] += numbers

    def due(self, first_seconds: float, failures: int) -> int:
        """When to try again. Tasks that fail together share it, and so one offer."""
        due = self.now + int(backoff(first_seconds, failures) * SECOND)
        return self._dues.setdefault((first_seconds, failures), due)

    async def running_keys(self, *, only_alone: bool = False) -> set[str]:
        rows = await self.connection.fetch(_RUNNING_KEYS, self.id, list(self.running)) if self.running else ()
        return {key for key, alone in rows if alone or not only_alone}

    async def flush(self) -> None:
        connection = self.connection
        if self.keys_to_recheck:
            await self._offer_freed()
        history, self.history = self.history, []
        await add_history(connection, history)
        if self._offers:
            rows = [(self.id, *offer, array_text(each)) for offer, each in self._offers.items()]
            await connection.executemany(OFFER, rows)
            await notify(connection, "anabranch_tasks")
            self._offers.clear()
        self._tickets.clear()

    async def save(self) -> None:
        await self.flush()
        # Offers for tasks that were taken away are dropped by a claim, and nobody claims at an empty step.
        if emptied := [step for step in self._counted if "waiting" not in self.tallies.get(step, ())]:
            await self.connection.execute(_WITHDRAW, self.id, emptied)
        if self._changed:
            await self.connection.execute(_SAVE, self.id, self._counter, to_json(self.tallies).decode())

    async def _offer_freed(self) -> None:
        keys_to_recheck, self.keys_to_recheck, freed = sorted(self.keys_to_recheck), set(), dict[int, int]()
        keys, places = [key for key, _ in keys_to_recheck], array_text(place for _, place in keys_to_recheck)
        busy: set[str] | None = None
        for number, step, ahead, alone, key in await self.connection.fetch(_NEIGHBOURS, self.id, keys, places):
            if number in self.running or number in freed or not self.spec.may_start(step, ahead, alone=alone):
                continue
            if alone:  # One behind it may have been running since before the steps changed.
                busy = await self.running_keys(only_alone=True) if busy is None else busy
                if key in busy:
                    continue
            freed[number] = self.ticket(step)
            self.offer([number], step, freed[number])
        if freed:
            await self.connection.execute(_SET_TICKETS, self.id, list(freed), list(freed.values()))


@asynccontextmanager
async def lock_pipeline(connection: Connection, caller: Caller, name: str) -> AsyncGenerator[LockedPipeline]:
    """Inside a transaction. The row is read after the lock is had, so that it shows all that came before."""
    await connection.execute(_LOCK, name)
    row = visible(caller, name, await connection.fetch(f"{SELECT} where name = $1", name))
    leases = await connection.fetch("select * from anabranch.batch_leases where pipeline = $1", row["id"])
    locked = LockedPipeline(connection, row, leases)
    yield locked
    await locked.save()
