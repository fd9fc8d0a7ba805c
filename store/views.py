"""Reading jobs one at a time."""

from collections.abc import Collection, Iterable
from typing import Any

from pydantic_core import from_json

from ..schemas.describe import describe_job
from ..schemas.ids import JobId, Kind
from ..schemas.jobs import JobInfo
from ..schemas.tree import Root
from .database import Database, Row
from .nodes import read_leaf, read_root, read_source, transpose

_INHERITED = "main.flow, main.flow_version, main.department, main.priority, main.created, anabranch.clock() as now"
# In each, `job` is the row itself and `main` its main job.
SELECT: dict[Kind, str] = {
    "main": "select main.*, anabranch.clock() as now from anabranch.main_jobs as main",
    "source": f"select job.*, {_INHERITED} from anabranch.sources as job join anabranch.main_jobs as main using (root)",
    "receiver": f"""
        select job.*, {_INHERITED},
            (select channel from anabranch.sources where (root, source) = (job.root, job.source)) as channel
        from anabranch.receiver_jobs as job join anabranch.main_jobs as main using (root)
    """,
}
_BY_ID: dict[Kind, tuple[int, str]] = {
    "main": (1, "where root = any($1)"),
    "source": (2, "join unnest($1::bigint[], $2::bigint[]) as wanted (root, source) using (root, source)"),
    "receiver": (
        4,
        """join unnest($1::bigint[], $2::bigint[], $3::text[], $4::integer[]) as wanted (root, source, receiver, seq)
        using (root, source, receiver, seq)""",
    ),
}


async def read_jobs(database: Database, jobs: Collection[JobId], *, only_final: bool = False) -> dict[JobId, JobInfo]:
    """Those of the jobs that exist."""
    found: dict[JobId, JobInfo] = {}
    for kind, (width, condition) in _BY_ID.items():
        if wanted := [job[:width] for job in jobs if job.kind == kind]:
            query = f"{SELECT[kind]} {condition}"
            if only_final:
                query = f"select * from ({query}) as job where finished is not null"
            for info in describe_rows(kind, await database.fetch(query, *transpose(wanted))):
                found[JobId.parse(info.id)] = info
    return found


def describe_rows(kind: Kind, rows: Iterable[Row]) -> list[JobInfo]:
    if kind == "main":
        return [describe_root(read_root(row), row) for row in rows]
    read = read_source if kind == "source" else read_leaf
    return [
        describe_job(
            read(row), row["now"], created=row["started"] or row["created"], channel=row["channel"], **_inherited(row)
        )
        for row in rows
    ]


def describe_root(root: Root, row: Row) -> JobInfo:
    return describe_job(
        root,
        row["now"],
        created=row["created"],
        launch=row["launch"],
        attempt=row["claims"],
        robot=row["robot"],
        params=from_json(row["params"]),
        metadata=from_json(row["metadata"]),
        **_inherited(row),
    )


def _inherited(row: Row) -> dict[str, Any]:
    return {name: row[name] for name in ("flow", "flow_version", "department", "priority")}
