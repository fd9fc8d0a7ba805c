"""Many rows in one statement, and many statements in one round trip."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import to_json

from .database import Connection

# The types whose JSON is also what PostgreSQL reads inside an array.
_LIKE_JSON = frozenset({"smallint", "integer", "bigint", "boolean", "anabranch.status"})


class Write(NamedTuple):
    """An insert, an update or a delete, with no `with` of its own."""

    sql: str
    arguments: Sequence[Any]


async def write(connection: Connection, writes: Sequence[Write]) -> None:
    """They run as one statement, so none sees another's work, and no two may change the same row."""
    if writes:
        statement = _joined(tuple((each.sql, len(each.arguments)) for each in writes))
        await connection.execute(statement, *(argument for each in writes for argument in each.arguments))


class Bulk:
    """A write that reads its rows from `{rows}`, a table named `new`. Further arguments follow the columns."""

    def __init__(self, sql: str, columns: dict[str, str]) -> None:
        self._as_text = [kind in _LIKE_JSON for kind in columns.values()]
        kinds = {name: f"text::{kind}" if kind in _LIKE_JSON else kind for name, kind in columns.items()}
        self._sql = sql.replace("{rows}", unnest(kinds)).replace("{columns}", ", ".join(columns))

    def __call__(self, rows: Sequence[Sequence[Any]], *more: Any) -> list[Write]:
        """No write, if there is no row."""
        if not rows:
            return []
        columns = zip(transpose(rows), self._as_text, strict=True)
        return [Write(self._sql, [*(array_text(each) if as_text else each for each, as_text in columns), *more])]


def transpose(rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """Rows as one array per column, for `unnest`."""
    return list(zip(*rows, strict=True))


def array_text(numbers: Iterable[int]) -> str:
    """For `$1::text::bigint[]`. asyncpg takes ten times as long over each element of a list."""
    return f"{{{to_json(tuple(numbers)).decode()[1:-1]}}}"


def unnest(columns: dict[str, str]) -> str:
    """The arguments, an array per column, as a table named `new`."""
    arrays = ", ".join(f"${number}::{kind}[]" for number, kind in enumerate(columns.values(), 1))
    return f"unnest({arrays}) as new ({', '.join(columns)})"


def found(table: str, key: Iterable[str], columns: str = "*", rest: str = "offset 0") -> str:
    """For each row of `new`, the table's rows with its key. Put it after `new` and a comma.

    A plain join that was planned while the table had a few rows walks the whole table for each row, however it grows.
    """
    same = " and ".join(f"{column} = new.{column}" for column in key)
    return f"lateral (select {columns} from anabranch.{table} where {same} {rest}) as found"


def update_each(table: str, key: Iterable[str], assignments: str, new: str = "{rows}") -> str:
    """Updates rows by their keys in `new`. They must be locked, since one that changed meanwhile would be missed."""
    return f"""
        update anabranch.{table} as known set {assignments}
        from {new}, {found(table, key, "ctid")} where known.ctid = found.ctid
    """


@lru_cache(maxsize=256)
def _joined(parts: tuple[tuple[str, int], ...]) -> str:
    steps, before = list[str](), 0
    for sql, arguments in parts:
        renumbered = re.sub(r"\$(\d+)", lambda mark, before=before: f"${int(mark[1]) + before}", sql)
        steps.append(f"step_{len(steps)} as ({renumbered})")
        before += arguments
    return f"with {', '.join(steps)} select"
