"""Resources in files: read from CSV, XLSX or JSON Lines, and written as CSV."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from pydantic import ValidationError
from pydantic_core import from_json

from ..errors import AnabranchError, InvalidError
from ..limits import JSON_DEPTH
from ..values.chunking import portions
from ..values.encoding import format_validation_error
from ..values.json_checks import check_json
from ..values.spreadsheets import (
    NO_SEPARATOR,
    TableRow,
    from_safe_cell,
    is_workbook,
    read_table,
    to_safe_cell,
    to_text,
    without_titles,
)
from .models import Resource
from .requests import NewResource, Reading, check_size
from .totals import total_rows

ATTRIBUTES = "reference", "priority", "tags", "available_at", "expires_at"
EXPORTED = "id", "status", *ATTRIBUTES, "attempts", "abandoned", "created_at", "updated_at", "value", "result"

_BATCH_ROWS = 1000
_PROBLEMS_SHOWN = 10
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d\s.,:/-]*")
_SHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!)")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|итого|всего)\W*", re.IGNORECASE)

Fields = dict[str, Any]
exact_json = msgspec.json.Encoder(decimal_format="number").encode


class FileResource(NamedTuple):
    row: int
    json: bytes
    """An element of the array that an add takes."""
    reference: str | None


class ReadFile(NamedTuple):
    resources: list[FileResource]
    unused: list[str]
    """The rows and columns that were left out, each with the reason."""


def read_resources(content: bytes, reading: Reading) -> ReadFile:
    """Checks every row as the API will, so that a file is refused before any of it is sent."""
    found = ReadFile([], [])
    problems: list[str] = []
    for number, read in _lines(content, reading) if reading.lines else _rows(content, reading, found.unused):
        try:
            found.resources.append(_checked(number, read()))
        except (ValidationError, AnabranchError) as error:
            problems.append(f"row {number}: {format_validation_error(error)}")
            if len(problems) == _PROBLEMS_SHOWN:
                problems.append("the later rows were not checked")
                break
    if problems or not found.resources:
        raise InvalidError("; ".join(problems) or "the file has no rows of data")
    return found


def is_json_lines(file_name: str) -> bool:
    return file_name.lower().endswith((".jsonl", ".ndjson", ".json"))


def in_batches(resources: Sequence[FileResource]) -> Iterator[tuple[list[int], bytes]]:
    """The rows' numbers and the body of each add."""
    rows = (each.row for each in resources)
    for portion in portions((each.json for each in resources), _BATCH_ROWS):
        yield list(islice(rows, len(portion))), b"[%b]" % b",".join(portion)


def exported_row(resource: Resource) -> list[str]:
    def text(name: str, field: Any) -> str:
        if name == "value" or (name in ("result", "tags") and field not in (None, [])):
            return exact_json(field).decode()
        return field.isoformat() if isinstance(field, datetime) else "" if field in (None, []) else str(field)

    return [to_safe_cell(text(name, getattr(resource, name))) for name in EXPORTED]


def _checked(row: int, fields: Fields) -> FileResource:
    resource = NewResource.model_validate(fields)
    resource.check()
    value = check_size("the value", exact_json(resource.value))
    whole = exact_json({name: getattr(resource, name) for name in fields} | {"value": msgspec.Raw(value)})
    return FileResource(row, whole, resource.reference)


def _json(text: str, what: str) -> msgspec.Raw:
    # The request puts it inside an object inside an array.
    check_json(text.encode(), what, JSON_DEPTH - 2)
    return msgspec.Raw(text.encode())


def _lines(content: bytes, reading: Reading) -> Iterator[tuple[int, Callable[[], Fields]]]:
    for number, line in enumerate(io.StringIO(to_text(content, reading.encoding), newline=None), 1):
        if line := line.strip():
            yield number, partial(_from_line, line, reading)


def _from_line(line: str, reading: Reading) -> Fields:
    if line.startswith("[") and not reading.plain:
        raise InvalidError("it is an array: put each resource on a line of its own, or give `plain` if this is one")
    whole = _json(line, "the line")
    given = msgspec.json.decode(whole, type=dict[str, msgspec.Raw]) if line.startswith("{") else {}
    fields: Fields = {}
    if reading.reference:
        fields["reference"] = _reference(from_json(bytes(given.get(reading.reference, b"null"))), reading)
    if reading.plain or not given:
        return fields | {"value": whole}
    named = {name: from_json(bytes(given.pop(name))) for name in ATTRIBUTES if name in given}
    if "value" in given and (others := sorted(given.keys() - {"value"})):
        raise InvalidError(f"{others[0]!r} is no attribute of a resource: give `plain` if the whole line is the value")
    return named | fields | {"value": given.get("value", given)}


def _rows(content: bytes, reading: Reading, unused: list[str]) -> Iterator[tuple[int, Callable[[], Fields]]]:
    rows = _table(content, reading)
    if not (table := without_titles(rows)):
        return
    unused += [f"row {row.number}: {_quoted(row)} stands above the header" for row in rows[: len(rows) - len(table)]]
    names, body = _header(table[0], reading), table[1:]
    if tuple(filter(None, names)) == EXPORTED and not reading.plain:
        left = ", ".join(name for name in EXPORTED if name not in (*ATTRIBUTES, "value"))
        unused.append(f"the columns {left}: an export's rows are added as new")
        extras = set[int]()
    else:
        extras = set[int]() if reading.every_row else _totals_and_notes(names, body, reading)
    for row in body:
        if row.number not in extras:
            yield row.number, partial(_from_row, names, [cell.strip() for cell in row.cells], reading)
        elif reading.skip_totals:
            unused.append(f"row {row.number}: {_quoted(row)} is a total or a note")
        else:
            yield row.number, partial(_refuse_total, row)


def _table(content: bytes, reading: Reading) -> list[TableRow]:
    """A lone cell just above wider rows is a title, or else it heads one column whose values hold a separator."""
    read = partial(read_table, content, encoding=reading.encoding, sheet=reading.sheet)
    rows = read(separator=reading.separator)
    first = next((index for index, row in enumerate(rows) if len(row.cells) > 1), 0)
    if reading.separator or not first or rows[first].number > rows[first - 1].number + 1 or is_workbook(content):
        return rows
    header, *body = rows[first:]
    for column, name in enumerate(header.cells):
        cells = [cell for row in body for cell in row.cells[column : column + 1] if cell.strip()]
        numbers = sum(bool(_NUMBER_OR_DATE.fullmatch(cell.strip())) for cell in cells)
        if name.strip().lower() in ATTRIBUTES or (2 * numbers > len(body) and not re.search("[0-9]", name)):
            return rows
    try:
        lines = read(separator=NO_SEPARATOR)
    except InvalidError:  # Its cells are quoted one by one.
        return rows
    if next(row for row in lines if row.number == rows[first - 1].number) != rows[first - 1]:
        return rows  # The title is padded with separators.
    # People put a space after a comma, and programs do not.
    if all(cell.startswith(" ") for row in rows[first:] for cell in row.cells[1:]):
        return lines
    raise InvalidError(
        f"{_quoted(rows[first - 1])} in row {rows[first - 1].number} may be a title, or the header of a single column: "
        f"give the `separator`, which is `{NO_SEPARATOR}` for a single column"
    )


def _totals_and_notes(names: list[str], body: Sequence[TableRow], reading: Reading) -> set[int]:
    amounts = [index for index, name in enumerate(names) if name and name not in (*ATTRIBUTES, reading.reference)]
    found = total_rows(body, amounts, len(names))
    for row in body:
        first, *others = (cell.strip() for cell in row.cells if cell.strip())
        if (others and _TOTAL.fullmatch(first)) or (row is body[-1] and sum(map(bool, names)) > 2 and not others):
            found.add(row.number)
    return found | {row.number for row in body[:1] if _is_units(row, body[1:])}


def _is_units(first: TableRow, rest: Sequence[TableRow]) -> bool:
    """Whether the row below the header has words over columns of numbers, and nothing anywhere else."""
    filled = [index for index, cell in enumerate(first.cells) if cell.strip()]
    below = (cell.strip() for row in rest for index in filled for cell in row.cells[index : index + 1] or [""])
    narrower = len(rest) > 1 and len(filled) < len(rest[0].cells)
    return narrower and not re.search("[0-9]", "".join(first.cells)) and all(map(_NUMBER_OR_DATE.fullmatch, below))


def _quoted(row: TableRow) -> str:
    return repr(next(cell.strip() for cell in row.cells if cell.strip())[:60])


def _refuse_total(row: TableRow) -> Fields:
    raise InvalidError(
        f"{_quoted(row)} looks like a total or a note: give `skip_totals` to leave it out, or `every_row` to add it"
    )


def _header(row: TableRow, reading: Reading) -> list[str]:
    names = [cell.strip() for cell in row.cells]
    # Taking a row of data for the header would lose it.
    data = [name for name in names if _NUMBER_OR_DATE.fullmatch(name) or name.startswith("{")]
    if data and not reading.every_row:
        raise InvalidError(
            f"row {row.number} should name the columns, and {data[0][:60]!r} looks like data: "
            "add a header, give `every_row` if it is one, or give `lines` if this is JSON Lines"
        )
    if not reading.plain:
        known = {name: re.sub(r"[\s-]+", "_", name.lower()) for name in names}
        names = [known[name] if known[name] in ATTRIBUTES and name != reading.reference else name for name in names]
    if repeated := [name for index, name in enumerate(names) if name and name in names[:index]]:
        raise InvalidError(f"row {row.number} has two columns named {repeated[0]!r}: rename one")
    if reading.reference and reading.reference not in names:
        raise InvalidError(f"there is no column {reading.reference!r}, only {', '.join(map(repr, names))}")
    return names


def _check_row(names: list[str], cells: list[str]) -> None:
    for index, cell in enumerate(cells):
        if cell and (index >= len(names) or not names[index]):
            raise InvalidError(f"column {index + 1} has {cell[:60]!r} and no name: check the separators and quotes")
        if _SHEET_ERROR.fullmatch(cell):
            raise InvalidError(f"the column {names[index]!r} has the spreadsheet error {cell}")
    if [cell.lower() for cell in cells] == [name.lower() for name in names]:
        raise InvalidError("it repeats the header: remove it")


def _from_row(names: list[str], cells: list[str], reading: Reading) -> Fields:
    _check_row(names, cells)
    given = {name: cell for name, cell in zip(names, cells + [""] * len(names), strict=False) if name}
    exported = tuple(given) == EXPORTED and not reading.plain
    if exported:
        given = {name: from_safe_cell(cell) for name, cell in given.items()}
    chosen = {"reference": _reference(given[reading.reference], reading)} if reading.reference else {}
    if reading.plain:
        return chosen | {"value": given}
    fields: Fields = {name: cell for name in ATTRIBUTES if (cell := given.pop(name, ""))}
    if tags := fields.get("tags"):
        fields["tags"] = _tags(tags)
    if not re.fullmatch(r"-?[0-9]+([.,]0)?", priority := fields.get("priority", "0")):
        raise InvalidError(f"the priority {priority[:60]!r} is not a whole number in plain digits")
    fields |= {"priority": priority.replace(",", ".")} | chosen
    if exported:
        return fields | {"value": _json(given["value"], "the value")}
    return fields | {"value": given["value"] if list(given) == ["value"] else given}


def _tags(cell: str) -> Any:
    if cell.startswith('["'):
        return from_json(bytes(_json(cell, "the list of tags")))
    return [tag for each in re.split(r"[,;\n]", cell) if (tag := each.strip())]


def _reference(field: object, reading: Reading) -> str:
    if type(field) not in (str, int) or field == "":
        raise InvalidError(f"{reading.reference!r} is the reference, and has no text or whole number")
    return str(field)
