"""Pipelines: as workers declare them, as operators change them, and as they stand."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, get_args

from pydantic_core import from_json, to_json

from ...schemas.access import PLATFORM, Caller
from ...schemas.errors import ConflictError, InvalidError
from ...schemas.jobs.counters import Tally, bump, count
from ...schemas.jobs.ids import JobId
from ...schemas.pipelines.models import Pipeline, PipelineChange, PipelineSpec, TaskStatus
from ...schemas.registry.rollouts import BY_PERSON, Reason
from ...schemas.values.stored import read_stored, write_stored
from ..database import Connection, Database, Row, notify
from ..registry import versions
from ..registry.versions import Versions
from . import reordering
from .locked_pipeline import SELECT, lock_pipeline, spec_of, visible

_WITH_LEASES = f"""
    select *, (
        select json_object_agg(step, tasks) from (
            select step, sum(cardinality(numbers)) as tasks from anabranch.batch_leases where pipeline = id group by 1
        ) as each
    ) as leased, array(
        select distinct spec from anabranch.robot_versions join anabranch.spec_versions using (kind, name, version)
        where (kind, name) = ('pipeline', pipelines.name) and expires > anabranch.clock()
    ) as live_specs from ({SELECT}) as pipelines
"""
_ADD = "insert into anabranch.pipelines (name, declared, steps_version) values ($1, $2, $3) on conflict do nothing"
_DECLARE = "update anabranch.pipelines set declared = $2, steps_version = $3, unconfirmed = $4 where id = $1"
# A key's tasks normally stand in the order of the steps. Those in flight may no longer, so they go on one by one.
_SINGLE_FILE = """
    update anabranch.tasks set alone = true, ticket = case when number = any($3) then ticket end
    where pipeline = $1 and open and shared and step <> $2
"""
_LIVE_VERSIONS = """
    select distinct version from anabranch.robot_versions
    where (kind, name) = ('pipeline', $1) and expires > anabranch.clock()
"""
_HEADS = "select key, min(place) from anabranch.tasks where pipeline = $1 and open and shared group by 1"


async def declare(
    database: Database, name: str, spec: PipelineSpec, caller: Caller = PLATFORM, reason: Reason = "put"
) -> None:
    """Adds the spec as a version, unless the pipeline has had it before. Unless a worker brings it, it is active."""
    async with database.transaction() as connection:
        known = await versions.lock(connection, "pipeline", name)
        await check_vacated(connection, known, spec.department, reason)
        await versions.register(connection, known, caller, spec, reason, install)


async def check_vacated(source: Connection | Database, known: Versions, department: str, reason: Reason) -> None:
    """Raises ConflictError if the pipeline was deleted, and another department's workers would claim its tasks."""
    if known.active is None and reason not in BY_PERSON:
        live = {known.department_of(row[0]) for row in await source.fetch(_LIVE_VERSIONS, known.name)}
        if others := live - {department}:
            raise ConflictError(
                f"pipeline {known.name!r} was deleted, but workers of the department {min(others)!r} still run it: "
                "choose another name, or have them stopped"
            )


async def install(connection: Connection, name: str, version: int, declared: bytes, confirmed: bool) -> None:
    """Tasks go by this version's steps. Unless it is `confirmed`, an older version keeps the steps that it lacks."""
    await connection.execute(_ADD, name, declared, version)
    async with lock_pipeline(connection, PLATFORM, name) as locked:
        old, spec, kept = spec_of(locked.row["declared"], b"{}"), read_stored(PipelineSpec, declared), list[str]()
        if version < locked.row["steps_version"] and not confirmed:
            kept = [step for step in old.ranks if step not in spec.ranks]
        if kept:
            spec, version = spec.with_steps_of(old), locked.row["steps_version"]
            declared = write_stored(spec, declared)
        await connection.execute(_DECLARE, locked.id, declared, version, kept)
        locked.spec = spec
        if old.ranks != spec.ranks:
            order = [spec.ranks[step] for step in old.ranks if step in spec.ranks]
            # Those that have passed no step are still behind all the others, unless steps have changed places.
            spared = old.steps[0].name if order == sorted(order) else ""
            await connection.execute(_SINGLE_FILE, locked.id, spared, list(locked.running))
            if not spared or len(order) < len(old.ranks):
                await reordering.mark_running(locked, old)
            await reordering.send_back(locked, old)
            locked.keys_to_recheck.update((row[0], row[1]) for row in await connection.fetch(_HEADS, locked.id))


def previous_steps(steps: Iterable[str]) -> dict[str, str]:
    """For each step, the one whose results it takes, or "" for the first."""
    return {step: previous for previous, step in pairwise(["", *steps])}


def steps_after_dropped(before: Row, after: Row) -> dict[str, str | None]:
    """For each unconfirmed step that an activation dropped, where its tasks go on, if anywhere. The last comes first.

    That is the first old step that they have not passed, or else a new one after all that they have.
    """
    old, new = (list(spec_of(row["declared"], b"{}").ranks) for row in (before, after))
    onward: dict[str, str | None] = {}
    for step in reversed(before["unconfirmed"]):
        if step not in new:
            passed = old[: old.index(step)]
            end = max((new.index(each) + 1 for each in passed if each in new), default=0)
            onward[step] = next((each for each in new if each in old and each not in passed), None) or next(
                iter(new[end:]), None
            )
    return onward


async def change(database: Database, caller: Caller, name: str, wanted: PipelineChange) -> Pipeline:
    async with database.transaction() as connection, lock_pipeline(connection, caller, name) as locked:
        if unknown := wanted.steps.keys() - locked.spec.ranks.keys():
            raise InvalidError(f"pipeline {name!r} has no step {min(unknown)!r}")
        overrides = _merged(from_json(locked.row["overrides"]), wanted.model_dump(exclude_unset=True))
        query = "update anabranch.pipelines set overrides = $2 where id = $1"
        await connection.execute(query, locked.id, to_json(overrides))
        await notify(connection, "anabranch_tasks")
    return await read(database, caller, name)


async def delete(database: Database, caller: Caller, name: str) -> None:
    async with database.transaction() as connection:
        await versions.deactivate(connection, await versions.lock(connection, "pipeline", name))
        async with lock_pipeline(connection, caller, name) as locked:
            if count(locked.tallies, "waiting", "error") or locked.row["inbox"] or locked.row["running"]:
                raise ConflictError(f"pipeline {name!r} has unfinished tasks or a run: skip or delete them first")
            for table in "ready_tasks", "task_history", "tasks":
                await connection.execute(f"delete from anabranch.{table} where pipeline = $1", locked.id)
            await connection.execute("delete from anabranch.pipelines where id = $1", locked.id)


async def find(database: Connection | Database, caller: Caller, name: str) -> Row:
    return visible(caller, name, await database.fetch(f"{_WITH_LEASES} where name = $1", name))


async def read(database: Database, caller: Caller, name: str) -> Pipeline:
    return _describe(await find(database, caller, name))


async def all_pipelines(database: Database, caller: Caller) -> list[Pipeline]:
    return [each for each in map(_describe, await database.fetch(_WITH_LEASES)) if caller.sees(each.department)]


def missing_steps(row: Row) -> list[str]:
    ranks, tallies = spec_of(row["declared"], row["overrides"]).ranks, from_json(row["tallies"])
    return sorted(
        step for step, counts in tallies.items() if step not in ranks and counts.keys() & {"waiting", "error"}
    )


def unserved_steps(row: Row) -> dict[str, str]:
    """The steps that no live worker has, although the pipeline has workers, and what their tasks wait for."""
    served = {each for spec in row["live_specs"] for each in previous_steps(spec_of(spec, b"{}").ranks).items()}
    waits: dict[str, str] = {}
    for step, previous in previous_steps(spec_of(row["declared"], b"{}").ranks if served else ()).items():
        if (step, previous) not in served:
            place = f" right after {previous!r}" if previous else " as its first"
            waits[step] = f"it waits for a worker that has the step {step!r}{place if step in dict(served) else ''}"
    return waits | {
        step: f"the pipeline went back to a version without the step {step!r}: "
        "it waits for a worker that has the step, or for an operator to confirm by activating that version"
        for step in row["unconfirmed"]
    }


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    merged = old | {
        name: _merged(old.get(name, {}), value) if hasattr(value, "keys") else value for name, value in new.items()
    }
    return {name: value for name, value in merged.items() if value not in (None, {})}


def _describe(row: Row) -> Pipeline:
    spec, missing = spec_of(row["declared"], row["overrides"]), missing_steps(row)
    tallies: Tally = from_json(row["tallies"])
    for step, running in from_json(row["leased"] or "{}").items():
        bump(tallies, step, "waiting", -running)
        bump(tallies, step, "running", running)
    statuses = get_args(TaskStatus)
    return Pipeline(
        **spec.model_dump(),
        name=row["name"],
        counts={status: count(tallies, status) for status in statuses},
        counts_by_step={
            step: {status: tallies.get(step, {}).get(status, 0) for status in statuses}
            for step in (*spec.ranks, *missing)
        },
        missing_steps=missing,
        unserved_steps=unserved_steps(row),
        overrides=from_json(row["overrides"]),
        run_id=str(JobId(row["run"])) if row["running"] else None,
    )
