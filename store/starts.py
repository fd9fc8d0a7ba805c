"""Creating main jobs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..schemas.access import Caller
from ..schemas.errors import AnabranchError, BusyError, FlowNotFoundError
from ..schemas.flows import Flow, FlowSpec
from ..schemas.ids import RootRef
from ..schemas.jobs import JobInfo, JobRequest, Launch
from ..schemas.parameters import check_params
from ..schemas.reports import RootReport
from ..schemas.tree import PRESUMED, Outcome, Root
from ..schemas.values import SECOND, encode
from . import flows, trees
from .database import Connection, Database, Row, hint
from .idempotency import Key, Reply, once, once_each
from .nodes import transpose, unnest
from .views import describe_root

_GIVEN = {
    "flow": "text",
    "flow_version": "integer",
    "max_attempts": "integer",
    "esb": "boolean",
    "allowance": "bigint",
    "launch": "text",
    "scheduled": "bigint",
    "department": "text",
    "priority": "smallint",
    "external": "boolean",
    "standalone": "boolean",
    "for_robot": "text",
    "for_group": "text",
    "max_run_time": "bigint",
    "record_screen": "boolean",
    "params": "bytea",
    "metadata": "bytea",
    "traceparent": "text",
}
_INSERT = f"""
    insert into anabranch.main_jobs ({", ".join(_GIVEN)}, expires, deadline)
    select {", ".join(_GIVEN)}, anabranch.clock() + valid_for, anabranch.clock() + coalesce(valid_for, 0) + allowance
    from {unnest(_GIVEN | {"valid_for": "bigint"})}
    returning *, anabranch.clock() as now
"""
_UNREGISTERED = FlowSpec()


class Start(NamedTuple):
    request: JobRequest
    caller: Caller
    """Whose departments count, and whose name goes in the job log."""
    launch: Launch = "manual"
    scheduled: int | None = None
    key: Key | None = None
    standalone: bool = False
    """Its `flow` is only a label, even if a flow of that name is registered."""
    busy: str | None = None
    """Why it is to be refused, unless its key shows that it was accepted before."""
    traceparent: str | None = None


def opening_report(root: RootRef, now: int, by: str, *, external: bool) -> RootReport:
    """How a run begins: it waits for a robot, unless the caller is the scenario."""
    if external:
        return RootReport(root, Outcome(PRESUMED, 1, "running"), now, now, by)
    return RootReport(root, Outcome(PRESUMED, 0, "retry" if root.run else "new"), now, None, by)


async def start_jobs(database: Database, starts: Sequence[Start]) -> list[Reply]:
    """`create_jobs` in a transaction of its own, once per key. A job comes back as JSON."""

    async def create(new: list[int]) -> list[Reply]:
        made = await create_jobs(connection, [starts[index] for index in new])
        return [job.model_dump_json().encode() if isinstance(job, JobInfo) else job for job in made]

    async with database.transaction() as connection:
        return await once_each(connection, [start.key for start in starts], create)


async def start_together(database: Database, starts: Sequence[Start], key: Key | None) -> bytes:
    """All of them or none. Returns `Started` as JSON."""

    async def create() -> bytes:
        ids: list[str] = []
        for index, job in enumerate(await insert_jobs(connection, starts)):
            if isinstance(job, AnabranchError):
                job.args = (f"job {index}: {job}",)
                raise job
            ids.append(str(job[0].id))
        return encode({"ids": ids})

    async with database.transaction() as connection:
        return await once(connection, key, create)


async def create_jobs(connection: Connection, starts: Sequence[Start]) -> list[JobInfo | AnabranchError]:
    """Inside a transaction: for each start its job, or the reason that it has none."""
    made = await insert_jobs(connection, starts)
    return [job if isinstance(job, AnabranchError) else describe_root(*job) for job in made]


async def insert_jobs(connection: Connection, starts: Sequence[Start]) -> list[tuple[Root, Row] | AnabranchError]:
    """`create_jobs` for a caller that does not need the jobs described."""
    known = await flows.active(connection, {start.request.flow for start in starts})
    rows: list[tuple[Any, ...] | AnabranchError] = []
    for start in starts:
        try:
            rows.append(_row(start, known.get(start.request.flow)))
        except AnabranchError as error:
            rows.append(error)
    valid = [(start, row) for start, row in zip(starts, rows, strict=True) if isinstance(row, tuple)]
    inserted = await connection.fetch(_INSERT, *transpose(row for _, row in valid)) if valid else []
    forest = trees.forest_of(inserted)
    reports = [
        opening_report(RootRef(row["root"], 0), forest.now, start.caller.name, external=row["external"])
        for (start, _), row in zip(valid, inserted, strict=True)
    ]
    await trees.apply(connection, forest, reports)
    if not all(row["external"] for row in inserted):
        await hint(connection, "anabranch_ready")
    jobs = ((forest.roots[row["root"]], row) for row in inserted)
    return [next(jobs) if isinstance(row, tuple) else row for row in rows]


def _row(start: Start, flow: Flow | None) -> tuple[Any, ...]:
    request, caller = start.request, start.caller
    if start.standalone or (flow is not None and not caller.sees(flow.department)):
        flow = None
    if flow is not None:
        check_params(flow, request.params)
    elif not request.external:
        raise FlowNotFoundError(
            f"there is no flow {request.flow!r}: start a worker that has it, or run it yourself with `external`"
        )
    department = request.department or (flow.department if flow else caller.departments[0])
    caller.require_department(department)
    if start.busy:
        raise BusyError(start.busy)
    spec, esb = flow or _UNREGISTERED, bool(flow and flow.url and not request.external)
    return (
        *(request.flow, flow and flow.version, spec.max_attempts, esb, _micros(spec.deadline)),
        *(start.launch, start.scheduled, department, request.priority, request.external, start.standalone),
        *((None, None) if esb else (request.robot, request.group)),
        *(_micros(request.max_run_time), request.record_screen, encode(request.params), encode(request.metadata)),
        start.traceparent,
        _micros(request.valid_for),
    )


def _micros(seconds: float | None) -> int | None:
    return None if seconds is None else max(int(seconds * SECOND), 1)
