"""Helpers for SQL: many rows in one statement, many statements in one round trip, and arguments that vary."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from string import Template
from typing import Any, NamedTuple

import msgspec

from .database import Connection, Row

# The types whose JSON is also what PostgreSQL reads inside an array.
_LIKE_JSON = frozenset({"smallint", "integer", "bigint", "boolean", "anabranch.status"})


class Arguments(list[Any]):
    """The arguments of a statement whose conditions depend on a request."""

    def add(self, value: Any) -> str:
        """Returns the placeholder that stands for the value."""
        self.append(value)
        return f"${len(self)}"

    def add_row(self, values: Iterable[Any]) -> str:
        return f"({', '.join(map(self.add, values))})"


class Write(NamedTuple):
    """An insert, an update or a delete, with no `with` of its own. It names its arguments, as in `$robot`."""

    sql: str
    arguments: Mapping[str, Any]


async def write(connection: Connection, writes: Sequence[Write]) -> None:
    """Runs them as one statement, so none sees another's work, and no two may change the same row."""
    if writes:
        await write_and_read(connection, writes, Write("select", {}))


async def write_and_read(connection: Connection, writes: Sequence[Write], query: Write) -> list[Row]:
    """`write`, with a query in the same round trip. The query does not see what the writes do."""
    parts = [*writes, query]
    statement = _joined(tuple((each.sql, tuple(each.arguments)) for each in parts))
    return await connection.fetch(statement, *(value for each in parts for value in each.arguments.values()))


class Bulk:
    """Makes a `Write` of many rows. Its SQL reads them from `{rows}`, a table named `new` with these `{columns}`."""

    def __init__(self, sql: str, columns: dict[str, str]) -> None:
        self._columns = [(name, kind in _LIKE_JSON) for name, kind in columns.items()]
        arrays = (f"${name}::{'text::' * (kind in _LIKE_JSON)}{kind}[]" for name, kind in columns.items())
        names = ", ".join(columns)
        self._sql = sql.replace("{rows}", f"unnest({', '.join(arrays)}) as new ({names})").replace("{columns}", names)

    def __call__(self, rows: Sequence[Sequence[Any]], **arguments: Any) -> list[Write]:
        """Returns no write if there is no row."""
        if not rows:
            return []
        for (name, as_text), values in zip(self._columns, transpose(rows), strict=True):
            if values[0] is None and values.count(None) == len(values):
                values = values[:1]  # `unnest` pads it with nulls.
            arguments[name] = array_text(values) if as_text else values
        return [Write(self._sql, arguments)]


def transpose(rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """Rows as one array per column, for `unnest`."""
    return list(zip(*rows, strict=True))


def array_text(numbers: Iterable[int]) -> str:
    """For `$1::text::bigint[]`. asyncpg takes ten times as long over each element of a list."""
    return f"{{{msgspec.json.encode(tuple(numbers)).decode()[1:-1]}}}"


def unnest(columns: dict[str, str]) -> str:
    """The arguments, an array per column, as a table named `new`."""
    arrays = ", ".join(f"${number}::{kind}[]" for number, kind in enumerate(columns.values(), 1))
    return f"unnest({arrays}) as new ({', '.join(columns)})"


def lateral_lookup(table: str, key: Iterable[str], columns: str = "*", rest: str = "offset 0") -> str:
    """For each row of `new`, the table's rows with its key. Put it after `new` and a comma.

    A plain join that was planned while the table had a few rows walks the whole table for each row, however it grows.
    """
    same = " and ".join(f"{column} = new.{column}" for column in key)
    return f"lateral (select {columns} from anabranch.{table} where {same} {rest}) as found"


def update_each(table: str, key: Iterable[str], assignments: str, new: str = "{rows}") -> str:
    """Updates rows by their keys in `new`. They must be locked, since one that changed meanwhile would be missed."""
    return f"""
        update anabranch.{table} as known set {assignments}
        from {new}, {lateral_lookup(table, key, "ctid")} where known.ctid = found.ctid
    """


@lru_cache(maxsize=256)
def _joined(parts: tuple[tuple[str, tuple[str, ...]], ...]) -> str:
    marks = Arguments()
    *steps, query = (Template(sql).substitute({name: marks.add(name) for name in names}) for sql, names in parts)
    return f"with {', '.join(f'step_{number} as ({step})' for number, step in enumerate(steps))} {query}"
