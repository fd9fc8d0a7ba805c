"""Lists of jobs: main jobs, then sources, then receiver subjobs, and in each the newest tree first."""

from typing import Any

from ..schemas.errors import InvalidError, JobNotFoundError
from ..schemas.ids import JobId, Kind
from ..schemas.jobs import JobFilter, JobInfo, JobQuery
from ..schemas.paging import Page
from .database import Database
from .views import SELECT, describe_rows

_KINDS: tuple[Kind, ...] = "main", "source", "receiver"
_KEYS: dict[Kind, tuple[str, ...]] = {
    "main": ("main.root",),
    "source": ("job.root", "job.source"),
    "receiver": ("job.root", "job.source", "job.receiver", "job.seq"),
}


async def list_jobs(database: Database, query: JobQuery) -> Page[JobInfo]:
    try:
        after = JobId.parse(query.cursor) if query.cursor else None
    except JobNotFoundError:
        raise InvalidError("the cursor is not one that this list gave") from None
    items: list[JobInfo] = []
    for kind in _KINDS[_KINDS.index(after.kind) if after else 0 :]:
        if len(items) <= query.limit and (where := _conditions(query, kind)):
            keys = _KEYS[kind]
            if after and after.kind == kind:
                where.add(f"({', '.join(keys)}) < ({', '.join('{}' for _ in keys)})", *after[: len(keys)])
            order = ", ".join(f"{key} desc" for key in keys)
            sql = f"{SELECT[kind]} where {where} order by {order} limit {query.limit + 1 - len(items)}"
            items += describe_rows(kind, await database.fetch(sql, *where.arguments))
    return Page(items=items[: query.limit], next=items[query.limit - 1].id if len(items) > query.limit else None)


class _Where:
    def __init__(self) -> None:
        self.conditions = ["true"]
        self.arguments: list[Any] = []

    def add(self, condition: str, *values: Any) -> None:
        first = len(self.arguments) + 1
        self.conditions.append(condition.format(*(f"${first + n}" for n in range(len(values)))))
        self.arguments += values

    def __str__(self) -> str:
        return " and ".join(self.conditions)


def _conditions(wanted: JobFilter, kind: Kind) -> _Where | None:
    """None if no job of this kind can match."""
    if wanted.kind not in (None, kind) or (wanted.receiver and kind != "receiver"):
        return None
    where, job = _Where(), "main" if kind == "main" else "job"
    if wanted.root_id is not None:
        where.add(f"{job}.root = {{}}", JobId.parse(wanted.root_id).root)
    if wanted.parent_id is not None:
        parent = JobId.parse(wanted.parent_id)
        if kind != ("receiver" if parent.kind == "source" else "source"):
            return None
        if kind == "source":
            where.add("job.root = {} and job.parent = {}", parent.root, str(parent))
        else:
            where.add("job.root = {} and job.source = {}", parent.root, parent.source)
    if wanted.status:
        # Spelt out, not bound: a partial index is only chosen for a value that the planner can see.
        where.add(f"{job}.status = '{wanted.status}'")
    if wanted.flow:
        where.add("main.flow = {}", wanted.flow)
    if wanted.receiver:
        where.add("job.receiver = {}", wanted.receiver)
    return where
