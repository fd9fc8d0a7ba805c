"""Calls an app's handlers in a plain test, with no Kafka and no PostgreSQL.

Values go through JSON and through the handler's types, as they do in a worker. There are no retries: whatever a
handler raises reaches the test.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from pydantic_core import from_json

from ..schemas.errors import NotFoundError
from ..schemas.ids import JobId
from ..schemas.records import Headers, Record
from ..schemas.values import encode
from .app import App
from .handles import Job, Message
from .pipeline import Task
from .signatures import Handler, is_async
from .source import Sources

Definition = TypeVar("Definition")

_ROOT = JobId(1)


class Published(NamedTuple):
    channel: str
    key: str | None
    raw: bytes

    @property
    def data(self) -> Any:
        return from_json(self.raw)


class Called(NamedTuple):
    result: Any
    published: list[Published]


def run_flow(app: App, name: str, /, **params: Any) -> Called:
    flow = _named("flow", app.flows, name)

    def call(sources: Sources) -> Awaitable[Any]:
        return _call(flow.handler, Job(str(_ROOT), name, 1, 5, sources), **flow.parameters.parse(encode(params)))

    return _run(call)


def deliver(app: App, name: str, data: Any, *, key: str | None = None, attempt: int = 1) -> Called:
    """Hands a receiver one message. One that takes batches gets a list of it."""
    receiver, value = _named("receiver", app.receivers, name), data if isinstance(data, bytes) else encode(data)

    def call(sources: Sources) -> Awaitable[Any]:
        envelope = _Envelope(JobId(1, 1, name), None if key is None else key.encode(), value, attempt, sources)
        message = Message(receiver.parse(value), envelope)
        return _call(receiver.handler, [message] if receiver.batch_size else message)

    return _run(call)


def run_task(app: App, name: str, params: Any, *, key: str | None = None) -> dict[str, Any]:
    """Takes one task through a pipeline, as a batch of its own at each step, and returns the results by step."""
    steps = _named("pipeline", app.pipelines, name).steps

    async def call(_: Sources) -> dict[str, Any]:
        results, value = dict[str, Any](), encode(params)
        for step_name, step in steps.items():
            given: tuple[Any, ...] = step.parse(value), {}, True, Task("test", key, 1)
            value = encode(await _call(step.handler, *(given[place] for place in step.arguments)))
            results[step_name] = from_json(value)
        return results

    return _run(call).result


@dataclass
class _Envelope:
    id: JobId
    key: bytes | None
    value: bytes | None
    attempt: int
    sources: Sources
    seq: int = 0
    headers: Headers = field(default_factory=Headers)

    def open_sources(self) -> Sources:
        return self.sources


class _Recorder:
    """Stands where the worker's publisher does."""

    def __init__(self) -> None:
        self.loop, self.published = asyncio.get_running_loop(), list[Published]()

    def now(self) -> int:
        return time.time_ns() // 1000

    def topic(self, channel: str) -> str:
        return channel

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
    result = (
        handler(*arguments, **options) if is_async(handler) else await asyncio.to_thread(handler, *arguments, **options)
    )
    return await result if inspect.isawaitable(result) else result


def _run(call: Callable[[Sources], Awaitable[Any]]) -> Called:
    async def run() -> Called:
        recorder = _Recorder()
        sources = Sources(recorder, str(_ROOT))
        result = await call(sources)
        await sources.end()
        return Called(result, recorder.published)

    # In a thread of its own, so that an async test can call it too.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()
