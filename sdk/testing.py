"""Calls an app's handlers in a plain test, with no Kafka and no PostgreSQL.

Values go through JSON and through the handler's types, as they do in a worker. There are no retries: whatever a
handler raises reaches the test, and so does the error that a worker gives for work that was left undone. Each
call runs inside the app's `lifespan` and `around` hooks.
"""

import asyncio
import time
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pydantic_core import from_json

from ..schemas.errors import NotFoundError, PermanentError
from ..schemas.jobs.ids import JobId
from ..schemas.jobs.models import JobInfo
from ..schemas.jobs.state import carried
from ..schemas.kafka.events import SourceCheckpoint
from ..schemas.kafka.records import Headers, Record
from ..schemas.values.exact import encode_exactly
from ..schemas.values.matching import exclusion
from .app import App, started
from .background import watch_tasks
from .handlers.calling import StepInput, call_batch_receiver, call_flow, call_receiver, finish_step, state_left
from .handlers.signatures import Handler, is_async
from .handlers.unfinished import watch_dropped_coroutines
from .jobs.context import Job, Message
from .jobs.source import Sources
from .pipelines.definition import Task

Definition = TypeVar("Definition")

_ROOT = JobId(1)
_in_call = ContextVar("in_call", default=False)


class Published(NamedTuple):
    """A message that a handler published."""

    channel: str
    key: str | None
    raw: bytes

    @property
    def data(self) -> Any:
        """The payload, parsed. Raises `ValueError` if it is not JSON."""
        return from_json(self.raw)


class Called(NamedTuple):
    """What a handler returned, and what it published."""

    result: Any
    published: list[Published]


@dataclass
class Memory:
    """What the platform keeps between the runs of a flow. `run_flow` reads it and brings it up to date."""

    state: dict[str, Any] = field(default_factory=dict[str, Any])
    """It is `job.state`, and is replaced when the flow returns."""
    cursors: dict[str, Any] = field(default_factory=dict[str, Any])
    """The last checkpoint of each source. They are kept if the flow raises, so that the next call resumes."""
    first_started_at: datetime | None = None
    """It is kept in the same way. None stands for the time of the call."""
    after: JobInfo | None = None


def run_flow(app: App, name: str, memory: Memory | None = None, /, **params: Any) -> Called:
    """Runs a flow once with these parameters.

    Raises what the flow raises, and `NotFoundError` if the app has no such flow.
    """
    kept, left = memory or Memory(), list[dict[str, Any] | None]()

    async def save(checkpoint: SourceCheckpoint) -> None:
        kept.cursors = kept.cursors | {checkpoint.source: checkpoint.cursor}

    async def call(app: App, sources: Sources) -> Any:
        flow = _named("flow", app.flows, name)
        kept.first_started_at = kept.first_started_at or datetime.now(UTC)
        sources.cursors, sources.save_checkpoint = carried("the cursors", kept.cursors), save
        job = Job(str(_ROOT), name, 1, 5, sources, kept.first_started_at, carried("the state", kept.state), kept.after)
        named = flow.parameters.parse(encode_exactly(params))
        result = await call_flow(partial(_call, flow.handler), job, flow.parameters, named)
        left.append(state_left(job, kept.state))
        return result

    called = _run(app, call)
    kept.state, kept.cursors, kept.first_started_at = kept.state if left[0] is None else left[0], {}, None
    return called


def deliver(app: App, name: str, data: Any, *, key: str | None = None, attempt: int = 1) -> Called:
    """Hands a receiver one message.

    A receiver that takes batches gets a list of that message, and its result is a list or None. Raises what the
    receiver raises, `Skip` if its `match` leaves the message out, `PermanentError` if that cannot be told, and
    `NotFoundError` if there is no such receiver.
    """
    value = data if isinstance(data, bytes) else encode_exactly(data)

    async def call(app: App, sources: Sources) -> Any:
        receiver = _named("receiver", app.receivers, name)
        spec = receiver.spec
        if spec.match and (reason := exclusion(spec.match, spec.skip_if_missing, from_json(value))):
            raise reason
        envelope = _Envelope(JobId(1, 1, name), None if key is None else key.encode(), value, attempt, sources)
        message = Message(receiver.parse(value), envelope)
        if not receiver.batch_size:
            return await call_receiver(partial(_call, receiver.handler), message)
        results = await call_batch_receiver(partial(_call, receiver.handler), [message])
        return None if results[0] is None else results

    return _run(app, call)


def run_task(app: App, name: str, params: Any, *, key: str | None = None) -> dict[str, Any]:
    """Takes one task through a pipeline, as a batch of its own at each step, and returns the results by step.

    Raises what a step raises, and `NotFoundError` if the app has no such pipeline.
    """

    async def call(app: App, _: Sources) -> dict[str, Any]:
        steps = _named("pipeline", app.pipelines, name).steps
        results, value = dict[str, Any](), encode_exactly(params)
        for step_name, step in steps.items():
            given = StepInput(step.parse(value))
            call = step.call(partial(_call, step.handler), given.data, {}, True, Task("test", key, 1))
            # A task has its own context variables.
            value = encode_exactly(await asyncio.Task(finish_step(given, call)))
            results[step_name] = from_json(value)
        return results

    return _run(app, call).result


@dataclass
class _Envelope:
    id: JobId
    key: bytes | None
    value: bytes | None
    attempt: int
    sources: Sources | None
    seq: int = 0
    headers: Headers = field(default_factory=Headers)

    def open_sources(self) -> Sources:
        assert self.sources
        return self.sources


class _Recorder:
    """Stands where the worker's publisher does."""

    def __init__(self) -> None:
        self.loop, self.published = asyncio.get_running_loop(), list[Published]()

    def now(self) -> int:
        return time.time_ns() // 1000

    def topic(self, channel: str) -> str:
        return channel

    async def writer(self, channel: str) -> None:
        return None

    async def receivers(self, channel: str) -> list[str]:
        return ["test"]

    async def channels(self) -> list[str]:
        return []

    async def send(self, records: Sequence[Record]) -> dict[int, str]:
        self.published += [
            Published(topic, None if key is None else key.decode(), value or b"") for topic, key, value, *_ in records
        ]
        return {}

    def report(self, root: int, event: dict[str, Any]) -> Awaitable[None]:
        return asyncio.ensure_future(asyncio.sleep(0))


def _named(kind: str, known: Mapping[str, Definition], name: str) -> Definition:
    if name not in known:
        raise NotFoundError(f"the app has no {kind} {name!r}: it has {', '.join(known) or 'none'}")
    return known[name]


async def _call(handler: Handler, /, *arguments: Any, **options: Any) -> Any:
    if is_async(handler):
        return await handler(*arguments, **options)
    return await asyncio.to_thread(handler, *arguments, **options)


def _run(app: App, call: Callable[[App, Sources], Awaitable[Any]]) -> Called:
    async def run() -> Called:
        async with started(app) as hooked:
            recorder = _Recorder()
            sources = Sources(recorder, str(_ROOT))
            watch_tasks()
            mistakes: list[str] = []
            with warnings.catch_warnings():
                watch_dropped_coroutines(lambda text: _in_call.get() and mistakes.append(text))
                _in_call.set(True)
                result = await call(hooked, sources)
            if mistakes:
                raise PermanentError(mistakes[0])
            await sources.end()
            return Called(result, recorder.published)

    # In a thread of its own, so that an async test can call it too.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()
