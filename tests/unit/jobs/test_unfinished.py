"""Work that a handler leaves undone is finished or fails. `sdk.testing` calls handlers with the worker's own code."""

import asyncio
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from anabranch.schemas.errors import InvalidError
from anabranch.sdk import App, PermanentError, Skip
from anabranch.sdk.handlers import unfinished
from anabranch.sdk.testing import deliver, run_flow, run_task

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def as_flow(handler):
    app = App()
    app.flow("it")(handler)
    return run_flow(app, "it")


def as_receiver(handler, **options):
    app = App()
    app.receiver("it", channel="in", **options)(handler)
    return deliver(app, "it", 1)


def as_step(handler):
    app = App()
    app.pipeline("it").step("only")(handler)
    return run_task(app, "it", 1)["only"]


publishers = pytest.mark.parametrize("call", [as_flow, as_receiver])
handlers = pytest.mark.parametrize(
    "call",
    [lambda handler: as_flow(handler).result, lambda handler: as_receiver(handler).result, as_step],
    ids=["flow", "receiver", "step"],
)


async def work(_=None):
    await asyncio.sleep(0)
    return "worked"


async def no_await(given):
    async with given.source("s", channel="out") as source:
        source.publish(1)


async def no_block(given):
    given.source("s", channel="out").publish(1)


def not_the_blocks_own(given):
    source = given.source("s", channel="out")
    with source:
        source.publish(1)


async def late_task(given):
    async def later():
        await asyncio.sleep(0.01)
        await source.publish(1)

    async with given.source("s", channel="out") as source:
        asyncio.ensure_future(later())  # noqa: RUF006


async def late_and_caught(given):
    async with given.source("s", channel="out") as source:
        pass
    await asyncio.gather(source.publish(1), return_exceptions=True)


@publishers
@pytest.mark.parametrize(
    ("handler", "named"),
    [
        (no_await, "write `await source.publish"),
        (no_block, "write `await source.publish"),
        (not_the_blocks_own, "write `await source.publish"),
        (late_task, "publish inside its `with` block"),
        (late_and_caught, "publish inside its `with` block"),
    ],
)
def test_a_message_that_was_not_published_fails_the_job(call, handler, named):
    with pytest.raises(PermanentError, match=named):
        call(handler)


@publishers
def test_a_block_of_the_wrong_kind_is_named(call):
    async def blocking(given):
        with given.source("s", channel="out"):
            pass

    with pytest.raises(InvalidError, match="write `async with`"):
        call(blocking)
    with pytest.raises(InvalidError, match="another event loop"):
        call(lambda given: asyncio.run(no_await(given)))


@publishers
def test_forgotten_tasks_that_can_still_publish_do(call):
    async def part(given):
        await asyncio.sleep(0.01)
        async with given.source("s", channel="out") as source:
            for number in range(3):
                asyncio.create_task(source.publish(number))  # noqa: RUF006

    async def handler(given):
        asyncio.create_task(part(given))  # noqa: RUF006

    assert [each.data for each in call(handler).published] == [0, 1, 2]


@publishers
@pytest.mark.parametrize("pause", [0, 0.01])
def test_the_failure_of_a_forgotten_task_is_the_jobs(call, pause):
    async def part(_):
        raise KeyError("lost")

    async def handler(given):
        asyncio.create_task(part(given))  # noqa: RUF006
        await asyncio.sleep(pause)

    with pytest.raises(KeyError, match="lost"):
        call(handler)


@publishers
def test_only_a_task_that_has_the_job_and_runs_on_is_a_mistake(call, monkeypatch):
    async def for_ever(_):
        await asyncio.Event().wait()

    async def fails(_):
        raise KeyError

    async def tidy(given):
        asyncio.create_task(for_ever("a pool"))  # noqa: RUF006
        asyncio.create_task(asyncio.wait_for(for_ever(given), 1)).cancel()
        asyncio.create_task(for_ever(given)).cancel()
        await asyncio.gather(fails(given), return_exceptions=True)
        return "well"

    async def untidy(given):
        asyncio.create_task(for_ever(given))  # noqa: RUF006

    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0.01)
    assert call(tidy).result == "well"
    with pytest.raises(PermanentError, match="for_ever` was still running"):
        call(untidy)


class Exporter:
    def __init__(self, given):
        self.given = given

    async def export(self):
        await asyncio.sleep(0.02)
        async with self.given.source("s", channel="out") as source:
            await source.publish(1)

    def export_plainly(self):
        time.sleep(0.02)
        with self.given.source("s", channel="out") as source:
            source.publish(1)


async def export_from(context):
    await Exporter(context["given"]).export()


@publishers
@pytest.mark.parametrize(
    "start",
    [
        lambda given: asyncio.create_task(Exporter(given).export()),
        lambda given: asyncio.create_task(export_from({"given": given})),
        lambda given: asyncio.create_task(asyncio.wait_for(Exporter(given).export(), 60)),
        lambda given: asyncio.create_task(asyncio.to_thread(Exporter(given).export_plainly)),
        lambda given: asyncio.get_running_loop().run_in_executor(None, Exporter.export_plainly, Exporter(given)),
        lambda given: threading.Thread(target=lambda: Exporter(given).export_plainly()).start(),
        lambda given: threading.Timer(0.01, Exporter.export_plainly, [Exporter(given)]).start(),
        lambda given: ThreadPoolExecutor(1).submit(Exporter(given).export_plainly),
    ],
)
def test_a_forgotten_thread_or_a_task_that_holds_the_job_indirectly_is_waited_for(call, start):
    async def handler(given):
        start(given)

    assert [each.data for each in call(handler).published] == [1]


@publishers
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_threads_failure_is_the_jobs_unless_the_handler_has_seen_it(call):
    def write(_):
        raise KeyError("lost")

    def in_a_thread(given):
        (thread := threading.Thread(target=write, args=[given])).start()
        thread.join()

    def in_a_pool(given):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(write, given)

    async def not_awaited(given):
        asyncio.get_running_loop().run_in_executor(None, write, given)

    async def not_looked_at(given):
        await asyncio.wait([asyncio.get_running_loop().run_in_executor(None, write, given)])

    async def sees_it(given):
        with pytest.raises(KeyError):
            await asyncio.get_running_loop().run_in_executor(None, write, given)
        await asyncio.gather(asyncio.to_thread(write, given), return_exceptions=True)
        with ThreadPoolExecutor(1) as pool, pytest.raises(KeyError):
            pool.submit(write, given).result()
        return "well"

    for handler in in_a_thread, in_a_pool, not_awaited, not_looked_at:
        with pytest.raises(KeyError, match="lost"):
            call(handler)
    assert call(sees_it).result == "well"


@publishers
def test_only_a_thread_that_has_the_job_and_runs_on_is_a_mistake(call, monkeypatch):
    over = threading.Event()

    class Shared:
        def serve(self, *_):
            over.wait()

    def tidy(given):
        shared = Shared()
        shared.recent = [given]
        threading.Thread(target=shared.serve).start()
        return "well"

    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0.01)
    try:
        assert call(tidy).result == "well"
        with pytest.raises(PermanentError, match="thread `mine` was still running"):
            call(lambda given: threading.Thread(target=Shared().serve, args=[given], name="mine").start())
    finally:
        over.set()


@pytest.mark.parametrize("batch_size", [None, 5])
@pytest.mark.parametrize("in_a_pool", [False, True])
def test_forgotten_work_that_has_only_the_messages_data_fails_the_message(batch_size, in_a_pool):
    def store(_):
        time.sleep(0.02)
        raise KeyError("refused")

    async def save(_):
        await asyncio.sleep(0.02)
        raise KeyError("refused")

    app = App()

    @app.receiver("it", channel="in", batch_size=batch_size)
    async def handler(given):
        data = [message.data for message in given] if batch_size else given.data
        if in_a_pool:
            ThreadPoolExecutor(1).submit(store, data)
        else:
            asyncio.create_task(save(data))  # noqa: RUF006

    with pytest.raises(KeyError, match="refused"):
        deliver(app, "it", {"id": 1})


class Calls:
    def __call__(self, given):
        return work(given)


async def returns_a_coroutine(given):
    return work(given)


async def returns_a_task(_):
    return asyncio.create_task(work())


@handlers
@pytest.mark.parametrize(
    "handler",
    [
        returns_a_coroutine,
        returns_a_task,
        Calls(),
        functools.partial(Calls()),
        lambda given: returns_a_coroutine(given),
        lambda _: ThreadPoolExecutor(1).submit(str, "worked"),
    ],
)
def test_what_is_returned_unawaited_is_awaited(call, handler):
    assert call(handler) == "worked"


@handlers
@pytest.mark.parametrize(
    ("make", "raised"),
    [
        (lambda: KeyError("it"), KeyError),
        (lambda: PermanentError, PermanentError),
        (Skip, Skip),
        (lambda: (number for number in range(3)), PermanentError),
        (lambda: map(print, [1]), PermanentError),
    ],
)
def test_a_returned_exception_or_generator_is_no_result(call, make, raised):
    with pytest.raises(raised):
        call(lambda _: make())


@publishers
def test_a_result_that_holds_a_failure_or_a_coroutine_is_no_result(call):
    with pytest.raises(KeyError):
        call(lambda _: {"results": [1, KeyError()]})
    with pytest.raises(PermanentError, match="`coroutine` that was not awaited"):
        call(lambda _: [work()])


@handlers
def test_an_async_call_without_await_is_named(call):
    async def handler(given):
        work(given)

    with pytest.raises(PermanentError, match=r"'work' was never awaited: write `await` at .*test_unfinished.py, line"):
        call(handler)


@handlers
def test_a_generator_is_refused_as_a_handler(call):
    class Yields:
        async def __call__(self, _):
            yield

    with pytest.raises(InvalidError, match="cannot be a generator"):
        call(Yields())


def test_each_of_a_batchs_results_is_finished():
    def result_of(each):
        return as_receiver(lambda _: [each], batch_size=5).result[0]

    assert result_of(work()) == "worked"
    assert [type(result_of(each)) for each in (KeyError, [KeyError()], (n for n in ()))] == [
        KeyError,
        KeyError,
        PermanentError,
    ]
