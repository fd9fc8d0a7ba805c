"""When a time trigger fires, as the API takes it."""

import re
from datetime import date, datetime, time
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StringConstraints, model_validator

from ..calendars.models import FIRST_DAY, LAST_DAY, require_iso
from ..errors import InvalidError
from ..limits import Name
from ..paging import Strict
from .cron import Days, Times, parse_cron, parse_days
from .timezones import Zone, instant_of

PREVIEW_COUNT = 1000

Unit = Literal["minute", "hour", "day"]
_UNITS: dict[str, Unit] = {"m": "minute", "h": "hour", "d": "day"}
_INTERVAL = re.compile(r"([0-9]{1,5})? ?(m|min|minutes?|h|hours?|d|days?)")


class Interval(NamedTuple):
    number: int
    unit: Unit


def _check_year(moment: datetime) -> datetime:
    if not FIRST_DAY.year <= moment.year <= LAST_DAY.year:
        raise InvalidError(f"the year must be from {FIRST_DAY.year} to {LAST_DAY.year}")
    return moment


def _check_cron(text: str) -> str:
    parse_cron(text)
    return text


def _interval(text: str) -> Interval:
    match = _INTERVAL.fullmatch(text.strip().lower())
    if not match or int(match[1] or 1) == 0:
        raise InvalidError(f"{text!r} is not an interval such as '15 minutes', '2 hours' or '3 days'")
    return Interval(int(match[1] or 1), _UNITS[match[2][0]])


def _check_interval(text: str) -> str:
    _interval(text)
    return text


def _time_of_day(value: Any) -> Any:
    if isinstance(value, time) and not value.tzinfo and not value.microsecond:
        return value
    if not isinstance(value, str) or not re.fullmatch(r"[0-9]{1,2}(:[0-9]{2}){1,2}", value):
        raise InvalidError("write a time of day as text, such as '09:30' or '17:00:15'")
    return value.zfill(len(value) + (value[1] == ":"))


def _through_day(value: Any) -> Any:
    is_day = type(value) is date or (isinstance(value, str) and re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", value))
    return f"{value}T23:59:59" if is_day else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | time) else value


Moment = Annotated[datetime, BeforeValidator(require_iso), AfterValidator(_check_year)]
"""Without an offset it is read in the trigger's zone."""
LastMoment = Annotated[Moment, BeforeValidator(_through_day)]
"""The end of a period. A date alone includes that whole day."""
_CronText = Annotated[str, StringConstraints(max_length=1000), AfterValidator(_check_cron)]
_IntervalText = Annotated[str, StringConstraints(max_length=20), AfterValidator(_check_interval)]
_TimeOfDay = Annotated[time, BeforeValidator(_time_of_day)]
_Weekday = Annotated[
    Annotated[int, Field(ge=0, le=7)]
    | Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)],
    Field(union_mode="left_to_right"),
]
_THROUGH = re.compile(r"\s*(?:[-\u2013]|\bTO\b)\s*")
_Date = Annotated[int, Field(ge=1, le=31)] | Literal["last"]
OneOrMore = BeforeValidator(_listed)
"""Marks a list for which a lone value stands for a list of one."""


class Zoned(Strict):
    timezone: Zone = Field(default="UTC", description="An IANA name. A trigger's cannot be changed later.")
    calendar: Name | None = Field(default=None, description="It fires only on this calendar's working days.")


class Timing(Zoned):
    """The rule is one of `cron`, `every` and `at`."""

    cron: _CronText | None = None
    every: _IntervalText | None = Field(default=None, description="Such as `15 minutes`, counted from `start`.")
    at: Annotated[list[_TimeOfDay], OneOrMore] = Field(default=[], max_length=100, description="Times of day.")
    weekdays: Annotated[list[_Weekday], OneOrMore] = Field(default=[], max_length=7, description="With `at`: weekly.")
    days: Annotated[list[_Date], OneOrMore] = Field(default=[], max_length=32, description="With `at`: monthly.")
    start: Moment | None = None
    end: LastMoment | None = Field(default=None, description="It may still fire at this moment, or on this date.")
    on_day_off: Literal["skip", "next", "previous"] = "skip"
    working_day: Annotated[int, Field(ge=-31, le=31)] | Literal["last"] | None = Field(
        default=None, description="Only on the Nth working day of the month. Below 0 it counts from the month's end."
    )

    @model_validator(mode="after")
    def _check_timing(self) -> Self:
        if sum(map(bool, (self.cron, self.every, self.at))) != 1:
            raise InvalidError("give one rule: `cron`, `every` or `at`")
        if self.weekdays or self.days:
            if not self.at:
                raise InvalidError("`weekdays` and `days` go with `at`")
            self.pattern()
        if self.start and self.end and instant_of(self.timezone, self.end) < instant_of(self.timezone, self.start):
            raise InvalidError("`end` is before `start`")
        if self.working_day == 0:
            raise InvalidError("`working_day` counts from 1, or back from -1")
        if not self.calendar and (self.working_day or self.on_day_off != "skip"):
            raise InvalidError(f"`{'working_day' if self.working_day else 'on_day_off'}` needs a `calendar`")
        if self.on_day_off != "skip" and self.interval and self.interval.unit != "day":
            raise InvalidError(
                "an interval of minutes or hours has no time of day to move: `on_day_off` must be `skip`"
            )
        return self

    @property
    def interval(self) -> Interval | None:
        return _interval(self.every) if self.every else None

    @property
    def nth_working_day(self) -> int | None:
        return -1 if self.working_day == "last" else self.working_day

    def pattern(self) -> tuple[Days, list[Times]]:
        """The days and times of `cron` or `at`. An interval may fall on any day."""
        if self.cron:
            cron = parse_cron(self.cron)
            return cron.days, [cron.times]
        dates = ",".join("L" if day == "last" else str(day) for day in self.days)
        weekdays = ",".join(_THROUGH.sub("-", str(day).upper()).replace(", ", ",") for day in self.weekdays)
        return parse_days(dates or "*", "*", weekdays or "*"), [one_time(each) for each in sorted(set(self.at))]


def one_time(at: time) -> Times:
    return Times(frozenset({at.hour}), frozenset({at.minute}), frozenset({at.second}))


class PreviewRequest(Timing):
    after: Moment | None = Field(default=None, description="The default is now.")
    created: Moment | None = Field(default=None, description="Of a saved trigger, whose interval counts from it.")
    count: int = Field(default=5, ge=1, le=PREVIEW_COUNT)


class Preview(BaseModel):
    description: str
    times: list[datetime] = Field(description="Strictly after `after`, each with the zone's offset at that time.")
    warnings: list[str] = Field(description="Why there are fewer times than were asked for, and what may be misread.")
