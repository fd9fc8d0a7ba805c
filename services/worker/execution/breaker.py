"""Tells a target that is down from messages that are bad. It does no I/O, and is told the time."""

from ....schemas.values.encoding import clip, format_error
from ....schemas.values.masking import hide_secrets
from .blame import Blame, blame
from .failures import retry_after

TRIP_FAILURES = {Blame.UNAVAILABLE: 0, Blame.UNREACHABLE: 3, Blame.DISCONNECTED: 5, Blame.UNKNOWN: 20}
"""So many messages must fail with no success between them."""
FREE_FAILURES = 5
"""How often a message that may itself be the trouble can fail without using an attempt."""
# A busy target may well turn one message away many times while it takes others.
_THROTTLED = 1 / 64
# Seven probes, which outlast a target's restart.
_UNREACHABLE = 3 / 4
_SUSPECT_FAILURES = 3
_SUSPECT_SECONDS = 30.0
_FIRST_PROBE_SECONDS = 0.25
_LONGEST_PROBE_SECONDS = 10.0
_LONGEST_RETRY_AFTER_SECONDS = 3600.0
_FIRST_SWEEP_SECONDS = 0.1
_SWEEP_DOUBLES_SECONDS = 1.0
_SWEEP_MEMORY_SECONDS = 60.0


class FailureHistory:
    """What the breaker remembers of a message that has failed."""

    __slots__ = "free", "streak", "successes", "tried"

    def __init__(self, successes: int) -> None:
        self.successes, self.free = successes, float(FREE_FAILURES)
        self.streak = -1
        """The last streak that it was counted in."""
        self.tried = False
        """False while it has failed only as part of a batch."""


class Breaker:
    """While it is open, probes go out ever more slowly.

    If the error does not show that the target is at fault, it also sweeps: each untried message gets one attempt, ever
    faster, since only a healthy message can show that the ones before it were bad.
    """

    def __init__(self) -> None:
        self.cause: str | None = None
        """While it is open: the latest error."""
        self.successes = self._probes = 0
        self._streak, self._streak_began, self._streak_at = 0, -1, 0.0
        self._probe_at = self._quiet_until = 0.0
        self._interval = _FIRST_PROBE_SECONDS
        self._sweeping = False
        self._sweep_began = self._sweep_at = -_SWEEP_MEMORY_SECONDS

    @property
    def suspicious(self) -> bool:
        """Then other messages tell more than another attempt at the same one."""
        return self._streak >= _SUSPECT_FAILURES and self._streak_began == self.successes

    @property
    def wants_newest(self) -> bool:
        """Probes come from both ends of the queue in turn, so that a run of bad messages cannot take them all."""
        return self._probes % 2 == 1 and not self._sweeping

    def wait(self, now: float, *, tried: bool) -> float:
        """Seconds until the next attempt may start. `tried` says that its message has failed before."""
        due = self._sweep_at if self._sweeping and not tried else self._probe_at
        return max(self._quiet_until, due if self.cause else 0) - now

    def let_through(self, now: float, *, tried: bool) -> None:
        if not self.cause:
            return
        self._probes += 1
        if self._sweeping and not tried:
            pause = _FIRST_SWEEP_SECONDS * 0.5 ** ((now - self._sweep_began) / _SWEEP_DOUBLES_SECONDS)
            # Timers are coarser than a fast sweep, so a late one makes up for it.
            self._sweep_at = max(self._sweep_at, now - _FIRST_SWEEP_SECONDS) + pause
        else:
            self._interval = min(self._interval * 2, _LONGEST_PROBE_SECONDS)
            self._probe_at = now + self._interval

    def succeeded(self) -> None:
        self.successes += 1
        self.cause = None

    def learned_nothing(self) -> None:
        """The attempt ended without showing whether the target is up, so the next probe need not wait."""
        self._probe_at = 0

    def failed(self, record: FailureHistory, error: BaseException, now: float, *, first: bool, last: bool) -> bool:
        """Returns whether the failure is put down to the target, and so uses no attempt.

        `first` and `last` say which of its message's attempts this was.
        """
        record.tried, kind = True, blame(error)
        if kind is Blame.MESSAGE:
            self.learned_nothing()
            return False
        if self._streak_began != self.successes:
            self._streak, self._streak_began, self._streak_at = 0, self.successes, now
        if record.streak != self.successes and (first or kind is not Blame.UNKNOWN):
            record.streak, self._streak = self.successes, self._streak + 1
        if (asked := retry_after(error)) is not None:
            self._quiet_until = max(self._quiet_until, now + min(asked, _LONGEST_RETRY_AFTER_SECONDS))
        suspect = record.successes != self.successes  # The target has taken another message since this first failed.
        tripped = self._streak >= TRIP_FAILURES[kind]
        if suspect or not tripped or kind not in (Blame.UNAVAILABLE, Blame.UNREACHABLE):
            if record.free <= 0 or (suspect and kind is Blame.UNKNOWN and now > self._streak_at + _SUSPECT_SECONDS):
                self.cause = None  # The probes have come round to this message often enough.
                return False
            if not (tripped or self.cause or (kind is Blame.UNREACHABLE and last and not suspect)):
                return False
            record.free -= _THROTTLED if asked is not None else _UNREACHABLE if kind is Blame.UNREACHABLE else 1
        self._open(error, now, sweeping=kind in (Blame.UNKNOWN, Blame.DISCONNECTED))
        return True

    def _open(self, error: BaseException, now: float, *, sweeping: bool) -> None:
        if not self.cause:
            self._interval, self._probe_at = _FIRST_PROBE_SECONDS, now + _FIRST_PROBE_SECONDS
        if sweeping and not (self.cause and self._sweeping) and now >= self._sweep_at + _SWEEP_MEMORY_SECONDS:
            self._sweep_began, self._sweep_at = now, now + _FIRST_SWEEP_SECONDS
        self.cause, self._sweeping = clip(hide_secrets(format_error(error)), 500), sweeping
