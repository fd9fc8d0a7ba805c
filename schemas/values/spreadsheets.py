"""CSV and XLSX files, as people save them, turned into numbered rows of text."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from ..errors import InvalidError

SHEET_BYTES = 500_000_000
"""A workbook, unpacked."""
SHEET_CELLS = 20_000_000
"""The rectangle from A1 to a sheet's farthest value, which is held in memory whole."""
NO_SEPARATOR = "none"
"""For a file of one column."""

# Commas also stand inside numbers and names, so they lose a tie.
_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 200
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[\r\n]')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,7})(\d{1,10})"[^>]*(?<!/)>')
_NOT_KEPT_AS_TEXT = re.compile(r"['\t\r\n]|\s*[-=+@]|(0\d+|[\d.]{16,}|[\d.]+[eE][-+]?\d+)$")
_ERROR_CELL = re.compile(rb'(<(?:\w+:)?c [^<>]*?\bt=)"e"')
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class TableRow(NamedTuple):
    number: int
    """As a spreadsheet shows it, from 1."""
    cells: list[str]
    """Without the empty ones at the end."""


def read_table(
    content: bytes, *, encoding: str = "utf-8-sig", separator: str | None = None, sheet: str | None = None
) -> list[TableRow]:
    """Every row that has something in it, titles and header included. A workbook's dates come as ISO 8601."""
    records = _sheet(content, sheet) if is_workbook(content) else _csv(to_text(content, encoding), separator)
    rows: list[TableRow] = []
    for number, cells in enumerate(records, 1):
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            rows.append(TableRow(number, cells))
    return rows


def is_workbook(content: bytes) -> bool:
    return content.startswith(_WORKBOOKS)


def without_titles(rows: Sequence[TableRow]) -> Sequence[TableRow]:
    """Drops what stands above the table: lone cells, and narrower rows that an empty row sets apart from it."""
    filled = [sum(1 for cell in row.cells if cell.strip()) for row in rows[:_SAMPLE_ROWS]]
    widest, start = max(filled, default=0), 0
    for index, count in enumerate(filled):
        if count == widest:
            break
        if (count == 1 and start == index) or rows[index + 1].number > rows[index].number + 1:
            start = index + 1
    return rows[start:]


def to_text(content: bytes, encoding: str = "utf-8-sig") -> str:
    try:
        return content.decode(encoding)
    except LookupError:
        raise InvalidError(f"there is no `encoding` {encoding!r}") from None
    except UnicodeError as error:
        where = f" at byte {error.start + 1:,}" if isinstance(error, UnicodeDecodeError) else ""
        raise InvalidError(f"cannot read the text{where}: save the file as UTF-8, or name its `encoding`") from None


def to_safe_cell(text: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula, or read as a number with digits lost."""
    return f"'{text}" if _NOT_KEPT_AS_TEXT.match(text) else text


def from_safe_cell(cell: str) -> str:
    return cell.removeprefix("'")


def _csv(text: str, separator: str | None) -> Iterator[list[str]]:
    if declared := _DECLARED_SEPARATOR.match(text):
        separator, text = separator or declared[1], text[declared.end() - 1 :]
    separator = separator or max(_SEPARATORS, key=lambda each: _agreement(text, each))
    separator = "\x1f" if separator == NO_SEPARATOR else separator
    if len(separator) != 1 or separator in '"\r\n':
        raise InvalidError(f"the separator must be one character, and no quote or line end, not {separator!r}")
    number = 1
    try:
        for cells in _split(text, separator):
            yield cells
            number += 1
    except csv.Error as error:
        raise InvalidError(f"row {number} is not CSV ({error}): check its quotes") from None


def _split(text: str, separator: str, *, strict: bool = True) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=strict)


def _agreement(text: str, separator: str) -> int:
    """How many of the first rows this separator splits into one and the same number of cells."""
    widths = Counter[int]()
    with suppress(csv.Error):
        for cells in islice(_split(text[:1_000_000], separator, strict=False), _SAMPLE_ROWS):
            widths[len(cells)] += len(cells) > 1
    return max(widths.values(), default=0)


def _sheet(content: bytes, name: str | None) -> list[list[str]]:
    try:
        _check_size(content)
        book = CalamineWorkbook.from_filelike(_with_errors_as_text(content))
        visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        if name is not None and name not in book.sheet_names:
            raise InvalidError(f"there is no sheet {name!r}, only {', '.join(map(repr, book.sheet_names))}")
        wanted = visible if name is None else [name]
        sheets = [book.get_sheet_by_name(each, load_merged_cells=False) for each in wanted]
        sheets = [each for each in sheets if each.height]
        if len(sheets) > 1:
            raise InvalidError(f"the sheets {', '.join(repr(each.name) for each in sheets)} all have data: choose one")
        return [[_text(cell) for cell in row] for each in sheets for row in each.to_python(skip_empty_area=False)]
    except InvalidError:
        raise
    except Exception as error:
        raise InvalidError(f"cannot read the workbook ({error}): save it as XLSX, with no password") from None


def _with_errors_as_text(content: bytes) -> io.BytesIO:
    """The reader would give an empty cell for `#DIV/0!` and its kin."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if not any(_ERROR_CELL.search(archive.read(part)) for part in archive.namelist()):
            return io.BytesIO(content)
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as rewritten:
            for part in archive.namelist():
                rewritten.writestr(part, _ERROR_CELL.sub(rb'\1"str"', archive.read(part)))
    copy.seek(0)
    return copy


def _check_size(content: bytes) -> None:
    """The reader ends the process when it runs out of memory, so a workbook is measured first."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > SHEET_BYTES:
            raise InvalidError(f"the workbook unpacks to more than the limit of {SHEET_BYTES:,} bytes")
        archive.getinfo("xl/workbook.xml")
        for part in archive.namelist():
            columns, height, width = set[bytes](), 0, 0
            for cell in _FILLED_CELL.finditer(archive.read(part)):
                columns.add(cell[1])
                height = max(height, int(cell[2]))
            for letter in max(columns, key=lambda letters: (len(letters), letters), default=b""):
                width = width * 26 + letter - ord("A") + 1
            if width * height > SHEET_CELLS:
                raise InvalidError(f"a sheet spans {height:,} rows by {width:,} columns; the limit is {SHEET_CELLS:,}")


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        # A spreadsheet shows 15 digits. Those beyond are a formula's noise, as in 3 * 19.99 = 59.96999999999999.
        return f"{Decimal(repr(cell) if cell.is_integer() else f'{cell:.15g}'):f}".removesuffix(".0")
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)
