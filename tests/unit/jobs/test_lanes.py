"""Whatever a handler raises or returns, the executor goes on. There is no broker here."""

import asyncio
from contextvars import ContextVar
from datetime import timedelta

import pytest
from support.lanes import Numbered, Rig
from support.system import until

from anabranch.sdk import PermanentError, Skip, Unavailable


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit

    __repr__ = __bool__ = __eq__ = lambda *_: 1 / 0


class UnprintableRefusal(Unprintable, PermanentError):
    pass


UNREADABLE = "(its text cannot be read: `__str__` raised SystemExit)"


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (Unprintable, ("error", 3, f"Unprintable: {UNREADABLE}")),
        (UnprintableRefusal, ("error", 1, UNREADABLE)),
        (GeneratorExit, ("error", 3, "GeneratorExit")),
        (KeyboardInterrupt, ("error", 3, "KeyboardInterrupt")),
        (asyncio.CancelledError, ("error", 3, "CancelledError")),
        (lambda: ValueError("\ud800"), ("error", 3, "ValueError: \\ud800")),
        (lambda: ExceptionGroup("", [ExceptionGroup("", [PermanentError("no")])]), ("error", 1, "no")),
        (
            lambda: ExceptionGroup("", [KeyError(1), PermanentError("no")]),
            ("error", 1, "KeyError: 1; PermanentError: no"),
        ),
        (lambda: ExceptionGroup("", [Skip(), Skip()]), ("skipped", 1, None)),
        (lambda: BaseExceptionGroup("", [Skip(), SystemExit(2)]), ("error", 3, "SystemExit: 2")),
    ],
)
async def test_whatever_is_raised_fails_its_message_and_the_key_goes_on(make, expected, plain):
    def handler(number):
        if number == 0:
            raise make()

    async def async_handler(number):
        handler(number)

    assert await Rig(handler if plain else async_handler).run(b"k", b"k") == {0: expected, 1: ("done", None)}


@pytest.mark.parametrize(
    "given",
    ["0.01", timedelta(seconds=0.01), "soon", float("nan"), -1, object()],
    ids=lambda value: type(value).__name__,
)
async def test_any_retry_after_is_an_outage_like_another(given):
    class Busy(Unavailable):
        def __init__(self):
            self.retry_after = given

    errors = [Busy()]

    async def handler(_):
        if errors:
            raise errors.pop()

    assert await Rig(handler, max_attempts=1).run(b"k") == {0: ("done", None)}


def test_retry_after_may_be_a_header():
    given = "7", "Thu, 01 Jan 1970 00:00:00 GMT", "soon"
    assert [Unavailable(retry_after=each).retry_after for each in given] == [7, 0, None]


async def test_a_result_whose_serialisation_raises_is_described():
    class Hostile(dict):
        def items(self):
            raise KeyboardInterrupt

    async def handler(_):
        return [Hostile(a=object())]

    [(status, result)] = (await Rig(handler).run(b"k")).values()
    assert (status, list(result)) == ("done", ["omitted"])


async def test_a_handler_that_cancels_its_lane_harms_no_other_message(caplog):
    slots = []

    async def handler(number):
        slots.append(asyncio.current_task())
        if number == 0:
            slots[0].cancel()
        else:
            await asyncio.sleep(0)

    rig = Rig(handler, concurrency=1, max_attempts=1)
    rig.submit(b"k", b"k")
    await until(lambda: len(rig.ended) == 2)
    slots[1].cancel()  # It is asleep by now.
    rig.submit(b"k", first=2)
    await until(lambda: len(rig.ended) == 3)
    await rig.executor.stop(1)
    assert (list(rig.ended.values()), caplog.text.count("another takes over")) == ([("done", None)] * 3, 2)


@pytest.mark.parametrize("method", ["unwanted", "succeeded", "failed"])
async def test_a_fault_in_the_listener_is_logged_and_loses_no_key(method, caplog):
    async def handler(number):
        if method == "failed" and number == 0:
            raise PermanentError

    def fault(*_):
        delattr(rig, method)
        raise ZeroDivisionError

    rig = Rig(handler, concurrency=1)
    setattr(rig, method, fault)
    rig.submit(b"k", b"k")
    await until(lambda: 1 in rig.ended)
    await rig.executor.stop(1)
    assert (rig.ended[1], "ZeroDivisionError" in caplog.text) == (("done", None), True)


async def test_a_call_keeps_its_context_variables_and_shares_them_with_no_other():
    tenant = ContextVar("tenant")
    tenant.set("the app's own")

    async def handler(number):
        before = tenant.get()
        token = tenant.set(number)
        await asyncio.sleep(0)
        after = tenant.get()
        tenant.reset(token)
        tenant.set("left behind")
        return [before, after]

    assert await Rig(handler, concurrency=2).run(*[None] * 6) == {n: ("done", ["the app's own", n]) for n in range(6)}


async def test_a_held_retry_keeps_its_key_and_takes_no_lane():
    async def handler(_):
        pass

    rig, hold = Rig(handler, concurrency=1), asyncio.get_running_loop().create_future()
    retries = [Numbered(2, b"a", 1), Numbered(3, b"a", 9)]
    for each in retries:
        each.hold = hold
    rig.submit(b"a", b"b")
    rig.executor.submit(retries)
    await until(lambda: rig.ended)
    assert list(rig.ended) == [1]
    hold.set_result(None)
    await until(lambda: len(rig.ended) == 4)
    await rig.executor.stop(1)
    assert list(rig.ended) == [1, 2, 3, 0]
