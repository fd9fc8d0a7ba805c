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
    "tallies": "json",
}


def transpose(rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """Rows as one array per column, for `unnest`."""
    return list(zip(*rows, strict=True))


def _unnest(columns: dict[str, str]) -> str:
    arrays = ", ".join(f"${number}::{kind}[]" for number, kind in enumerate(columns.values(), 1))
    return f"unnest({arrays}) as new ({', '.join(columns)})"


def _upsert(table: str, key: dict[str, str], fixed: dict[str, str], changing: dict[str, str]) -> str:
    columns = key | fixed | changing
    return f"""
        insert into anabranch.{table} ({", ".join(columns)}) select * from {_unnest(columns)}
        on conflict ({", ".join(key)}) do update set {", ".join(f"{name} = excluded.{name}" for name in changing)}
    """


_ROOT = _SHARED | {"generation": "integer"}
ROOT_COLUMNS = ", ".join(["root", "flow", "created", *_ROOT])
_SAVE_ROOTS = f"""
    update anabranch.main_jobs as job set {", ".join(f"{name} = new.{name}" for name in _ROOT)}
    from {_unnest({"root": "bigint"} | _ROOT)} where job.root = new.root
"""
_SAVE_SOURCES = _upsert(
    "sources",
    {"root": "bigint", "source": "bigint"},
    {"parent": "text", "parent_run": "bigint", "generation": "integer", "path": "text"},
    _SHARED | {"channel": "text", "orphaned": "boolean", "highest": "json"},
)
_SAVE_LEAVES = _upsert(
    "receiver_jobs",
    {"root": "bigint", "source": "bigint", "receiver": "text", "seq": "integer"},
    {},
    _SHARED | {"key": "bytea", "position": "bigint"},
)


def read_root(row: Row) -> Root:
    return Root(JobId(row["root"]), *_read(row), flow=row["flow"], created=row["created"], generation=row["generation"])


def read_source(row: Row) -> Source:
    return Source(
        JobId(row["root"], row["source"]),
        *_read(row),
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
    return Leaf(job, *_read(row), key=row["key"], position=row["position"])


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
            roots.append((node.id.root, *shared, node.generation))
    for query, rows in (_SAVE_LEAVES, leaves), (_SAVE_SOURCES, sources), (_SAVE_ROOTS, roots):
        if rows:
            await connection.execute(query, *transpose(rows))


def _read(row: Row) -> tuple[Any, ...]:
    detail = row["detail"] and from_json(row["detail"])
    outcome = Outcome(row["run"], row["attempt"], row["own_status"], row["children"], detail)
    tallies: list[Any] = from_json(row["tallies"]) if row["tallies"] else [{}, {}]
    return outcome, row["status"], row["version"], row["started"], row["finished"], *tallies


def _write(node: Node) -> tuple[Any, ...]:
    *outcome, detail = node.outcome
    tallies = to_json((node.children, node.deeper)).decode() if node.children else None
    return node.status, node.version, node.started, node.finished, *outcome, encode(detail) if detail else None, tallies
