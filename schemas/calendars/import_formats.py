"""The files that set a calendar's dates: lists, ICS, and those of holiday-cn, xmlcalendar, gov.uk and data.gov.ru."""

import re
from calendar import monthrange
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import icalendar
from dateutil.rrule import rrulestr
from pydantic import BaseModel, Field, StrictBool, TypeAdapter, ValidationError

from ..errors import InvalidError
from ..triggers.timezones import zone_names
from ..values.encoding import clip, format_validation_error
from ..values.spreadsheets import TableRow, is_workbook, read_table, to_text
from .import_kinds import BLANK, Entry, FileDates, choose, label, says_working
from .import_table import read_date_list
from .models import FIRST_DAY, LAST_DAY, MARKED_DAYS, ONE_DAY, Day, ImportOptions, Marks, days_from

_MONTH_CELL = re.compile(r" ?[0-9]{1,2}[*+]?(?:, ?[0-9]{1,2}[*+]?)+ ?")
_LINE_END = re.compile(r"(?<![ \t])[ \t]*(?:\r\n|\r(?!\n)|\n)(?![ \t])|\r(?!\n)")
"""With the spaces that editors leave before it, unless the line goes on."""
_REPEATING_EVENTS = 200


class _PublishedDay(BaseModel):
    date: Day
    off: StrictBool = Field(alias="isOffDay")


class _PublishedYear(BaseModel):
    days: list[_PublishedDay]


class _BankHoliday(BaseModel):
    title: str = ""
    date: date


class _Division(BaseModel):
    events: list[_BankHoliday]


_GOV_UK = TypeAdapter[_Division | dict[str, _Division]](_Division | dict[str, _Division])


def read_calendar_file(content: bytes, options: ImportOptions, start: date, end: date) -> FileDates:
    """The format is told by the content. Events that repeat are followed from `start` to `end`.

    Raises `ChoiceNeededError` if the options must choose among the file's kinds of entry.
    """
    text = "" if is_workbook(content) else to_text(content, options.encoding).lstrip()
    if text[:15].upper() == "BEGIN:VCALENDAR":
        found = _ics(text, options, start, end)
    elif text.startswith("{"):
        found = _gov_uk(text, options) if re.search(r'"events"\s*:', text) else FileDates(_holiday_cn(text))
    elif text.startswith("<"):
        found = FileDates(_xmlcalendar(text))
    else:
        rows = read_table(content, encoding=options.encoding, sheet=options.sheet)
        found = _year_rows(rows, start, end) if any(map(_is_year_row, rows)) else read_date_list(rows, options)
    marks = found.marks
    if not marks:
        raise InvalidError("the file names no day: that year may not have been announced yet")
    if not any(start <= day <= end for day in marks):
        raise InvalidError(f"the file's dates, {min(marks)} to {max(marks)}, are all outside {start} to {end}")
    found.marks = {day: working for day, working in marks.items() if FIRST_DAY <= day <= LAST_DAY}
    if beyond := len(marks) - len(found.marks):
        found.unused.append(f"{beyond} dates: a calendar holds only the years {FIRST_DAY.year} to {LAST_DAY.year}")
    return found


def _gov_uk(text: str, options: ImportOptions) -> FileDates:
    try:
        read = _GOV_UK.validate_json(text)
    except ValidationError as error:
        # Each problem's place begins with the shape that was tried. The wrong shape fails nearer the top.
        deepest = max(error.errors(), key=lambda problem: (len(problem["loc"]), problem["type"] != "missing"))
        cause = clip(f"{'.'.join(map(str, deepest['loc'][1:]))}: {deepest['msg']}".removeprefix(": "), 500)
        raise InvalidError(f"the file is not in the JSON format of gov.uk: {cause}") from None
    divisions = {BLANK: read} if isinstance(read, _Division) else read
    entries = [
        Entry(event.title, [event.date], False if len(divisions) == 1 else None, label(name), event.title)
        for name, division in divisions.items()
        for event in division.events
    ]
    return choose(entries, options, "the file has several divisions")


def _is_year_row(row: TableRow) -> bool:
    months = row.cells[1:13]
    is_year = re.fullmatch("(19|2[01])[0-9]{2}", row.cells[0].strip())
    return bool(is_year) and len(months) == 12 and all(_MONTH_CELL.fullmatch(cell) for cell in months)


def _year_rows(rows: Sequence[TableRow], start: date, end: date) -> FileDates:
    """data.gov.ru has a row for each year, and a cell for each month with all its days off. `*` is a short day."""
    found, first = FileDates(), next(row for row in rows if _is_year_row(row))
    for row in rows[rows.index(first) :]:
        if not _is_year_row(row):
            raise InvalidError(f"row {row.number} is not a year followed by the days off of twelve months")
        if not start.year <= (year := int(row.cells[0])) <= end.year:
            found.unused.append(f"row {row.number}: {year} is outside the calendar's range")
            continue
        found.marks |= dict.fromkeys(days_from(date(year, 1, 1), date(year, 12, 31), ""), True)
        for month, cell in enumerate(row.cells[1:13], 1):
            for day, sign in re.findall(r"([0-9]+)([*+]?)", cell):
                if not 1 <= int(day) <= monthrange(year, month)[1]:
                    raise InvalidError(f"row {row.number}: month {month} of {year} has no day {day}")
                found.marks[date(year, month, int(day))] = sign == "*"
    if not found.marks:
        raise InvalidError(f"the file's years are all outside {start} to {end}")
    found.unused += ["the columns after December: only totals"] * (len(first.cells) > 13)
    return found


def _holiday_cn(text: str) -> Marks:
    try:
        return {day.date: not day.off for day in _PublishedYear.model_validate_json(text).days}
    except ValidationError as error:
        cause = format_validation_error(error)
        raise InvalidError(f"the file is not in the JSON format of holiday-cn: {cause}") from None


def _xmlcalendar(text: str) -> Marks:
    if "<!ENTITY" in text:
        raise InvalidError("the XML declares entities, which a calendar has no use for")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InvalidError(f"the file is not XML: {error}") from None
    if root.tag.rpartition("}")[2] != "calendar" or not root.get("year"):
        raise InvalidError('the file is not in the format of xmlcalendar, which begins <calendar year="2026">')
    marks: Marks = {}
    for day in root.iterfind(".//{*}day"):
        written, kind = day.get("d", ""), day.get("t", "")
        try:
            found = datetime.strptime(f"{root.get('year')}.{written}", "%Y.%m.%d").date()
            marks[found] = {"1": False, "2": True, "3": True}[kind]
        except (ValueError, KeyError):
            shown = clip(f"d={written!r} t={kind!r}", 60)
            raise InvalidError(f"<day {shown}>: `d` must be a month and a day (01.31), and `t` 1, 2 or 3") from None
    return marks


def _ics(text: str, options: ImportOptions, start: date, end: date) -> FileDates:
    entries: list[Entry] = []
    try:
        calendars: list[Any] = icalendar.Calendar.from_ical(_LINE_END.sub("\r\n", text), multiple=True)
        if not calendars:
            raise ValueError("it ends before END:VCALENDAR")
        days = 0
        for entry in (entry for calendar in calendars for entry in _ics_events(calendar, start, end)):
            entries.append(entry)
            if (days := days + len(entry.days)) > 10 * MARKED_DAYS:
                raise InvalidError(f"a calendar takes at most {MARKED_DAYS:,} dates")
    except InvalidError:
        raise
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError) as error:
        raise InvalidError(f"the file is not valid ICS: {clip(str(error), 200)}") from None
    unused = [f"{entry.where}: cancelled, or on no day of the range" for entry in entries if not entry.days]
    entries = [entry for entry in entries if entry.days]
    if not (options.off or options.working or options.every_kind):
        # Google's holiday calendars mark so the days that are noted but worked.
        unused += [f"{entry.where}: an observance" for entry in entries if entry.kind.startswith("Observance")]
        entries = [entry for entry in entries if not entry.kind.startswith("Observance")]
    if len({entry.kind for entry in entries if entry.working is False}) > 1:
        entries = [entry._replace(working=entry.working or None) for entry in entries]
    found = choose(entries, options, "the file has several kinds of event", overlapping=True)
    found.unused += unused
    return found


def _ics_kinds(events: list[Any]) -> list[str]:
    """Each event's categories, or else its description's first line, if the publisher uses that as a category."""
    if any("CATEGORIES" in event for event in events):
        return [label(", ".join(map(str, event.categories))) for event in events]
    lines = [label(str(event.get("DESCRIPTION", "")).strip().partition("\n")[0]) for event in events]
    shared = sum(count for line, count in Counter(lines).items() if count > 1 and line != BLANK)
    return [line if 2 * shared > len(lines) or line.startswith("Observance") else BLANK for line in lines]


def _ics_events(calendar: Any, start: date, end: date) -> Iterator[Entry]:
    events: list[Any] = calendar.walk("VEVENT")
    if sum("RRULE" in event for event in events) > _REPEATING_EVENTS:
        raise InvalidError(f"the file has more than the limit of {_REPEATING_EVENTS} repeating events")
    zone = str(calendar.get("X-WR-TIMEZONE", ""))

    def clock(value: date) -> datetime:
        if not isinstance(value, datetime):
            return datetime.combine(value, time())
        in_zone = value.astimezone(ZoneInfo(zone)) if value.tzname() == "UTC" and zone in zone_names() else value
        return in_zone.replace(tzinfo=None)

    moved = {(event.get("UID"), clock(event["RECURRENCE-ID"].dt)) for event in events if "RECURRENCE-ID" in event}
    for event, kind in zip(events, _ics_kinds(events), strict=True):
        summary = str(event.get("SUMMARY", ""))
        where, working = f"the event {clip(summary, 60)!r}", says_working(label(summary))
        if event.errors:
            raise InvalidError(f"{where} has a bad {event.errors[0][0] or 'line'}: {clip(event.errors[0][1], 200)}")
        if event.get("STATUS") == "CANCELLED":
            yield Entry(where, [], working)
            continue
        first, last = clock(event.start), clock(event.end)
        partial_day = isinstance(event.start, datetime) and (first.time() != time() or last - first < ONE_DAY * 0.99)
        if partial_day and working is False and not kind.startswith("Observance"):
            raise InvalidError(f"{where} on {first.date()} is not whole days: make it an all-day event, or remove it")
        length = (last - timedelta(seconds=1)).date() - first.date() if last != first else timedelta()
        starts = {first, *(clock(each) for each, _ in event.rdates), *_repeats(event, first, end, where)}
        days = set[date]()
        for each in starts - {clock(each) for each in event.exdates}:
            replaced = "RECURRENCE-ID" not in event and (event.get("UID"), each) in moved
            if not replaced and ("RRULE" not in event or each.date() + length >= start):
                days.update(days_from(each.date(), each.date() + length, where))
        yield Entry(where, sorted(days), working, kind if working is False else label(summary), label(summary))


def _repeats(event: Any, first: datetime, end: date, where: str) -> Iterator[datetime]:
    for rule in event.rrules:
        frequency, narrowed = rule["FREQ"][0], {part for part in rule if part.startswith("BY")}
        # Beyond these, a rule that never matches would be searched for minutes.
        allowed = {"BYDAY"} if frequency in ("WEEKLY", "DAILY") else {"BYDAY", "BYMONTH", "BYMONTHDAY", "BYSETPOS"}
        if frequency not in ("YEARLY", "MONTHLY", "WEEKLY", "DAILY") or narrowed - allowed:
            raise InvalidError(f"{where} repeats by a rule that is not supported: list its days instead")
        if rule.get("INTERVAL", [1])[0] < 1:
            raise InvalidError(f"{where} repeats at an INTERVAL below 1")
        count = 0
        for count, moment in enumerate(rrulestr(rule.to_ical().decode(), dtstart=first, ignoretz=True), 1):
            if moment.date() > end:
                break
            if count > MARKED_DAYS:
                raise InvalidError(f"{where} repeats more than the limit of {MARKED_DAYS:,} times")
            yield moment
        if not count:
            raise InvalidError(f"{where} repeats by a rule that names no day")
