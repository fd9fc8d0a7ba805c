"""The breaker's rules, on a clock of the test's own."""

from collections import deque

import pytest

from anabranch.sdk import Unavailable
from anabranch.services.worker.breaker import Breaker, Record

ATTEMPTS = 3


def simulate(messages, fails, limit=10**6):
    """Handles messages one at a time, each failure going to the back. Returns those that failed, and the time."""
    breaker, waiting, failed, now = Breaker(), deque((n, 1, None) for n in range(messages)), [], 0.0
    while waiting and now < limit:
        now += max(breaker.wait(now), 0.01)
        breaker.let_through(now)
        number, attempt, record = waiting.popleft()
        if (error := fails(number, now)) is None:
            breaker.succeeded()
        elif breaker.failed(record := record or Record(breaker.successes), error, now, first=attempt == 1):
            waiting.append((number, attempt, record))
        elif attempt < ATTEMPTS:
            waiting.append((number, attempt + 1, record))
        else:
            failed.append(number)
    return failed, now


@pytest.mark.parametrize(
    ("messages", "error"), [(10_000, OSError()), (1, Unavailable()), (3, Unavailable(retry_after=60))]
)
def test_an_outage_of_hours_costs_no_message(messages, error):
    failed, ended = simulate(messages, lambda _, now: error if now < 4 * 3600 else None)
    assert (failed, ended < 4 * 3600 + 200) == ([], True)


@pytest.mark.parametrize("error", [ValueError(), Unavailable()])
@pytest.mark.parametrize("bad", [range(1), range(5), range(100, 125)], ids=str)
def test_bad_messages_fail_in_the_end_and_the_others_get_through(bad, error):
    failed, ended = simulate(200, lambda number, _: error if number in bad else None)
    assert (sorted(failed), ended < 1500) == (list(bad), True)


def test_a_message_that_is_always_told_to_wait_fails_in_the_end():
    assert simulate(10, lambda number, _: Unavailable(retry_after=1) if number == 0 else None)[0] == [0]


def test_nothing_but_bad_messages_cannot_probe_for_ever():
    failed, ended = simulate(25, lambda *_: ValueError())
    assert (sorted(failed), ended < 1500) == (list(range(25)), True)
