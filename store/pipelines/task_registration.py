"""Registering tasks: over the API, and from what callers' own transactions left in the inbox."""

import secrets
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ...schemas.access import Caller
from ...schemas.pipelines.models import Registered
from ..database import Database
from ..idempotency import Key, once
from .locked_pipeline import BY_NUMBER, IN_LINE, LockedPipeline, lock_pipeline

_KNOWN = """
    select given.id from unnest($2::text[]) as given (id),
        lateral (select from anabranch.tasks where (pipeline, id) = ($1, given.id) offset 0) as known
"""
_SUPERSEDE = f"""
    with new as materialized (
        select number, status from anabranch.tasks where key = any($2) and {IN_LINE}
        union select number, status from anabranch.tasks where pipeline = $1 and key = any($2) and status = 'error'
    )
    update anabranch.tasks as task set status = 'superseded', open = false, ticket = null, changed = $4
    from new {BY_NUMBER} and new.number <> all($3) and new.number < $5
    returning task.number, step, new.status, key
"""
_JOIN_LINES = f"""
    with last as materialized (
        select task.* from unnest($2::text[]) as given (key), lateral (
            select number, key, shared from anabranch.tasks where key = given.key and {IN_LINE}
            order by place desc limit 1
        ) as task
    ), marked as (
        update anabranch.tasks set shared = true
        where pipeline = $1 and number = any(array(select number from last where not shared))
    )
    select key from last
"""
_INBOX_CALLS = 2000
_INBOX_TASKS = 10_000
_INBOX = f"""
    with oldest as (
        select call, sum(cardinality(ids)) over (order by committed) - cardinality(ids) as before
        from anabranch.task_inbox where pipeline = $1 order by committed limit {_INBOX_CALLS}
    ), taken as (
        delete from anabranch.task_inbox where call = any(array(select call from oldest where before < {_INBOX_TASKS}))
        returning *
    )
    select * from taken order by committed
"""
_ANNOUNCE = """
    select exists (select from anabranch.pipelines), (
        select pg_notify('anabranch_tasks', '') from anabranch.pipelines, lateral (
            select from anabranch.task_inbox where pipeline = pipelines.id order by committed limit 1
        ) as waiting limit 1
    )
"""
_COLUMNS = "pipeline", "number", "place", "input", "changed", "ticket", "shared", "step", "id", "key"


class NewTask(NamedTuple):
    id: str | None
    key: str | None
    params: bytes


async def register(
    database: Database,
    caller: Caller,
    name: str,
    tasks: Sequence[NewTask],
    *,
    replace: bool,
    since: int | None,
    key: Key | None,
) -> bytes:
    """Returns `Registered` as JSON."""
    while True:
        async with database.transaction() as connection, lock_pipeline(connection, caller, name) as locked:

            async def add(locked: LockedPipeline = locked) -> bytes:
                registered = await _admit(locked, tasks, caller.name, replace=replace, since=since)
                return registered.model_dump_json().encode()

            # What was committed before this call goes first.
            if not (locked.row["inbox"] and await admit_inbox(locked)):
                return await once(connection, key, add)


async def announce_inbox(database: Database) -> bool:
    """Wakes the workers if an inbox has tasks. Returns whether there is any pipeline to watch."""
    return await database.fetchval(_ANNOUNCE)


async def admit_inbox(locked: LockedPipeline) -> bool:
    """Admits some of the inbox, and returns whether there may be more."""
    calls = await locked.connection.fetch(_INBOX, locked.id)
    # Calls that replace nothing can go in together.
    for replacing, group in groupby(calls, lambda call: call["replace_by_key"] and call["call"]):
        tasks = [
            NewTask(*task) for call in group for task in zip(call["ids"], call["keys"], call["params"], strict=True)
        ]
        await _admit(locked, tasks, None, replace=bool(replacing))
    return len(calls) == _INBOX_CALLS or sum(len(call["ids"]) for call in calls) >= _INBOX_TASKS


async def _admit(
    locked: LockedPipeline, tasks: Sequence[NewTask], by: str | None, *, replace: bool, since: int | None = None
) -> Registered:
    since = since or locked.numbers()
    connection, step, prefix = locked.connection, locked.spec.steps[0].name, secrets.token_hex(8)
    named = [task.id for task in tasks if task.id is not None]
    known: set[str] = {row[0] for row in await connection.fetch(_KNOWN, locked.id, named)} if named else set()
    ids, new = [task.id or f"{prefix}-{index}" for index, task in enumerate(tasks)], dict[str, NewTask]()
    for task_id, task in zip(ids, tasks, strict=True):
        if task_id not in known:
            new.setdefault(task_id, task)
    firsts: dict[str, str] = {}
    shared: set[str] = set()
    for task_id, task in new.items():
        if task.key is not None and firsts.setdefault(task.key, task_id) != task_id:
            shared.add(task.key)

    arguments = locked.id, list(firsts), list(locked.running), locked.now, since
    superseded = await connection.fetch(_SUPERSEDE, *arguments) if replace else []
    for number, at, status, key in superseded:
        locked.count(at, status, -1)
        locked.count(at, "superseded", 1)
        locked.keys_to_recheck.add((key, 0))  # A task of an earlier portion may have stood behind it.
        locked.note(number, "superseded", at, by, f"superseded by the task {firsts[key]!r}")
    in_line: set[str] = (
        {row[0] for row in await connection.fetch(_JOIN_LINES, locked.id, list(firsts))} if firsts else set()
    )
    shared |= in_line

    rows: list[tuple[Any, ...]] = []
    for number, (task_id, (_, key, params)) in enumerate(new.items(), locked.numbers(len(new))):
        ticket = None
        if key is None or (firsts[key] == task_id and key not in in_line):
            locked.offer([number], step, ticket := locked.ticket(step))
        elif firsts[key] == task_id:
            locked.keys_to_recheck.add((key, number))
        rows.append((locked.id, number, number, number, locked.now, ticket, key in shared, step, task_id, key))
        locked.history.append((locked.id, number, number, "registered", None, by, params, None, None, None))
    if rows:
        await connection.copy_records_to_table("tasks", schema_name="anabranch", columns=_COLUMNS, records=rows)
        locked.count(step, "waiting", len(rows))
    await locked.flush()
    return Registered(
        ids=ids, added=len(new), duplicates=len(tasks) - len(new), superseded=len(superseded), since=since
    )
