"""Any page's main list as a CSV file, with all its pages and the same filters."""

import asyncio
import csv
import io
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any
from urllib.parse import urlencode

import msgspec
from fastapi import Request, Response

from ...schemas.errors import InvalidError, TooLargeError
from ...schemas.limits import PAGE_ITEMS
from ...schemas.values.exact import encode_exactly
from ...schemas.values.spreadsheets import to_safe_cell

ROWS = 100_000
_CHARACTERS = 100_000_000
_COLUMNS = 1000
_SPREAD = "value", "params"
"""Objects of the users' own, whose fields get a column each."""


class Listed(Response):
    """What a page answers, in place of its HTML, while it is being exported."""

    def __init__(self, page: Any) -> None:
        super().__init__()
        self.page = page


def is_exporting(request: Request) -> bool:
    return "exporting" in request.scope


async def export(request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
    query = {name: value for name, value in request.query_params.items() if name not in ("export", "cursor")}
    rows, size = list[dict[str, str]](), 0
    query["limit"] = str(PAGE_ITEMS)
    while True:
        listed = await handle(Request({**request.scope, "query_string": urlencode(query).encode(), "exporting": True}))
        if not isinstance(listed, Listed) or listed.page is None:
            raise InvalidError("this page has no list to export")
        rows += (found := await asyncio.to_thread(_rows, listed.page.items))
        size += sum(len(cell) for row in found for cell in row.values())
        if len(rows) > ROWS or size > _CHARACTERS:
            raise TooLargeError(
                f"an export holds up to {ROWS:,} rows and {_CHARACTERS:,} characters: narrow the filter"
            )
        if not listed.page.next:
            break
        query["cursor"] = listed.page.next
    name = re.sub(r"[^A-Za-z0-9_-]", "", request.url.path.rpartition("/")[2])
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(await asyncio.to_thread(_csv, rows), headers=headers, media_type="text/csv")


def members(value: Any) -> dict[str, bytes] | None:
    """Each member of a JSON object as the JSON that it was, so that no number changes. None for any other value."""
    raw = bytes(value) if isinstance(value, msgspec.Raw) else encode_exactly(value)
    if not raw.lstrip().startswith(b"{"):
        return None
    return {name: bytes(each) for name, each in msgspec.json.decode(raw, type=dict[str, msgspec.Raw]).items()}


def as_text(raw: bytes) -> str:
    """JSON as a cell shows it: a string without its quotes, and null as nothing."""
    return msgspec.json.decode(raw) if raw.startswith(b'"') else "" if raw == b"null" else raw.decode()


def _rows(items: list[Any]) -> list[dict[str, str]]:
    return [dict(_cells(item)) for item in items]


def _cells(item: Any) -> Iterator[tuple[str, str]]:
    whole = item.model_dump_json().encode() if hasattr(item, "model_dump_json") else msgspec.json.encode(item)
    for name, raw in (members(msgspec.Raw(whole)) or {}).items():
        spread = members(msgspec.Raw(raw)) if name in _SPREAD else None
        for column, each in {name: raw}.items() if spread is None else spread.items():
            text = as_text(each)
            is_number = len(text) < 16 and not each.startswith(b'"')
            yield column if spread is None else f"{name}.{column}", text if is_number else to_safe_cell(text)


def _csv(rows: list[dict[str, str]]) -> bytes:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if len(columns) > _COLUMNS:
        raise TooLargeError(f"the rows have more than {_COLUMNS:,} different fields: narrow the filter")
    # Quoted throughout, so that a spreadsheet that splits at semicolons finds no cell inside a cell.
    writer = csv.DictWriter(file := io.StringIO(), columns, quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue().encode("utf-8-sig")  # Excel reads UTF-8 only after a byte order mark.
