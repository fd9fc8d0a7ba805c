"""An app's hooks: `lifespan` around a worker's whole life, and `around` around each call of a handler."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

from ...schemas.errors import InvalidError
from .signatures import Handler, is_async
from .unfinished import finish

HandlerKind = Literal["flow", "receiver", "step"]


class Call(NamedTuple):
    """One call of a handler, as an `around` hook sees it."""

    kind: HandlerKind
    name: str
    """The flow's or the receiver's name, or `pipeline.step`."""
    argument: Any
    """The handler's first argument: a `Job`, a `Message`, a list of messages, or a task's params."""
    in_thread: bool
    """Whether the handler is plain, and so runs in a thread and not on the event loop."""


class Hook(NamedTuple):
    manager: Callable[..., Any]
    """It makes a context manager."""
    is_async: bool
    name: str

    @classmethod
    def of(cls, what: str, function: Callable[..., Any], arguments: int) -> "Hook":
        """Takes a generator function, or one that `contextlib` has made into a context manager."""
        inner = inspect.unwrap(function)
        asynchronous = inspect.isasyncgenfunction(inner)
        if not (asynchronous or inspect.isgeneratorfunction(inner)):
            raise InvalidError(f"an `@app.{what}` function must have one `yield`, where the work happens")
        try:
            inspect.signature(function).bind(*[None] * arguments)
        except TypeError:
            wanted = "the call" if arguments else "no argument"
            raise InvalidError(f"`@app.{what}` needs a function that takes {wanted}") from None
        name = f"the `@app.{what}` function `{getattr(inner, '__name__', inner)}`"
        if inspect.isasyncgenfunction(function):
            return cls(asynccontextmanager(function), True, name)
        return cls(contextmanager(function) if inspect.isgeneratorfunction(function) else function, asynchronous, name)

    def explain(self, error: RuntimeError) -> None:
        """Puts its name in place of `contextlib`'s words for a generator that ended too early."""
        if error.args == ("generator didn't yield",):
            error.args = (f"{self.name} returned before its `yield`, so nothing ran: it must always yield once",)


@asynccontextmanager
async def entered(hooks: Sequence[Hook], *arguments: Any) -> AsyncGenerator[None]:
    """Runs the block inside the hooks, the first outermost. What the block raises is raised, even if they catch it."""
    raised: BaseException | None = None
    async with AsyncExitStack() as stack:
        for hook in hooks:
            manager = hook.manager(*arguments)
            try:
                await stack.enter_async_context(manager) if hook.is_async else stack.enter_context(manager)
            except RuntimeError as error:
                hook.explain(error)
                raise
        try:
            yield
        except BaseException as error:
            raised = error
            raise
    if raised is not None:
        raise raised


def wrap(handler: Handler, hooks: Sequence[Hook], kind: HandlerKind, name: str) -> Handler:
    """The handler with the hooks around it. It stays async or plain. Call this on the loop that will run it."""
    if not hooks:
        return handler
    loop, on_loop = asyncio.get_running_loop(), [hook for hook in hooks if hook.is_async]

    async def in_task(*arguments: Any, **options: Any) -> Any:
        async with entered(hooks, Call(kind, name, arguments[0], False)):
            return await finish(await handler(*arguments, **options))

    def in_thread(*arguments: Any, **options: Any) -> Any:
        call = Call(kind, name, arguments[0], True)
        work = partial(_call_inside, hooks, call, partial(handler, *arguments, **options))
        if not on_loop:
            return work()
        with _entered_on(loop, on_loop, call) as context:
            return context.run(work)

    return in_task if is_async(handler) else in_thread


def _call_inside(hooks: Sequence[Hook], call: Call, handler: Callable[[], Any]) -> Any:
    """Calls a plain handler inside the plain hooks."""
    raised: list[BaseException] = []
    with ExitStack() as stack:
        for hook in hooks:
            if not hook.is_async:
                try:
                    stack.enter_context(hook.manager(call))
                except RuntimeError as error:
                    hook.explain(error)
                    raise
        try:
            return handler()
        except BaseException as error:
            raised.append(error)
            raise
    raise raised[0]


@contextmanager
def _entered_on(loop: asyncio.AbstractEventLoop, hooks: Sequence[Hook], call: Call) -> Generator[contextvars.Context]:
    """Holds async hooks open in a task of the loop while this thread runs the block. It gives that task's context."""
    opened, ended = Future[contextvars.Context](), Future[BaseException | None]()
    raised: list[BaseException] = []

    async def hold() -> None:
        try:
            async with entered(hooks, call):
                opened.set_result(contextvars.copy_context())
                if (error := await asyncio.wrap_future(ended)) is not None:
                    raise error
        except BaseException as error:  # It is the thread's to raise. In a task, SystemExit would stop the loop.
            raised.append(error)
            if not opened.done():
                opened.set_exception(error)

    holding: Future[None] | None = None
    try:  # The thread may be interrupted anywhere, and the hooks must close all the same.
        holding = asyncio.run_coroutine_threadsafe(hold(), loop)
        yield opened.result()
    except BaseException as error:
        ended.set_result(error)
        if holding is None:
            raise
    else:
        ended.set_result(None)
    holding.result()
    if raised:
        raise raised[0]
