"""Notes the tasks and threads that are started with a job, a message or a source, as part of the handler's work.

Others, such as a connection pool's, may rightly outlive the call that started them.
"""

import asyncio
import gc
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import cache, partial, wraps
from itertools import islice
from types import CoroutineType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias, cast

from .interrupting import Interruptible

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_CALLABLES = frozenset[type]({CoroutineType, FunctionType, MethodType, partial})
_MOST_PARTS = 32
_MOST_WRAPPERS = 4
_CLIENT_DEPTH = 3
_NOT_OF_A_CLIENT = type, ModuleType, asyncio.AbstractEventLoop, asyncio.Future


class ThreadWork:
    """A thread, or a call in a pool of threads."""

    def __init__(self, name: str) -> None:
        self.name, self.running = name, Interruptible()
        self._is_owned, self.started_by = False, threading.get_ident()
        self._of_call = _work_here()
        """It is among these from `belong_to` until its end. A callback would keep its result alive in a cycle."""
        self.ended = Future[None]()
        self.unseen: BaseException | None = None
        """What it raised, unless somebody has asked for that."""
        self.awaitable: asyncio.Future[Any] | None = None
        """What `run_in_executor` or `wrap_future` has made of it. Its exception is then seen only through this."""

    @property
    def was_to_be_waited_for(self) -> bool:
        """It holds a handle, or the wait for it was cancelled. Any other may be meant to outlive its call."""
        return self._is_owned or (self.awaitable is not None and self.awaitable.cancelled())

    def belong_to(self, owners: Iterable["Tasks"]) -> None:
        """Stays among their work until it has ended well, and among the running call's threads until it has ended."""
        if self._of_call is not None:
            self._of_call.add(self)
            if self.ended.done():
                self._of_call.discard(self)
        for tasks in owners:
            self._is_owned = True
            tasks.add(self)
            self.ended.add_done_callback(lambda _, tasks=tasks: self.unseen is None and tasks.discard(self))

    def run(self, held: Any, call: Callable[[], Any]) -> Any:
        """What it starts with `held` is the same handler's work, though a thread inherits no context variables."""
        tokens = in_hand.set(held), _inherited.set(self._of_call)
        try:
            return self.running.run(call)
        finally:
            in_hand.reset(tokens[0])
            _inherited.reset(tokens[1])

    def end(self) -> None:
        self.ended.set_result(None)
        if self._of_call is not None:
            self._of_call.discard(self)


Work: TypeAlias = asyncio.Task[Any] | ThreadWork
Tasks = set[Work]


class Handle:
    """What a handler is given to work with."""

    __slots__ = ()

    def _own_tasks(self) -> Tasks:
        raise NotImplementedError


in_hand: ContextVar[Any] = ContextVar("in_hand", default=())
"""The running call's message, list of messages or step input. Work that is given the `data` of one is its work."""


_work_of_call: Callable[[], Tasks | None] = lambda: None  # noqa: E731
_inherited: ContextVar[Tasks | None] = ContextVar("inherited", default=None)
"""In a thread that holds a handle, the work of the call that started it."""


def _work_here() -> Tasks | None:
    return _inherited.get() if (work := _work_of_call()) is None else work


def watch_tasks(work_of_call: Callable[[], Tasks | None] | None = None) -> None:
    """From now on, each task of the running loop and each thread that is started with a handle is noted in it.

    Those threads, every call in a pool and every task are also noted in what `work_of_call` gives.
    """
    global _work_of_call
    _work_of_call = work_of_call or _work_of_call

    def create(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
        for tasks in _owners([coroutine]):
            tasks.add(task)
            task.add_done_callback(partial(_forget, tasks))
        if (of_call := _work_of_call()) is not None:
            of_call.add(task)
            task.add_done_callback(of_call.discard)
        return task

    asyncio.get_running_loop().set_task_factory(create)
    _watch_threads()


def unseen_error(work: Work) -> BaseException | None:
    """What it raised, if nobody has retrieved that."""
    if isinstance(work, ThreadWork):
        made = work.awaitable
        is_seen = made is not None and made.done() and not made.cancelled() and not _failed_unseen(made)
        return None if is_seen else work.unseen
    return work.exception() if _failed_unseen(work) else None


def was_left_by_gather(task: asyncio.Task[Any]) -> bool:
    """A `gather` ends at its first failure, and leaves its other tasks running."""
    callbacks = [each for each, _ in getattr(task, "_callbacks", None) or ()]
    gathers = [each for each in callbacks if getattr(each, "__qualname__", "").startswith("gather.")]
    bound = [value for each in gathers for value in _bound_to(each) if type(value).__name__ == "_GatheringFuture"]
    return bool(bound) and all(each.done() for each in bound)


def tasks_of_clients(values: list[Any]) -> list[asyncio.Task[Any]]:
    """The tasks that those which can be closed keep in their attributes, or a little deeper."""
    level = [each for each in values if any(hasattr(type(cast(object, each)), name) for name in ("close", "aclose"))]
    found: list[asyncio.Task[Any]] = []
    for _ in range(_CLIENT_DEPTH):
        parts = {id(part): part for each in level for part in _parts(each, None) if type(part) not in SCALARS}
        found += [part for part in parts.values() if type(part) is asyncio.Task]
        level = [part for part in parts.values() if not issubclass(type(cast(object, part)), _NOT_OF_A_CLIENT)]
    return [task for task in found if not was_left_by_gather(task)]


def _failed_unseen(task: asyncio.Future[Any]) -> bool:
    # asyncio's own mark of an exception that nobody has retrieved. Asking for the exception would clear it.
    return getattr(task, "_log_traceback", False)


def _forget(tasks: Tasks, task: asyncio.Task[Any]) -> None:
    if not _failed_unseen(task):
        tasks.discard(task)


@cache
def _watch_threads() -> None:
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    @wraps(start)
    def start_watched(thread: threading.Thread) -> None:
        given = dict(vars(thread))  # A `Timer` has public names for the arguments.
        arguments = [given.pop(name, None) for name in ("_args", "args", "_kwargs", "kwargs")]
        parts = [part for each in arguments for part in _items(each)]
        if thread.ident is not None or not (owners := _owners([*given.values(), *parts])):
            return start(thread)
        thread.run = partial(_run_thread, thread.run, in_hand.get(), work := ThreadWork(thread.name))
        start(thread)
        return work.belong_to(owners)

    @wraps(submit)
    def submit_watched(pool: ThreadPoolExecutor, call: Any, /, *arguments: Any, **options: Any) -> Future[Any]:
        owners = _owners([call, *arguments, *options.values()])
        if not owners and _work_here() is None:
            return submit(pool, call, *arguments, **options)
        work, bound = ThreadWork(getattr(call, "__qualname__", "a pool's call")), partial(call, *arguments, **options)
        run = partial(work.run, in_hand.get()) if owners else work.running.run
        # A subclass may run its calls in another interpreter.
        future = submit(pool, partial(run, bound) if type(pool) is ThreadPoolExecutor else bound)
        _follow(future, work).belong_to(owners)
        return future

    threading.Thread.start, ThreadPoolExecutor.submit = start_watched, submit_watched  # pyright: ignore[reportAttributeAccessIssue]


def _run_thread(run: Callable[[], None], held: Any, work: ThreadWork) -> None:
    try:
        work.run(held, run)
    except asyncio.CancelledError as error:
        work.unseen = error
    except SystemExit as error:  # A thread ends silently with it. Raised in a task, it would stop the loop.
        if error.code not in (None, 0):
            work.unseen = RuntimeError(f"the thread `{work.name}` exited with {error.code!r}")
    except Exception as error:
        work.unseen = error
        raise
    finally:
        del threading.current_thread().run
        work.end()


class _Followed(Future[Any]):
    """A pool's future, which notes when its exception is retrieved."""

    work: ThreadWork
    seen = False

    def result(self, timeout: float | None = None) -> Any:
        try:
            return super().result(timeout)
        finally:
            self._note_seen()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        try:
            return super().exception(timeout)
        finally:
            self._note_seen()

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        if getattr(fn, "__module__", None) == "asyncio.futures":
            self.work.awaitable = next(filter(asyncio.isfuture, _bound_to(fn)), None)
        super().add_done_callback(fn)

    def end(self) -> None:
        self.work.unseen = None if self.cancelled() else super().exception()
        if self.seen:
            self.work.unseen = None
        self.work.end()

    def _note_seen(self) -> None:
        if self.done() and self.work.awaitable is None:
            self.seen, self.work.unseen = True, None


def _follow(future: Any, work: ThreadWork) -> ThreadWork:
    future.work, future.__class__ = work, _Followed
    future.add_done_callback(_Followed.end)
    return work


def _owners(values: Iterable[Any]) -> list[Tasks]:
    within = _within_reach(values, _MOST_WRAPPERS)
    handles: list[Handle] = [value for value in within if issubclass(type(cast(object, value)), Handle)]
    if within and (messages := in_hand.get()):
        # Python shares these between unrelated uses, so having one shows nothing.
        given = {id(value) for value in within if not issubclass(type(cast(object, value)), (tuple, Enum))}
        handles += [each for each in _as_list(messages) if id(each.data) in given]
    found = [handle._own_tasks() for handle in handles]  # pyright: ignore[reportPrivateUsage]
    return list({id(tasks): tasks for tasks in found}.values())


def _as_list(messages: Any) -> list[Any]:
    return cast(list[Any], messages) if type(messages) is list else [messages]


def _within_reach(values: Iterable[Any], wrappers: int) -> list[Any]:
    """The values, what their callables are bound to, and what lies directly inside their objects and containers.

    It looks no deeper, since an object that all calls share may well keep a collection of their messages.
    """
    found: list[Any] = []
    for value in values:
        if (kind := type(cast(object, value))) in SCALARS or issubclass(kind, (type, ModuleType)):
            continue
        if kind in _CALLABLES:
            found += _within_reach(_bound_to(value), wrappers - 1) if wrappers else ()
        else:
            found.append(value)
            found += () if issubclass(kind, Handle) else [part for part in _parts(value) if type(part) not in SCALARS]
    return found


def _bound_to(call: Any) -> list[Any]:
    if type(call) is CoroutineType:
        return list(call.cr_frame.f_locals.values()) if call.cr_frame else []
    if type(call) is MethodType:
        return [call.__self__]
    if type(call) is partial:
        return [call.func, *call.args, *call.keywords.values()]
    return [*gc.get_referents(*call.__closure__ or ()), *(call.__defaults__ or ())]


def _items(value: Any, most: int | None = _MOST_PARTS) -> list[Any]:
    """The first of a container's values. They are copied in one step, since another thread may be changing it."""
    kind = type(cast(object, value))
    if issubclass(kind, dict):
        return list(islice(dict[Any, Any].values(value), most))
    return list(islice(value, most)) if kind in (list, tuple, set) else []


def _parts(value: Any, most_attributes: int | None = _MOST_PARTS) -> list[Any]:
    """A container's values or an object's attributes, found without running any of its code."""
    if issubclass(type(value), dict) or type(value) in (list, tuple, set):
        return _items(value)
    with suppress(Exception):
        return _items(object.__getattribute__(value, "__dict__"), most_attributes)
    return gc.get_referents(value) if hasattr(type(cast(object, value)), "__slots__") else []
