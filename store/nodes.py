"""The jobs of a tree as rows, and back."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from ..schemas.ids import JobId
from ..schemas.tree import Leaf, Node, Outcome, Root, Source
from ..schemas.values import encode
from .database import Connection, Row

_SHARED = {
    "status": "anabranch.status",
    "version": "integer",
    "started": "bigint",
    "finished": "bigint",
    "run": "bigint",
    "attempt": "integer",
    "own_status": "anabranch.status",
    "children": "integer",
    "detail": "bytea",
    "held": "boolean",
    "history": "bytea",
    "tallies": "json",
}


def transpose(rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """Rows as one array per column, for `unnest`."""
    return list(zip(*rows, strict=True))


def array_text(numbers: Iterable[int]) -> str:
    """For `$1::text::bigint[]`. asyncpg takes ten times as long over each element of a list."""
    return f"{{{','.join(map(str, numbers))}}}"


def unnest(columns: dict[str, str]) -> str:
    """The arguments, an array per column, as a table named `new`."""
    arrays = ", ".join(f"${number}::{kind}[]" for number, kind in enumerate(columns.values(), 1))
    return f"unnest({arrays}) as new ({', '.join(columns)})"


def _upsert(table: str, key: dict[str, str], fixed: dict[str, str], changing: dict[str, str]) -> str:
    columns = key | fixed | changing
    return f"""
        insert into anabranch.{table} ({", ".join(columns)}) select * from {unnest(columns)}
        on conflict ({", ".join(key)}) do update set {", ".join(f"{name} = excluded.{name}" for name in changing)}
    """


_ROOT = _SHARED | {"generation": "integer", "deadline": "bigint", "overdue": "boolean", "alarm": "bigint"}
_ROOT_FIELDS = (
    "flow",
    "department",
    "created",
    "expires",
    "max_run_time",
    "allowance",
    "generation",
    "deadline",
    "overdue",
)
ROOT_COLUMNS = ", ".join(["root", *_SHARED, *_ROOT_FIELDS])
_SAVE_ROOTS = f"""
    update anabranch.main_jobs as job set {", ".join(f"{name} = new.{name}" for name in _ROOT)}
    from {unnest({"root": "bigint"} | _ROOT)} where job.root = new.root
"""
_SAVE_SOURCES = (
    _upsert(
        "sources",
        {"root": "bigint", "source": "bigint"},
        {"parent": "text", "parent_run": "bigint", "generation": "integer", "path": "text"},
        _SHARED | {"channel": "text", "orphaned": "boolean", "highest": "json"},
    )
    + ", longest = default, latest = default"
)
_SAVE_LEAVES = _upsert(
    "receiver_jobs",
    {"root": "bigint", "source": "bigint", "receiver": "text", "seq": "integer"},
    {},
    _SHARED | {"key": "bytea", "position": "bigint"},
)


def read_root(row: Row) -> Root:
    return Root(JobId(row["root"]), *_read(row), **{name: row[name] for name in _ROOT_FIELDS})


def read_source(row: Row) -> Source:
    return Source(
        JobId(row["root"], row["source"]),
        *_read(row),
        deleted=row["deleted"],
        path=row["path"],
        generation=row["generation"],
        parent=JobId.parse(row["parent"]),
        parent_run=row["parent_run"],
        channel=row["channel"],
        orphaned=row["orphaned"],
        highest=from_json(row["highest"]),
    )


def read_leaf(row: Row) -> Leaf:
    job = JobId(row["root"], row["source"], row["receiver"], row["seq"])
    leaf = Leaf(job, *_read(row), deleted=bool(row["deleted"]), key=row["key"], position=row["position"])
    if row["history"] is None:  # It was simply `done`, and its times say it all.
        leaf.note(row["started"], None, str(leaf.outcome._replace(status="running")))
        leaf.note(row["finished"], None, str(leaf.outcome))
    return leaf


async def save_nodes(connection: Connection, nodes: Iterable[Node]) -> None:
    roots, sources, leaves = list[Sequence[Any]](), list[Sequence[Any]](), list[Sequence[Any]]()
    for node in nodes:
        shared = _write(node)
        if isinstance(node, Leaf):
            leaves.append((*node.id, *shared, node.key, node.position))
        elif isinstance(node, Source):
            fixed = str(node.parent), node.parent_run, node.generation, node.path
            sources.append((*node.id[:2], *fixed, *shared, node.channel, node.orphaned, to_json(node.highest).decode()))
        elif isinstance(node, Root):
            roots.append((node.id.root, *shared, node.generation, node.deadline, node.overdue, node.alarm))
    for query, rows in (_SAVE_LEAVES, leaves), (_SAVE_SOURCES, sources), (_SAVE_ROOTS, roots):
        if rows:
            await connection.execute(query, *transpose(rows))


def _read(row: Row) -> tuple[Any, ...]:
    detail = row["detail"] and from_json(row["detail"])
    outcome = Outcome(row["run"], row["attempt"], row["own_status"], row["children"], detail)
    tallies: list[Any] = from_json(row["tallies"]) if row["tallies"] else [{}, {}]
    times, history = (row["started"], row["finished"]), from_json(row["history"] or b"[]")
    return outcome, row["status"], row["version"], *times, bool(row["held"]), history, *tallies


def _write(node: Node) -> tuple[Any, ...]:
    *outcome, detail = node.outcome
    tallies = to_json((node.children, node.deeper)).decode() if node.children else None
    own = *outcome, encode(detail) if detail else None, node.held
    return node.status, node.version, node.started, node.finished, *own, to_json(node.history), tallies
