"""Creating main jobs."""

from collections.abc import Sequence
from typing import Any

from ..schemas.errors import AnabranchError, FlowNotFoundError
from ..schemas.flows import Flow
from ..schemas.ids import RootRef
from ..schemas.jobs import JobInfo, JobRequest
from ..schemas.parameters import check_params
from ..schemas.reports import RootReport
from ..schemas.tree import Outcome
from ..schemas.values import encode
from . import flows, trees
from .database import Database, hint
from .nodes import transpose
from .views import describe_root

_INSERT = """
    insert into anabranch.main_jobs
        (launch, flow, flow_version, max_attempts, priority, external, for_robot, for_group, params, metadata)
    select 'manual', * from unnest($1::text[], $2::integer[], $3::integer[], $4::smallint[], $5::boolean[],
        $6::text[], $7::text[], $8::bytea[], $9::bytea[])
    returning *, anabranch.clock() as now
"""


def opening_report(root: RootRef, now: int, *, external: bool) -> RootReport:
    """How a run begins: it waits for a robot, unless the caller is the scenario."""
    if external:
        return RootReport(root, Outcome(0, 1, "running"), now, now)
    return RootReport(root, Outcome(0, 0, "retry" if root.run else "new"), now)


async def start_jobs(database: Database, requests: Sequence[JobRequest]) -> list[JobInfo | AnabranchError]:
    """One transaction for all, and for each request its job or the reason that it has none."""
    async with database.transaction() as connection:
        known = await flows.active(connection, {request.flow for request in requests})
        rows = [_row(request, known.get(request.flow)) for request in requests]
        valid = [row for row in rows if isinstance(row, tuple)]
        inserted = await connection.fetch(_INSERT, *transpose(valid)) if valid else []
        forest = trees.forest_of(inserted)
        reports = [opening_report(RootRef(row["root"], 0), forest.now, external=row["external"]) for row in inserted]
        await trees.apply(connection, forest, reports)
        if not all(row["external"] for row in inserted):
            await hint(connection, "anabranch_ready")
    jobs = (describe_root(forest.roots[row["root"]], row) for row in inserted)
    return [next(jobs) if isinstance(row, tuple) else row for row in rows]


def _row(request: JobRequest, flow: Flow | None) -> tuple[Any, ...] | AnabranchError:
    if flow is not None:
        try:
            check_params(flow, request.params)
        except AnabranchError as error:
            return error
    elif not request.external:
        return FlowNotFoundError(
            f"there is no flow {request.flow!r}: start a worker that has it, or run it yourself with `external`"
        )
    registered = (flow.version, flow.max_attempts) if flow else (None, 1)
    routing = request.priority, request.external, request.robot, request.group
    return request.flow, *registered, *routing, encode(request.params), encode(request.metadata)
