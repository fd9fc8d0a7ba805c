"""An app: the flows, receivers and pipelines that a worker runs."""

# pyright: reportPrivateUsage=false

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Concatenate, TypeVar, Unpack

from ..schemas.access import DEFAULT_DEPARTMENT
from ..schemas.errors import InvalidError
from ..schemas.jobs.state import carried, check_concurrency_key
from ..schemas.limits import BATCH_MESSAGES, check_name
from ..schemas.pipelines.models import PipelineSpec
from ..schemas.registry.models import DAY_SECONDS, FlowSpec, ReceiverSpec
from .handlers.hooks import Call, Hook, entered, wrap
from .handlers.signatures import Declarations, Handler, Parameters, Parser, Signature, forbids, make_spec, read_receiver
from .jobs.context import Job, Message
from .options import PipelineOptions
from .pipelines.definition import PipelineDefinition

Function = TypeVar("Function", bound=Handler)
Lifespan = TypeVar("Lifespan", bound=Callable[[], Any])
Around = TypeVar("Around", bound=Callable[[Call], Any])
FlowHandler = TypeVar("FlowHandler", bound=Callable[Concatenate[Job, ...], Any])
ReceiverHandler = TypeVar(
    "ReceiverHandler",
    bound=Callable[Concatenate[Message[Any], ...], Any] | Callable[Concatenate[list[Message[Any]], ...], Any],
)


@dataclass(frozen=True)
class FlowDefinition:
    name: str
    handler: Handler
    parameters: Parameters
    spec: FlowSpec


@dataclass(frozen=True)
class ReceiverDefinition:
    name: str
    handler: Handler
    parse: Parser
    batch_size: int | None
    spec: ReceiverSpec


class App:
    """The flows, receivers and pipelines that a worker runs.

    Any handler may be async or plain; a plain one runs in a thread. The decorators return it unchanged. A declaration
    raises `InvalidError` if its name is taken, an option is out of range, or the handler's arguments cannot be filled.
    """

    def __init__(self) -> None:
        self._flows: dict[str, FlowDefinition] = {}
        self._receivers: dict[str, ReceiverDefinition] = {}
        self.pipelines: dict[str, PipelineDefinition] = {}
        self._declarations = Declarations()
        self._names: set[tuple[str, str]] = set()
        self._lifespans: list[Hook] = []
        self._arounds: list[Hook] = []

    @property
    def flows(self) -> dict[str, FlowDefinition]:
        self._declarations.finish()
        return self._flows

    @property
    def receivers(self) -> dict[str, ReceiverDefinition]:
        self._declarations.finish()
        return self._receivers

    def check(self) -> None:
        """Raises InvalidError if a handler's annotation names a type that its module never defined."""
        self._declarations.finish()
        for pipeline in self.pipelines.values():
            pipeline.check()

    def flow(
        self,
        name: str,
        *,
        max_attempts: int = 1,
        deadline: float = DAY_SECONDS,
        concurrency: int | None = None,
        concurrency_key: str | None = None,
        department: str = DEFAULT_DEPARTMENT,
    ) -> Callable[[FlowHandler], FlowHandler]:
        """Declares a flow. Its first argument is the `Job`, and the others are its parameters.

        Give `max_attempts` above 1 only if it is safe to run the flow again from its start.
        A tree that is unfinished after `deadline` seconds is `error`.

        With `concurrency`, only so many of its trees are open at once, and the other jobs wait for their turns.
        `concurrency_key` names a parameter: each of its values then has its own turns, and its own `job.state`.
        """
        self._check_new("flow", name)

        def define(signature: Signature) -> None:
            parameters = Parameters(signature)
            options = {"max_attempts": max_attempts, "deadline": deadline, "department": department}
            turns = {"concurrency": concurrency, "concurrency_key": concurrency_key}
            spec = make_spec(FlowSpec, name, parameters=parameters.schema, **options, **turns)
            check_concurrency_key(concurrency_key, spec.parameters)
            self._flows[name] = FlowDefinition(name, signature.handler, parameters, spec)

        return self._decorator("flow", name, "the job", define)

    def receiver(
        self,
        name: str,
        *,
        channel: str,
        concurrency: int = 64,
        max_attempts: int = 3,
        backoff: float = 1.0,
        timeout: float = 300.0,
        rate_limit: float | None = None,
        batch_size: int | None = None,
        match: Mapping[str, Any] | None = None,
        skip_if_missing: Sequence[str] = (),
        department: str = DEFAULT_DEPARTMENT,
    ) -> Callable[[ReceiverHandler], ReceiverHandler]:
        """Declares a receiver, which is called with each `Message` of the channel.

        `concurrency` is per worker. `backoff` is the seconds before the second attempt, and doubles from there.
        `rate_limit` is messages per second across all workers. With `batch_size`, or an argument typed
        `list[Message]`, the handler is called with a list.

        `match` has fields, such as `order.state`, and the value that each must have, or a list of values that it may
        have. Any other message is `skipped` without a call. One that lacks a field is `error`, since the name may be
        misspelt, unless `skip_if_missing` lists that field or another field rules the message out.
        """
        self._check_new("receiver", name)
        check_name("channel", channel)
        options = {"concurrency": concurrency, "max_attempts": max_attempts, "backoff": backoff, "timeout": timeout}
        wanted = {"match": carried(f"{name}: `match`", match or {}), "skip_if_missing": skip_if_missing}
        place = {"channel": channel, "department": department}
        spec = make_spec(ReceiverSpec, name, rate_limit=rate_limit, **place, **wanted, **options)
        if batch_size is not None and not 1 <= batch_size <= BATCH_MESSAGES:
            raise InvalidError(f"{name}: batch_size must be from 1 to {BATCH_MESSAGES:,}")

        def define(signature: Signature) -> None:
            parse, batch = read_receiver(signature)
            if field := next((path for path in spec.match if forbids(parse, path)), None):
                raise InvalidError(f"{name}: `match` names `{field}`, which the type of its payload forbids")
            size = batch_size or (100 if batch else None)
            self._receivers[name] = ReceiverDefinition(name, signature.handler, parse, size, spec)

        return self._decorator("receiver", name, "the message", define)

    def pipeline(self, name: str, **options: Unpack[PipelineOptions]) -> PipelineDefinition:
        """Declares a pipeline and returns it. Its `step` decorator then declares the steps in order."""
        self._check_new("pipeline", name)
        self.pipelines[name] = PipelineDefinition(name, make_spec(PipelineSpec, name, **options))
        self._names.add(("pipeline", name))
        return self.pipelines[name]

    def lifespan(self, function: Lifespan) -> Lifespan:
        """Declares a generator, async or plain, that a worker runs up to its `yield` before it takes any work.

        The rest runs once the worker has drained. If it raises before the `yield`, the worker does not start.
        """
        self._lifespans.append(Hook.of("lifespan", function, 0))
        return function

    def around(self, function: Around) -> Around:
        """Declares a generator that is given each `Call` of a handler, and whose `yield` is where the handler runs.

        A plain generator runs in the handler's own thread or task, and an async one on the event loop. What the handler
        raises is raised at the `yield`, and fails the call even if it is caught there. So does what the hook raises.
        """
        self._arounds.append(Hook.of("around", function, 1))
        return function

    def _decorator(
        self, what: str, name: str, first: str, define: Callable[[Signature], None]
    ) -> Callable[[Function], Function]:
        def declare(handler: Function) -> Function:
            self._check_new(what, name)
            self._declarations.add(partial(define, Signature(f"{what} {name!r}", handler, first)))
            self._names.add((what, name))
            return handler

        return declare

    def _check_new(self, what: str, name: object) -> None:
        if not isinstance(name, str):
            raise InvalidError(f'a {what} needs a name: write `@app.{what}("name")`')
        check_name(what, name)
        if (what, name) in self._names:
            raise InvalidError(f"this app already has a {what} named {name!r}")


@asynccontextmanager
async def started(app: App) -> AsyncGenerator[App]:
    """Runs the block inside the app's lifespans, and gives a copy whose handlers have the `around` hooks on them."""
    hooks, hooked = app._arounds, copy(app)
    hooked._flows = {
        name: replace(each, handler=wrap(each.handler, hooks, "flow", name)) for name, each in app.flows.items()
    }
    hooked._receivers = {
        name: replace(each, handler=wrap(each.handler, hooks, "receiver", name)) for name, each in app.receivers.items()
    }
    hooked.pipelines = {name: copy(each) for name, each in app.pipelines.items()}
    for pipeline in hooked.pipelines.values():
        pipeline._steps = {
            name: replace(step, handler=wrap(step.handler, hooks, "step", f"{pipeline.name}.{name}"))
            for name, step in pipeline.steps.items()
        }
    async with entered(app._lifespans):
        yield hooked
