"""The jobs of a tree as rows, and back."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from operator import itemgetter
from typing import Any

from msgspec import json
from pydantic_core import from_json

from ...schemas.jobs.ids import JobId
from ...schemas.jobs.tree import Drained, Leaf, Node, Outcome, Resolution, Root, SourceNode
from ...schemas.values.encoding import encode
from ..database import Row
from ..sql import Bulk, Write, update_each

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
    "resolution": "bytea",
}


def _upsert(table: str, key: dict[str, str], fixed: dict[str, str], changing: dict[str, str], also: str = "") -> Bulk:
    sql = f"""
        insert into anabranch.{table} ({{columns}}) select * from {{rows}} on conflict ({", ".join(key)})
        do update set {", ".join(f"{name} = excluded.{name}" for name in changing)}{also}
    """
    return Bulk(sql, key | fixed | changing)


_ROOT = _SHARED | {
    "generation": "integer",
    "deadline": "bigint",
    "overdue": "boolean",
    "alarm": "bigint",
    "unheard_earlier": "integer",
    "in_review": "boolean",
    "queued": "boolean",
}
_ROOT_FIELDS = [each.name for each in fields(Root)[len(fields(Node)) :]]
_root_fields = itemgetter(*_ROOT_FIELDS)
_leaf_fields = itemgetter(*(each.name for each in fields(Leaf)[len(fields(Node)) :] if each.init))
ROOT_COLUMNS = ", ".join(["root", *_SHARED, *_ROOT_FIELDS])
SAVED_ROOT = {"root": "bigint"} | _ROOT
"""The columns of `root_row`."""
_SAVE_ROOTS = Bulk(update_each("main_jobs", ["root"], ", ".join(f"{name} = new.{name}" for name in _ROOT)), SAVED_ROOT)
_SAVE_SOURCES = _upsert(
    "sources",
    {"root": "bigint", "source": "bigint"},
    {"parent": "text", "parent_run": "bigint", "generation": "integer", "path": "text"},
    _SHARED
    | {"channel": "text", "orphaned": "boolean", "highest": "json"}
    | {"superseded": "boolean", "drained": "bytea", "detached": "boolean"},
    ", longest = default, latest = default",
)
_SAVE_LEAVES = _upsert(
    "receiver_jobs",
    {"root": "bigint", "source": "bigint", "receiver": "text", "seq": "integer"},
    {},
    _SHARED | {"key": "bytea", "position": "bigint", "awaited": "bigint"},
)


def read_root(row: Row) -> Root:
    return Root(JobId(row["root"]), *_read(row), *_root_fields(row))


def read_source(row: Row) -> SourceNode:
    return SourceNode(
        JobId(row["root"], row["source"]),
        *_read(row),
        path=row["path"],
        generation=row["generation"],
        parent=JobId.parse(row["parent"]),
        parent_run=row["parent_run"],
        channel=row["channel"],
        orphaned=row["orphaned"],
        highest=json.decode(row["highest"]),
        superseded=row["superseded"],
        drained=row["drained"] and Drained(*json.decode(row["drained"])),
        detached=row["detached"],
    )


def read_leaf(row: Row) -> Leaf:
    job = JobId(row["root"], row["source"], row["receiver"], row["seq"])
    leaf = Leaf(job, *_read(row), *_leaf_fields(row))
    if row["history"] is None:  # It was simply `done`, and its times say it all.
        leaf.note(row["started"], None, str(leaf.outcome._replace(status="running")))
        leaf.note(row["finished"], None, str(leaf.outcome))
    return leaf


def node_writes(nodes: Iterable[Node]) -> list[Write]:
    roots, sources, leaves = list[Sequence[Any]](), list[Sequence[Any]](), list[Sequence[Any]]()
    for node in nodes:
        if isinstance(node, Leaf):
            leaves.append((*node.id, *_write(node), node.key, node.position, node.awaited))
        elif isinstance(node, SourceNode):
            fixed = *node.id[:2], str(node.parent), node.parent_run, node.generation, node.path
            own = node.channel, node.orphaned, json.encode(node.highest).decode()
            earlier = node.superseded, node.drained and json.encode(node.drained), node.detached
            sources.append((*fixed, *_write(node), *own, *earlier))
        elif isinstance(node, Root):
            roots.append(root_row(node))
    return _SAVE_LEAVES(leaves) + _SAVE_SOURCES(sources) + _SAVE_ROOTS(roots)


def root_row(root: Root) -> tuple[Any, ...]:
    own = root.generation, root.deadline, root.overdue, root.alarm, root.unheard_earlier, root.in_review
    return root.id.root, *_write(root), *own, root.queued


def _read(row: Row) -> tuple[Any, ...]:
    detail = row["detail"] and from_json(row["detail"])
    outcome = Outcome(row["run"], row["attempt"], row["own_status"], row["children"], detail)
    tallies: list[Any] = json.decode(row["tallies"]) if row["tallies"] else [{}, {}]
    times, history = (row["started"], row["finished"]), json.decode(row["history"] or b"[]")
    return (
        outcome,
        row["status"],
        row["version"],
        *times,
        bool(row["held"]),
        history,
        *tallies,
        bool(row.get("deleted")),
        row["resolution"] and Resolution(*json.decode(row["resolution"])),
    )


def _write(node: Node) -> tuple[Any, ...]:
    *outcome, detail = node.outcome
    tallies = json.encode((node.children, node.deeper)).decode() if node.children else None
    own = *outcome, encode(detail) if detail else None, node.held
    encoded = json.encode(node.history), tallies, node.resolution and json.encode(node.resolution)
    return node.status, node.version, node.started, node.finished, *own, *encoded
