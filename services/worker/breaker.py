"""Tells a target that is down from messages that are bad. It does no I/O, and is told the time."""

from ...schemas.errors import Unavailable
from ...schemas.values import clip, describe

TRIP_FAILURES = 20
"""So many messages in a row must fail their first attempt."""
FREE_FAILURES = 5
"""How often a message that may itself be the trouble can fail without using an attempt."""
# A busy target may well turn one message away many times while it takes others.
_THROTTLED = 1 / 64
_SUSPECT_FAILURES = 3
_FIRST_PROBE_SECONDS = 0.25
_LONGEST_PROBE_SECONDS = 10.0
_LONGEST_RETRY_AFTER_SECONDS = 3600.0


class Record:
    """What the breaker remembers of a message that has failed."""

    __slots__ = "free", "successes"

    def __init__(self, successes: int) -> None:
        self.successes, self.free = successes, float(FREE_FAILURES)


class Breaker:
    def __init__(self) -> None:
        self.cause: str | None = None
        """While it is open: the latest error."""
        self.successes = 0
        self._streak = self._streak_began = 0
        self._probe_at = self._quiet_until = 0.0
        self._interval = _FIRST_PROBE_SECONDS

    @property
    def suspicious(self) -> bool:
        """Then other messages tell more than another attempt at the same one."""
        return self._streak >= _SUSPECT_FAILURES and self._streak_began == self.successes

    def wait(self, now: float) -> float:
        """Seconds until the next attempt may start."""
        return max(self._quiet_until, self._probe_at if self.cause else 0) - now

    def let_through(self, now: float) -> None:
        if self.cause:
            self._interval = min(self._interval * 2, _LONGEST_PROBE_SECONDS)
            self._probe_at = now + self._interval

    def succeeded(self) -> None:
        self.successes += 1
        self.cause = None

    def learned_nothing(self) -> None:
        """The attempt ended without showing whether the target is up, so the next probe need not wait."""
        self._probe_at = 0

    def failed(self, record: Record, error: BaseException, now: float, *, first: bool) -> bool:
        """Returns whether the failure is put down to the target, and so uses no attempt."""
        if self._streak_began != self.successes:
            self._streak, self._streak_began = 0, self.successes
        self._streak += first
        said_down = isinstance(error, Unavailable)
        if said_down and error.retry_after is not None:
            self._quiet_until = max(self._quiet_until, now + min(error.retry_after, _LONGEST_RETRY_AFTER_SECONDS))
        if not said_down or record.successes != self.successes:
            if record.free <= 0:  # The probes have come round to this message often enough.
                self.cause = None
                return False
            if not (said_down or self.cause or self._streak >= TRIP_FAILURES):
                return False
            record.free -= _THROTTLED if said_down and error.retry_after is not None else 1
        if not self.cause:
            self._interval, self._probe_at = _FIRST_PROBE_SECONDS, now + _FIRST_PROBE_SECONDS
        self.cause = clip(describe(error), 500)
        return True
