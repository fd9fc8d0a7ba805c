"""The breaker, in a real executor on an event loop whose clock jumps to its next timer."""

import asyncio
import errno
import json
import random
import selectors
import socket

import pytest

from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.sdk import Unavailable
from anabranch.services.worker.clock import Clock
from anabranch.services.worker.execution.blame import Blame, blame
from anabranch.services.worker.execution.breaker import Breaker, FailureHistory
from anabranch.services.worker.execution.executor import Executor, Listener
from anabranch.services.worker.execution.key_scheduler import KeyedWork
from anabranch.services.worker.execution.throttle import Throttle


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now, loop = 0.0, self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "nothing is left that could wake the executor"
                loop.now += max(timeout, 1e-6)
                return []

        super().__init__(Selector())

    def time(self):
        return self.now


class Simulation(Listener):
    """`fails` is given a message's number and the time, and returns its error or None."""

    def __init__(self, messages, fails, *, keys=None, batch_size=None, until_done=None, **policy):
        self.until_done = until_done
        self.messages, self.fails, self.batch_size = messages, fails, batch_size
        self.done, self.errors, self.calls = {}, {}, 0
        self.numbers = {KeyedWork(b"%d" % (number % (keys or messages))): number for number in range(messages)}
        random.seed(1)
        with asyncio.Runner(loop_factory=JumpingLoop) as runner:
            self.loop = runner.get_loop()
            runner.run(self.run(ReceiverSpec(channel="c", **policy)))

    async def run(self, policy):
        self.over = asyncio.Event()
        executor = Executor(self.call, self, policy, Clock(), Throttle(), self.batch_size)
        executor.submit(list(self.numbers))
        await asyncio.wait_for(self.over.wait(), 10**5)
        await executor.stop(0)

    async def call(self, tasks):
        self.calls += 1
        await asyncio.sleep(0.01)
        for task in tasks:
            if error := self.fails(self.numbers[task], self.loop.now):
                raise error
        return [None] * len(tasks)

    def succeeded(self, task, *_):
        self.end(self.done, task)

    def failed(self, task, status, *_):
        if status != "retry":
            self.end(self.errors, task)

    def end(self, times, task):
        times[self.numbers[task]] = self.loop.now
        if len(self.done) + len(self.errors) == self.messages or len(self.done) == self.until_done:
            self.over.set()


def outage(error, seconds):
    return lambda _, now: error() if now < seconds else None


def wrapped(cause):
    error = RuntimeError("the request failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("messages", "error"),
    [(2000, OSError), (3, ConnectionRefusedError), (1, Unavailable), (3, lambda: Unavailable(retry_after=60))],
)
def test_an_outage_of_hours_costs_no_message(messages, error):
    run = Simulation(messages, outage(error, 4 * 3600))
    assert (run.errors, run.loop.now < 4 * 3600 + 200) == ({}, True)


@pytest.mark.parametrize("options", [{}, {"max_attempts": 1}, {"batch_size": 4}, {"concurrency": 1}], ids=str)
@pytest.mark.parametrize("keys", [1, 2, 10])
@pytest.mark.parametrize("error", [ConnectionRefusedError, lambda: wrapped(socket.gaierror())])
def test_a_restart_of_the_target_costs_no_message_however_few_keys_wait(error, keys, options):
    run = Simulation(30, outage(error, 10), keys=keys, **options)
    assert (run.errors, run.loop.now < 25) == ({}, True)


def test_broken_connections_on_ten_keys_cost_no_message():
    assert Simulation(10, outage(ConnectionResetError, 60)).errors == {}


def test_the_cause_that_the_breaker_shows_holds_no_secret(monkeypatch):
    monkeypatch.setattr("anabranch.schemas.values.masking._secrets", ["hunter2"])
    breaker = Breaker()
    breaker.failed(FailureHistory(0), Unavailable("refused hunter2"), 0, first=True, last=False)
    assert breaker.cause.endswith("refused [secret]")


def test_a_target_that_refuses_connections_gets_only_probes():
    assert Simulation(1000, outage(ConnectionRefusedError, 600)).calls < 1000 + 64 + 70


@pytest.mark.parametrize("error", [KeyError, ValueError, RuntimeError, TimeoutError, ConnectionResetError])
@pytest.mark.parametrize(("before", "after"), [(300, 0), (300, 300), (3000, 1000)])
def test_healthy_messages_among_any_number_of_bad_ones_run_within_15_seconds(error, before, after):
    healthy = range(before, before + 5)
    run = Simulation(before + 5 + after, lambda number, _: None if number in healthy else error(), until_done=5)
    assert (sorted(run.done), max(run.done.values()) < 15) == (list(healthy), True)


@pytest.mark.parametrize(("error", "seconds"), [(KeyError, 5), (RuntimeError, 60)])
def test_bad_messages_fail_soon_once_a_healthy_one_has_passed_them(error, seconds):
    run = Simulation(305, lambda number, _: error() if number < 300 else None)
    assert (len(run.errors), run.loop.now < seconds) == (300, True)


@pytest.mark.parametrize("error", [ConnectionRefusedError, ConnectionResetError, Unavailable])
def test_healthy_messages_behind_those_of_another_target_run_within_15_seconds(error):
    run = Simulation(305, lambda number, _: error() if number < 300 else None, until_done=5)
    assert (sorted(run.done), max(run.done.values()) < 15) == (list(range(300, 305)), True)


def test_healthy_messages_of_the_bad_ones_own_keys_wait_only_for_their_attempts():
    run = Simulation(305, lambda number, _: KeyError() if number < 300 else None, keys=100)
    assert (len(run.done), run.loop.now < 15) == (5, True)


def test_a_few_refused_messages_do_not_slow_the_others():
    run = Simulation(2000, lambda number, _: ConnectionRefusedError() if number % 100 == 0 else None)
    assert (len(run.errors), max(run.done.values()) < 1) == (20, True)


@pytest.mark.parametrize("error", [ValueError, RuntimeError, ConnectionRefusedError, Unavailable])
@pytest.mark.parametrize("bad", [range(1), range(5), range(100, 125)], ids=str)
def test_bad_messages_fail_in_the_end_and_the_others_get_through(bad, error):
    run = Simulation(200, lambda number, _: error() if number in bad else None, concurrency=1)
    assert (sorted(run.errors), run.loop.now < (2000 if error is ConnectionRefusedError else 1500)) == (list(bad), True)


def test_a_message_that_is_always_told_to_wait_fails_in_the_end():
    assert list(Simulation(10, lambda number, _: Unavailable(retry_after=1) if number == 0 else None).errors) == [0]


@pytest.mark.parametrize(("messages", "error"), [(25, ValueError), (25, RuntimeError), (1, ConnectionRefusedError)])
def test_nothing_but_bad_messages_cannot_probe_for_ever(messages, error):
    run = Simulation(messages, lambda *_: error())
    assert (len(run.errors), run.loop.now < 1500) == (messages, True)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.EHOSTUNREACH, "no route"), Blame.UNREACHABLE),
        (wrapped(ExceptionGroup("", [ConnectionRefusedError()])), Blame.UNREACHABLE),
        (Exception('connection to server at "db" failed: Connection refused'), Blame.UNREACHABLE),
        (KeyError("connection refused"), Blame.MESSAGE),
        (wrapped(BrokenPipeError()), Blame.DISCONNECTED),
        (json.JSONDecodeError("", "<html>", 0), Blame.UNKNOWN),
        (FileNotFoundError(), Blame.UNKNOWN),
    ],
)
def test_an_error_is_judged_with_its_causes(error, expected):
    assert blame(error) is expected
