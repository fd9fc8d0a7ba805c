"""Calls a handler and sees its work to the end, in the same way in a worker and in a test."""

# pyright: reportPrivateUsage=false

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from types import CoroutineType
from typing import Any, cast

from ...schemas.errors import InvalidError, PermanentError, Skip
from ...schemas.jobs.state import carried
from ...schemas.values.encoding import encode, members
from ..background import Handle, Tasks, in_hand
from ..jobs.context import Job, Message
from .signatures import Parameters
from .unfinished import cancel_tasks, check_parts, finish, finish_tasks, is_unfinished

Call = Callable[..., Awaitable[Any]]


async def call_flow(handler: Call, job: Job, parameters: Parameters, named: dict[str, Any]) -> Any:
    """Returns the flow's result. Raises what it raised or returned, or PermanentError for work that it left undone."""
    positional = [named.pop(name) for name in parameters.positional]
    result = check_parts(await finish(await handler(job, *positional, **named)))
    await job._sources.conclude()
    return result


def state_left(job: Job, read: dict[str, Any]) -> dict[str, Any] | None:
    """What a flow that has returned leaves to be saved, or None if that is what it read.

    Raises PermanentError if it cannot be saved.
    """
    if not isinstance(cast(object, job.state), dict):
        raise PermanentError(f"`job.state` must be a dict, and not {type(job.state).__name__}")
    if not (job.state or read):
        return None
    try:
        state = carried("`job.state`", job.state)
    except InvalidError as error:
        raise PermanentError(str(error)) from None
    return None if encode(state) == encode(read) else state


async def call_receiver(handler: Call, message: Message) -> Any:
    """As `call_flow`. A handler that returns None and starts nothing pays for none of the checks."""
    in_hand.set(message)
    try:
        result = await handler(message)
        if result is not None:
            result = check_parts(await finish(result))
        if message._tasks or message._envelope.sources:
            await _conclude(message)
    except BaseException as error:
        await _conclude_raised([message], error)
        raise
    message._succeeded = True
    return result


async def call_batch_receiver(handler: Call, messages: list[Message]) -> list[Any]:
    """Returns a result or an exception for each message. What it raises is about the whole batch."""
    in_hand.set(messages)
    try:
        returned = await finish(await handler(list(messages)))
        results: list[Any] = [None] * len(messages)
        if returned is not None:
            if not isinstance(returned, list | tuple) or len(cast(Any, returned)) != len(messages):
                raise PermanentError("a batch handler must return None, or a list with one result for each message")
            results = [None if each is None else await _finish_one(each) for each in cast(list[Any], returned)]
        for message in messages:
            if message._tasks or message._envelope.sources:
                await _conclude(message)
    except BaseException as error:
        await _conclude_raised(messages, error)
        raise
    for message, result in zip(messages, results, strict=True):
        message._succeeded = result is None or not isinstance(result, BaseException)
    return results


class StepInput(Handle):
    """Work that is given a step's `params` is the step's work."""

    __slots__ = "_tasks", "data"

    def __init__(self, params: Any) -> None:
        self.data = params
        self._tasks: Tasks | None = None
        in_hand.set(self)

    @property
    def has_work(self) -> bool:
        return bool(self._tasks)

    def disown(self, task: asyncio.Task[Any] | None) -> None:
        """For the task that sees a plain handler's work to its end, and must not wait for itself."""
        self._own_tasks().difference_update([task])

    def _own_tasks(self) -> Tasks:
        if self._tasks is None:
            self._tasks = set()
        return self._tasks


async def finish_step(given: StepInput, returned: Any) -> Any:
    """A step's real result, as `call_receiver` gives a receiver's. `returned` may be the handler's coroutine."""
    try:
        result: Any = await cast(Any, returned) if type(returned) is CoroutineType else returned
        if is_unfinished(result):
            result = await finish(result)
        if given._tasks:
            await finish_tasks(given._tasks)
    except BaseException as error:
        await _stop_tasks([given], error)
        raise
    return result


async def _finish_one(result: Any) -> Any:
    if isinstance(result, BaseException):
        return result
    try:
        return check_parts(await finish(result))
    except (Exception, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        return error


async def _conclude(message: Message) -> None:
    if message._tasks:
        await finish_tasks(message._tasks)
    if sources := message._envelope.sources:
        await sources.conclude()


async def _conclude_raised(messages: list[Message], error: BaseException) -> None:
    for message in messages:
        message._succeeded = False
    await _stop_tasks(messages, error)


async def _stop_tasks(handles: Sequence[Message | StepInput], error: BaseException) -> None:
    """Their keys may now go on, so no task that holds one of them may run on. A skip waits, as a return does."""
    try:
        for handle in handles:
            if handle._tasks and all(isinstance(each, Skip) for each in members(error)):
                await finish_tasks(handle._tasks)
    finally:
        for handle in handles:
            cancel_tasks(handle._tasks or ())
