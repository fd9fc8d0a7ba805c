"""Cron expressions: which days they name, and which times of a day. Time zones are `occurrences.py`'s."""

import re
from calendar import monthrange
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from croniter import croniter

from ..errors import InvalidError

DAY = 86_400
WEEKDAYS = "Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
LAST = -1

_SOME_MIDNIGHT = datetime(2001, 1, 1)
_TERM = re.compile(r"(?:[*?]|(\w+)(?:-(\w+))?)(?:/([0-9]{1,4}))?", re.ASCII)
_UNSET = "*", "?", "*/1", "?/1"
_FROM_END = re.compile(r"L(?:-([0-9]{1,4}))?(W?)")
_NICKNAMES = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}


class _CronField(NamedTuple):
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def refuse(self, cause: str) -> InvalidError:
        return InvalidError(f"the {self.name} field: {cause}")

    def value(self, text: str) -> int:
        for number, name in enumerate(self.names, self.low):
            if len(text) >= 3 and name.upper().startswith(text):
                return number
        highest = 7 if self is _WEEKDAY else self.high
        if re.fullmatch("[0-9]{1,4}", text) and self.low <= int(text) <= highest:
            return int(text)
        raise self.refuse(f"{text!r} is not a number from {self.low} to {highest}{' or a name' if self.names else ''}")

    def expand(self, term: str) -> set[int]:
        """A range whose end is below its start goes round: `22-2`, `FRI-MON`."""
        if not (match := _TERM.fullmatch(term)):
            raise self.refuse(f"{term!r} is not a value, a range (1-5) or a step (*/10)")
        span, step = self.high - self.low + 1, int(match[3] or 1)
        if not 1 <= step <= span:
            raise self.refuse(f"the step of {term!r} must be from 1 to {span}; for a longer interval use `every`")
        first = self.value(match[1]) if match[1] else self.low
        last = self.value(match[2]) if match[2] else first if match[1] and not match[3] else self.high
        values = range(first, last + 1 + (span if last < first else 0), step)
        return {(value - self.low) % span + self.low for value in values}

    def values(self, text: str) -> frozenset[int]:
        return frozenset(value for term in text.split(",") for value in self.expand(term))


_SECOND, _MINUTE, _HOUR = _CronField("second", 0, 59), _CronField("minute", 0, 59), _CronField("hour", 0, 23)
_DAY = _CronField("day", 1, 31)
_MONTH = _CronField("month", 1, 12, MONTHS)
_WEEKDAY = _CronField("weekday", 0, 6, WEEKDAYS)
_YEAR = _CronField("year", 1970, 2199)


@dataclass(frozen=True)
class Times:
    """Times of day: every combination of these."""

    hours: frozenset[int]
    minutes: frozenset[int]
    seconds: frozenset[int]

    def first_from(self, second: int) -> int | None:
        """The first at or after that second of the day, if the day has one left."""
        return _first_time(self, max(second, 0)) if second < DAY else None


@dataclass(frozen=True)
class Days:
    """A day matches if it is in one of the months and any of the other sets names it."""

    months: frozenset[int]
    dates: frozenset[int] = frozenset()
    """Days of the month. Below 0 they count from its end, which is LAST."""
    nearest: frozenset[int] = frozenset()
    """The Monday-to-Friday day nearest each of these dates."""
    weekdays: frozenset[int] = frozenset()
    nth: frozenset[tuple[int, int]] = frozenset()
    """A weekday, and which of the month's it is: 1 to 5, or LAST."""
    years: frozenset[int] | None = None
    """None for every year."""

    def __contains__(self, day: date) -> bool:
        if self.years is not None and day.year not in self.years:
            return False
        return day.month in self.months and day.day in _dates_in(self, day.year, day.month)


class Cron(NamedTuple):
    days: Days
    times: Times


@lru_cache(maxsize=20_000)
def parse_cron(text: str) -> Cron:
    second, minute, hour, *days = _fields(text)
    seconds, minutes, hours = _SECOND.values(second), _MINUTE.values(minute), _HOUR.values(hour)
    return Cron(parse_days(*days), Times(hours, minutes, seconds))


def quartz_warning(text: str) -> str | None:
    """Says so if the rule looks like Quartz's and has a weekday by number, which Quartz counts from Sunday as 1."""
    fields = _fields(text)
    number = re.search(r"(?<![#/0-9])[0-9]+", fields[5])
    if not number or ("?" not in text and len(text.split()) < 7):
        return None
    ours, theirs = WEEKDAYS[int(number[0]) % 7], WEEKDAYS[(int(number[0]) - 1) % 7]
    return f"weekday {number[0]} is {ours} here, but {theirs} in Quartz: write its name, such as {theirs[:3].upper()}"


def _fields(text: str) -> list[str]:
    """All seven, from the second to the year."""
    text = text.strip().upper()
    if text.startswith("@") and text not in _NICKNAMES:
        raise InvalidError(f"{text.lower()!r} names no times: use one of {', '.join(_NICKNAMES).lower()}")
    fields = _NICKNAMES.get(text, text).split()
    if len(fields) not in (5, 6, 7):
        raise InvalidError(
            "a cron rule has 5 fields (minute hour day month weekday), 6 with seconds first, "
            f"or 7 with the year last, not {len(fields)}"
        )
    return ["0"] * (len(fields) == 5) + fields + ["*"] * (len(fields) < 7)


@lru_cache(maxsize=4096)
def parse_days(day: str, month: str, weekday: str, year: str = "*") -> Days:
    dates, nearest, weekdays, nth = set[int](), set[int](), set[int](), set[tuple[int, int]]()
    for term in day.split(",") if day not in _UNSET or weekday in _UNSET else ():
        if from_end := _FROM_END.fullmatch(term):
            (nearest if from_end[2] else dates).add(LAST - int(from_end[1] or 0))
        elif term.endswith("W") and len(term) > 1:
            nearest.add(_DAY.value(term[:-1]))
        else:
            dates |= _DAY.expand(term)
    for term in weekday.split(",") if weekday not in _UNSET else ():
        name, hash_sign, which = term.partition("#")
        if hash_sign:
            if which not in ("1", "2", "3", "4", "5"):
                raise _WEEKDAY.refuse(f"the number after # in {term!r} must be from 1 to 5")
            nth.add((_WEEKDAY.value(name) % 7, int(which)))
        elif term.endswith("L") and len(term) > 1:
            nth.add((_WEEKDAY.value(term[:-1]) % 7, LAST))
        else:
            weekdays |= _WEEKDAY.expand(term)
    days = Days(_MONTH.values(month), frozenset(dates), frozenset(nearest), frozenset(weekdays), frozenset(nth))
    # In 28 years each month begins on every weekday, and February does so in a leap year too.
    if not any(_dates_in(days, year, each) for year in range(2001, 2029) for each in days.months):
        months = " or ".join(MONTHS[each - 1] for each in sorted(days.months))
        raise _DAY.refuse(f"there is no day {day} in {months}, so the rule can never fire")
    return days if year in _UNSET else replace(days, years=_YEAR.values(year))


@lru_cache(maxsize=20_000)
def _dates_in(days: Days, year: int, month: int) -> frozenset[int]:
    first, length = monthrange(year, month)
    weekday = {day: (first + day) % 7 for day in range(1, length + 1)}
    found = {day % (length + 1) for day in days.dates if abs(day) <= length}
    for target in (day % (length + 1) for day in days.nearest if abs(day) <= length):
        found.add(min((abs(day - target), day) for day in weekday if 1 <= weekday[day] <= 5)[1])
    for day, name in weekday.items():
        last = day + 7 > length
        if name in days.weekdays or (name, (day + 6) // 7) in days.nth or (last and (name, LAST) in days.nth):
            found.add(day)
    return frozenset(found)


@lru_cache(maxsize=100_000)
def _first_time(times: Times, second: int) -> int | None:
    before = _SOME_MIDNIGHT + timedelta(seconds=second - 1)
    found = int((_stepper(times).get_next(datetime, before) - _SOME_MIDNIGHT).total_seconds())
    return found if found < DAY else None


@lru_cache(maxsize=20_000)
def _stepper(times: Times) -> croniter:
    """croniter gets plain lists and naive times only: it misreads some steps and ranges, and clock changes."""
    lists = (
        "*" if len(values) == size else ",".join(map(str, sorted(values)))
        for values, size in ((times.seconds, 60), (times.minutes, 60), (times.hours, 24))
    )
    return croniter(f"{' '.join(lists)} * * *", _SOME_MIDNIGHT, second_at_beginning=True)
