"""A table with a column of dates, which are days off unless another column says that they are working."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

from ..errors import InvalidError
from ..values.encoding import clip
from ..values.spreadsheets import TableRow
from .import_kinds import BLANK, Entry, FileDates, choose, label, says_working
from .models import LAST_DAY, MARKED_DAYS, ONE_DAY, DateOrder, ImportOptions, days_from

_TIME = re.compile(r"(?:T|,? +)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M| ?Z| ?UTC| ?[+-]\d\d:?\d\d)?$", re.I)
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?)[.日]?|((?:19|2[01])\d\d)(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\.?")
_DECORATION = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(?:st|nd|rd|th)\b|[-,./]", re.I)
_SPELLED = "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"

_OFF_HEADER = re.compile(r"(?:is[ _]?)?(?:day[ _]?off|off[ _]?day|off)\??", re.I)
_WORKING_HEADER = re.compile(r"(?:is[ _]?)?(?:working|work(?:ing)?[ _]?day)\??", re.I)
_KIND_HEADER = re.compile(r"(?:\w+[ _])?(?:type|kind|status|category|categories)", re.I)
_CLOCK = re.compile(r"\d{1,2}:\d\d(?::\d\d)?(?: ?[AP]M)?", re.I)
_MIDNIGHT = re.compile(r"(?:^|[T ])(?:00?:00(?::00(?:\.0+)?)?(?: ?AM| ?Z)?|12:00(?::00)? ?AM)$", re.I)
_EARLIEST_YEAR = 1800
"""An earlier year is a typing mistake."""
_DATE_HEADER = re.compile(r"[\w ]{0,12}(?:dates?|datum|дата|日期)|day|from|start", re.I)
_RANGE_END = re.compile(r"(?:to|end|until|last|bis|по|конец|结束)[ _]?(?:date|day|日期)?", re.I)
_YES = {"true", "yes", "y", "1", "x", "ja", "да", "是"}
_NO = {"false", "no", "n", "0", "nein", "нет", "否"}


class _Written(NamedTuple):
    year: int
    first: int
    second: int
    order: DateOrder | None
    """Of the two numbers, if the form of the date tells."""


def read_date_list(rows: Sequence[TableRow], options: ImportOptions) -> FileDates:
    if len(rows) > 2 * MARKED_DAYS:
        raise InvalidError(f"the file has {len(rows):,} rows, and a calendar takes at most {MARKED_DAYS:,} dates")
    without_comments = [row for row in rows if not row.cells[0].startswith("#") or any(map(_written, row.cells))]
    header, body, columns = _layout(without_comments)
    order = options.date_order or _order([(row, _cell(row, column)) for row in body for column in columns])
    used = {header.number, *(row.number for row in body)}
    unused = [
        f"row {row.number}: {clip(' '.join(row.cells), 60)!r} is no date" for row in rows if row.number not in used
    ]
    timed = _has_times(body, columns)
    read = {*columns, *(column + 1 for column in columns if timed)}
    others = sorted({index for row in body for index in range(len(row.cells)) if _cell(row, index)} - read)
    days_of = list(zip(body, _days(body, columns, order, options, timed=timed), strict=True))
    kind, meanings = _kinds(header, [row for row, days in days_of if days], others, options, timed=timed)
    entries: list[Entry] = []
    for row, days in days_of:
        text = BLANK if kind is None else label(_cell(row, kind))
        name = label(_cell(row, others[0])) if others else ""
        if days:
            entries.append(Entry(f"row {row.number}", days, meanings.get(text, False), text, name))
        else:
            unused.append(f"row {row.number}: it is not whole days")
    what = "the rows are" if kind is None else f"{_title(header, kind)} does not say for certain which days are off"
    found = choose(entries, options, what)
    found.unused += unused + [f"{_title(header, column)}: only a note" for column in others if column != kind]
    return found


def _title(header: TableRow, column: int) -> str:
    return f"the column {clip(_cell(header, column), 60)!r}" if _cell(header, column) else f"column {column + 1}"


def _has_times(rows: Sequence[TableRow], columns: Sequence[int]) -> bool:
    """Whether the rows are events as Outlook writes them in any language: a date, a time, a date and a time."""
    clocks = [_cell(row, column + 1) for row in rows for column in columns[:2]]
    spaced = len(columns) > 1 and columns[1] == columns[0] + 2
    return spaced and any(clocks) and all(_CLOCK.fullmatch(each) for each in clocks if each)


def _days(
    rows: Sequence[TableRow], columns: Sequence[int], order: DateOrder, options: ImportOptions, *, timed: bool
) -> Iterator[list[date]]:
    """Each row's days: none for an event that is not whole days."""
    start, end = columns[0], columns[-1]
    spans = [(_date(row, start, order), _date(row, end if _cell(row, end) else start, order)) for row in rows]
    if not timed and not options.range_end and all(first < last for first, last in spans):
        next_day = len(spans) > 2 and sum(last - first == ONE_DAY for first, last in spans) > len(spans) / 2
        if next_day or all(_MIDNIGHT.search(_cell(row, end)) for row in rows):
            raise InvalidError(
                f"row {rows[0].number}: {spans[0][1]} may be the range's last day, or the day after it: "
                "give `range_end` as `included` or `excluded`"
            )
    for row, (first, last) in zip(rows, spans, strict=True):
        begins, ends = (_cell(row, column + 1) if timed else "" for column in (start, end))
        excluded = options.range_end == "excluded" if options.range_end else bool(_MIDNIGHT.search(ends))
        if (begins and not _MIDNIGHT.search(begins)) or (ends and not _MIDNIGHT.search(ends) and ":59" not in ends):
            yield []
        else:
            yield days_from(first, last - ONE_DAY if excluded and first < last else last, f"row {row.number}")


def _cell(row: TableRow, column: int) -> str:
    return row.cells[column].strip().removeprefix("'") if column < len(row.cells) else ""


def _layout(rows: Sequence[TableRow]) -> tuple[TableRow, list[TableRow], list[int]]:
    """The header, the rows below it, and the column of dates or the two of a range."""
    counts = Counter(index for row in rows for index in range(len(row.cells)) if _written(_cell(row, index)))
    if not counts:
        serial = next((cell for row in rows for cell in row.cells if re.fullmatch("[345][0-9]{4}", cell)), None)
        advice = f"if {serial} is one, format its column as dates" if serial else "write them as 2026-01-05"
        raise InvalidError(f"the file has no dates: {advice}")
    column = min(counts, key=lambda index: (-counts[index], index))
    dated = [index for index, row in enumerate(rows) if _written(_cell(row, column))]
    # A date above the header, such as that of the export, stands in a title beside its label.
    start = next((index for index in dated[1:2] if _DATE_HEADER.fullmatch(_cell(rows[index - 1], column))), dated[0])
    if len(rows[dated[0]].cells) == 1:
        start = dated[0]
    # A mistyped first date must not pass for a header.
    while start and re.fullmatch(r"\d[\w ]*[-/.][\w ]*[-/.]\w*|\d{5,}", _cell(rows[start - 1], column)):
        start -= 1
    header = rows[start - 1] if start else TableRow(0, [])
    body = [row for row in rows[start:] if row.cells != header.cells]
    columns = [index for index in sorted(counts) if any(_written(_cell(row, index)) for row in body)]
    if _has_times(body, columns):
        return header, body, columns[:2]
    columns.sort(key=lambda index: bool(_RANGE_END.fullmatch(_cell(header, index))))
    if len(columns) > 2 or (len(columns) == 2 and not _RANGE_END.fullmatch(_cell(header, columns[1]))):
        numbers = " and ".join(str(index + 1) for index in sorted(columns)[:5])
        raise InvalidError(f"the columns {numbers} have dates: keep one, or head a range `from` and `to`")
    return header, body, columns


def _written(text: str) -> _Written | None:
    if len(text) > 60:
        return None
    text = _TIME.sub("", " ".join(text.split()))
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day = map(int, filter(None, match.groups()))
        return _Written(year, month, day, "mdy")
    if match := _YEAR_LAST.fullmatch(text):
        year = int(match[4]) + 2000 * (len(match[4]) == 2)
        return _Written(year, int(match[1]), int(match[3]), "dmy" if match[2] == "." else None)
    for form in _SPELLED if text[-2:].isdigit() and not text.isdigit() else ():
        with suppress(ValueError):
            found = datetime.strptime(" ".join(_DECORATION.sub(" ", text).split()), form)
            return _Written(found.year, found.month, found.day, "mdy")
    return None


def _order(cells: list[tuple[TableRow, str]]) -> DateOrder:
    """One date with a number above 12 settles it for the whole file."""
    unsure = [(row, text, each) for row, text in cells if (each := _written(text)) and not each.order]
    day_first = next((text for _, text, each in unsure if each.first > 12), None)
    month_first = next((text for _, text, each in unsure if each.second > 12), None)
    if day_first and month_first and day_first != month_first:
        raise InvalidError(f"{day_first!r} has the day first and {month_first!r} the month: write all dates alike")
    for row, text, each in () if day_first or month_first else unsure:
        if each.first != each.second:
            raise InvalidError(
                f"row {row.number}: day and month cannot be told apart in {text!r}: "
                "give the date order, `dmy` or `mdy`, or write dates as 2026-01-05"
            )
    return "mdy" if month_first else "dmy"


def _date(row: TableRow, column: int, order: DateOrder) -> date:
    text = _cell(row, column)
    if written := _written(text):
        year, first, second, own_order = written
        with suppress(ValueError):
            day = date(year, second, first) if (own_order or order) == "dmy" else date(year, first, second)
            if _EARLIEST_YEAR <= day.year <= LAST_DAY.year:
                return day
    raise InvalidError(f"row {row.number}: {clip(text, 60)!r} in column {column + 1} is not a date such as 2026-01-05")


def _kinds(
    header: TableRow, rows: Sequence[TableRow], columns: list[int], options: ImportOptions, *, timed: bool
) -> tuple[int | None, dict[str, bool | None]]:
    """The column that says what kind of day each row is, and whether each of its values means a working day."""
    if wanted := options.column:
        named = [each for each in columns if wanted.casefold() in (_cell(header, each).casefold(), str(each + 1))]
        if not named:
            raise InvalidError(f"there is no column {wanted!r} beside the dates")
        columns = named[:1]
    found = {
        column: _meanings(_cell(header, column), [label(_cell(row, column)) for row in rows], timed=timed)
        for column in columns
    }
    saying = [column for column in columns if True in found[column].values()]
    doubtful = [column for column in columns if None in found[column].values()]
    headed = [column for column in columns if _OFF_HEADER.fullmatch(_cell(header, column))]
    chosen = {text.casefold() for text in (*options.off, *options.working)}
    holding = [column for column in columns if chosen and chosen <= {text.casefold() for text in found[column]}]
    if len(saying) > 1 and not holding:
        raise InvalidError(f"{' and '.join(_title(header, each) for each in saying)} name working days: give `column`")
    column = next(iter([each for each in doubtful if each in holding] or holding or saying or headed or doubtful), None)
    if column is None and wanted:
        column = columns[0]
    return column, {} if column is None else found[column]


def _meanings(title: str, cells: list[str], *, timed: bool) -> dict[str, bool | None]:
    values = set(cells)
    if {value.lower() for value in values - {BLANK}} <= _YES | _NO:
        if _OFF_HEADER.fullmatch(title):
            return {value: value.lower() in _NO for value in values}
        if _WORKING_HEADER.fullmatch(title):
            return {value: value.lower() in _YES for value in values}
        # An event's own flags, such as its reminder, say nothing about work.
        return dict.fromkeys(values, False if timed else None)
    said = {value: says_working(value) for value in values}
    two_valued = len(values - {BLANK}) == 2 and len(cells) >= 6 and not timed
    if True not in said.values() and len(values) > 1 and (_KIND_HEADER.fullmatch(title) or two_valued):
        return dict.fromkeys(values)
    return said
