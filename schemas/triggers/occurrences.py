"""The moments of a rule, in its zone and by its calendar. An instant is whole seconds since 1970."""

import math
from collections.abc import Iterator
from datetime import date
from itertools import islice, takewhile
from typing import Literal, NamedTuple

from ..calendars.models import LAST_DAY, ONE_DAY, WorkDays
from ..errors import InvalidError
from .cron import quartz_warning
from .describe_rule import in_words
from .time_rule import Preview, PreviewRequest, Timing, one_time
from .timezones import DayClock, day_clock, instant_of, local, sign_warning

_Verdict = Literal["fires", "unknown"] | None
_UNIT_SECONDS = {"minute": 60, "hour": 3600}


class Due(NamedTuple):
    at: int
    unknown: bool = False
    """The calendar ends too early to tell whether it should fire, so it does not."""


class Schedule:
    """`created` is where an interval is counted from if the rule has no start."""

    def __init__(self, timing: Timing, calendar: WorkDays | None, created: int) -> None:
        self._timing, self._calendar, self._zone = timing, calendar, timing.timezone
        self._first = math.ceil(instant_of(self._zone, timing.start)) if timing.start else 0
        self._last = instant_of(self._zone, timing.end) if timing.end else math.inf
        self._origin = self._first or created
        self._days, self._times = timing.pattern()
        self._last_day = date(max(self._days.years), 12, 31) if self._days.years else LAST_DAY
        if calendar:  # A moment may be moved into the next year.
            self._last_day = max(self._last_day, calendar.end)
        self._step_seconds = self._step_days = self._origin_day = 0
        if (interval := timing.interval) and interval.unit == "day":
            # A start that the clock skips keeps its time of day for the days that follow.
            origin = timing.start if timing.start and not timing.start.tzinfo else local(self._zone, self._origin)
            self._step_days, self._origin_day = interval.number, origin.toordinal()
            self._times = [one_time(origin.time())]
        elif interval:
            self._step_seconds = interval.number * _UNIT_SECONDS[interval.unit]

    def after(self, instant: int) -> Iterator[Due]:
        while due := self.next(instant):
            yield due
            instant = due.at

    def next(self, after: int) -> Due | None:
        """The first moment strictly after an instant."""
        after = max(after, self._first - 1)
        day, found = local(self._zone, after).date(), None
        # A clock that is put back across midnight mixes the moments of two days.
        if not day_clock(self._zone, day).steady:
            day -= ONE_DAY
        if self._calendar:
            day = max(day, self._calendar.start)
        while day <= self._last_day:
            if verdict := self._verdict(day):
                clock = day_clock(self._zone, day)
                at = min(self._moments_on(clock, after), default=None)
                if at is not None and (found is None or at < found.at):
                    found = Due(at, verdict == "unknown")
                if found and clock.steady:
                    break
            elif found:
                break
            day += ONE_DAY
            if self._step_seconds and not found:
                day = max(day, local(self._zone, self._next_step(after)).date() - ONE_DAY)
        return found if found and found.at <= self._last else None

    def check(self) -> None:
        """Refuses a rule that has no moment at all."""
        calendar, first = self._calendar, self.next(0)
        if calendar and "1" not in calendar.days:
            raise InvalidError(f"the calendar {calendar.name!r} has no working day, so the rule can never fire")
        if calendar and (first is None or first.unknown):
            raise InvalidError(
                f"the rule can never fire: it meets no working day of the calendar {calendar.name!r}, "
                f"which runs from {calendar.start} to {calendar.end}"
            )
        if first is None:
            raise InvalidError("the rule can never fire: it has no moment between `start` and `end`")

    def _next_step(self, after: int) -> int:
        return after + self._step_seconds - (after - self._origin) % self._step_seconds

    def _moments_on(self, clock: DayClock, after: int) -> Iterator[int]:
        """Moments of that day after the instant, among which is the first."""
        if self._step_seconds:
            for first, end, zero, _ in clock.stretches(real_time=True):
                if (at := self._next_step(max(after, zero + max(first, 0) - 1))) < zero + min(end, 86_400):
                    yield at
        for times in self._times:
            for first, end, zero, jumped_at in clock.stretches(real_time=len(times.hours) == 24):
                second = times.first_from(first if jumped_at else max(first, after + 1 - zero))
                if second is not None and second < end and (at := jumped_at or zero + second) > after:
                    yield at

    def _names(self, day: date) -> bool:
        return (day.toordinal() - self._origin_day) % self._step_days == 0 if self._step_days else day in self._days

    def _verdict(self, day: date) -> _Verdict:
        calendar = self._calendar
        if calendar is None:
            return "fires" if self._names(day) else None
        if nth := self._timing.nth_working_day:
            return _nth_working_day(calendar, day, nth) if self._names(day) else None
        if (works := calendar.works(day)) is False:
            return None
        named, step = self._names(day), {"next": -ONE_DAY, "previous": ONE_DAY}.get(self._timing.on_day_off)
        while step and not named and calendar.works(day := day + step) is False:
            named = self._names(day)
        return None if not named else "fires" if works else "unknown"


def _nth_working_day(calendar: WorkDays, day: date, nth: int) -> _Verdict:
    """Where the calendar ends too early, the day that it would be if all the rest were working is `unknown`."""
    if calendar.works(day) is False:
        return None
    step, counted, certain, other = -ONE_DAY if nth > 0 else ONE_DAY, 0, True, day
    while other.month == day.month and counted <= abs(nth):
        if other < calendar.start:
            return None
        works = calendar.works(other)
        counted, certain, other = counted + (works is not False), certain and works is not None, other + step
    return None if counted != abs(nth) else "fires" if certain else "unknown"


def preview(request: PreviewRequest, calendar: WorkDays | None, now: int) -> Preview:
    after = math.floor(instant_of(request.timezone, request.after)) if request.after else now
    created = int(instant_of(request.timezone, request.created)) if request.created else after
    schedule = Schedule(request, calendar, created)
    schedule.check()
    moments = list(islice(takewhile(lambda due: not due.unknown, schedule.after(after)), request.count))
    warnings: list[str] = []
    if len(moments) < request.count:
        cut_short = calendar and schedule.next(moments[-1].at if moments else after)
        reason = f"the calendar ends on {calendar.end}" if calendar and cut_short else "the rule has no more moments"
        warnings.append(reason)
    warnings += filter(None, (request.cron and quartz_warning(request.cron), sign_warning(request.timezone)))
    times = [local(request.timezone, due.at) for due in moments]
    return Preview(description=in_words(request), times=times, warnings=warnings)
