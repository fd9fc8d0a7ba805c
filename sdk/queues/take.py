"""The resources of one take while a block works on them, and the client's calls on a take's lease."""

import asyncio
import logging
import time
from collections import UserList
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from functools import cache, wraps
from typing import Any, Self, SupportsIndex, TypeAlias, TypeVar, Unpack, cast, overload
from uuid import uuid4

import msgspec

from ...schemas.errors import AnabranchError, InvalidError, LeaseLostError, TimeoutExceededError
from ...schemas.queues.models import FOR_EVER, Changed, Lease, Outcome, Resource, Taken
from ...schemas.values.exact import read_number
from ..options import TakeOptions
from ..transport import Repeat, Transport

Reply = TypeVar("Reply")
Method = TypeVar("Method", bound=Callable[..., Any])

_WAIT_MS = 60_000
"""A longer wait is made of several requests, since proxies close a silent connection."""
_LAST_REPLY_SECONDS = 5
"""How long a cancelled take, or the end of a block, waits for the API in order to give resources back."""

_decoder: Any = cache(msgspec.json.Decoder)
log = logging.getLogger("anabranch")
Resources: TypeAlias = Resource | str | Iterable[Resource | str]
"""One or many, as resources or as ids."""


def ids_of(resources: Resources | None) -> list[str] | None:
    if resources is None:
        return None
    many = [resources] if isinstance(resources, Resource | str) else resources
    return [each.id if isinstance(each, Resource) else each for each in many]


def _finish(lease: str, ids: list[str] | None, status: Outcome, result: Any) -> dict[str, Any]:
    return {"lease": lease, "ids": ids, "status": status, "result": result}


def read_reply(reply: type[Reply], content: bytes, fraction: Callable[[str], object] = read_number) -> Reply:
    return _decoder(reply, float_hook=fraction).decode(content)


class LeaseCalls(Transport):
    async def take_resources(
        self, queue: str, *, timeout_ms: int = 0, idempotency_key: str | None = None, **request: Unpack[TakeOptions]
    ) -> Taken:
        """Takes resources under a lease, which the caller must extend until it has finished them.

        It waits up to `timeout_ms` for its rule to be met, or for ever with -1. After that it raises
        `TimeoutExceededError`, and has taken nothing. Raises `QueueNotFoundError` if there is no such queue.

        If it is cancelled, it gives back whatever it had just been granted. With an `idempotency_key` it does not, so
        that a repeat can get those resources.
        """
        key = idempotency_key or uuid4().hex
        deadline = float("inf") if timeout_ms == FOR_EVER else time.monotonic() + timeout_ms / 1000
        wait = _WAIT_MS if timeout_ms == FOR_EVER else min(timeout_ms, _WAIT_MS)
        while True:
            try:
                return await self._post(Taken, queue, "take", {**request, "timeout_ms": wait}, key)
            except TimeoutExceededError:
                if (wait := round(min((deadline - time.monotonic()) * 1000, _WAIT_MS))) <= 0:
                    raise
            except asyncio.CancelledError:
                if not idempotency_key:
                    await self._withdraw(queue, request, key)
                raise

    async def finish_resources(
        self,
        queue: str,
        lease: str,
        resources: Resources | None = None,
        *,
        status: Outcome = "processed",
        result: Any = None,
    ) -> list[str]:
        """Ends the work on resources, and returns their ids. The default is all that the take still holds.

        All are finished or none. Raises `LeaseLostError` if the take no longer holds one of them.
        """
        return (await self._post(Changed, queue, "finish", _finish(lease, ids_of(resources), status, result))).ids

    async def extend_lease(self, queue: str, lease: str, lease_ms: int | None = None) -> Lease:
        """Makes a lease end `lease_ms` from now, or after its own length. Raises `LeaseLostError` if it has ended."""
        return await self._post(Lease, queue, "extend", {"lease": lease, "lease_ms": lease_ms})

    async def give_back_resources(
        self, queue: str, lease: str, resources: Resources | None = None, *, begun: Resources | None = None
    ) -> list[str]:
        """Lifts the take's locks, and returns what is in progress to the status that it was taken from.

        A taker that failed names as `begun` those whose work may have been done, which are abandoned instead. Raises
        `LeaseLostError` if the take no longer holds one of them.
        """
        body = {"lease": lease, "ids": ids_of(resources), "begun": ids_of(begun)}
        return (await self._post(Changed, queue, "give-back", body)).ids

    async def unlock_resources(self, queue: str, lease: str, resources: Resources | None = None) -> list[str]:
        """Lifts the take's locks, leaves the status as it is, and returns the ids.

        Raises `LeaseLostError` if the take no longer holds one of them.
        """
        return (await self._post(Changed, queue, "unlock", {"lease": lease, "ids": ids_of(resources)})).ids

    async def _withdraw(self, queue: str, request: TakeOptions, key: str) -> None:
        """It is tried only once, so that a cancellation does not wait for an API that is away."""
        options = {"body": {**request, "withdraw": True}, "idempotency_key": key, "repeat": Repeat.NEVER}
        try:
            async with asyncio.timeout(_LAST_REPLY_SECONDS):
                await self._call("POST", "queues", queue, "take", **options)
        except (AnabranchError, TimeoutError) as error:
            log.warning("a cancelled take of %s may have left resources to their lease: %r", queue, error)

    async def _post(self, reply: type[Reply], queue: str, action: str, body: Any, key: str | None = None) -> Reply:
        """Only for what may be repeated."""
        options = {"body": body, "idempotency_key": key, "repeat": Repeat.SAME_ANSWER, "patient": True}
        return read_reply(reply, await self._call("POST", "queues", queue, action, **options))


class Items(UserList[Resource]):
    """A take's resources, as a list that notes which of them have been read: work on the others cannot have begun."""

    def __init__(self, resources: Iterable[Resource] = ()) -> None:
        self._resources, self.read = list(resources), set[str]()
        self._all_read = False

    @property
    def data(self) -> list[Resource]:
        """Every operation that is not written out below goes through this, and counts as reading them all."""
        if not self._all_read:
            self._all_read = True
            self.read.update(each.id for each in self._resources)
        return self._resources

    @data.setter
    def data(self, resources: list[Resource]) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self._resources = resources

    def __len__(self) -> int:
        return len(self._resources)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Resource: ...
    @overload
    def __getitem__(self, index: slice) -> list[Resource]: ...
    def __getitem__(self, index: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        chosen = self._resources[index if isinstance(index, slice) else slice(index, index + 1 or None)]
        self.read.update(each.id for each in chosen)
        return chosen if isinstance(index, slice) else self._resources[int(index)]

    def __iter__(self) -> Iterator[Resource]:
        for each in self._resources:
            self.read.add(each.id)
            yield each

    def __copy__(self) -> Self:
        return self.copy()


def _empties_items(method: Method) -> Method:
    """At the call itself, so that a loop with a forgotten `await` ends instead of repeating its work for ever."""

    @wraps(method)
    def call(take: "Take", *arguments: Any, **options: Any) -> Any:
        take.items = Items()
        return method(take, *arguments, **options)

    return cast(Method, call)


def _noted(method: Method) -> Method:
    """Notes a call until it is awaited. It keeps no reference, so Python still warns at once of one that is dropped."""

    @wraps(method)
    async def begin(take: "Take", *arguments: Any, **options: Any) -> None:
        take._not_awaited.remove(method.__name__)  # pyright: ignore[reportPrivateUsage]
        await method(take, *arguments, **options)

    @wraps(method)
    def call(take: "Take", *arguments: Any, **options: Any) -> Any:
        take._not_awaited.append(method.__name__)  # pyright: ignore[reportPrivateUsage]
        return begin(take, *arguments, **options)

    return cast(Method, call)


class Take:
    """The resources that `Client.take` holds for its block.

    Each method acts on the resources that it is given, as objects or as ids. By default it acts on all that are neither
    finished nor given back.
    """

    items: Items
    """The list of the resources that were taken."""
    lease: str
    """The lease's id."""
    lost: bool
    """True once the lease is known to have ended: others may have the resources, so stop working on them."""

    def __init__(self, client: LeaseCalls, queue: str, taken: Taken, timeout_ms: int, request: TakeOptions) -> None:
        self._client, self._queue, self._timeout_ms, self._request = client, queue, timeout_ms, request
        self._asking: asyncio.Task[None] | None = None
        self._waiting: asyncio.Task[None] | None = None
        self._not_awaited: list[str] = []
        self._has_ended = False
        self._hold(taken)

    @_noted
    async def finish(
        self, resources: Resources | None = None, *, status: Outcome = "processed", result: Any = None
    ) -> None:
        """Ends the work on the resources, with a status and any JSON as the result.

        All are finished or none. Raises `LeaseLostError` if the take no longer holds one of them.
        """
        if resources is None:
            self._check_the_rest(must_be_read=self._asking is not None)
        if ids := self._close(resources):
            # Their work is done, so they must not be given back even if this call fails.
            self._unconfirmed.update(ids)
            await self._client.finish_resources(self._queue, self.lease, ids, status=status, result=result)
            self._unconfirmed.difference_update(ids)

    @_empties_items
    async def finish_and_take(self, *, status: Outcome = "processed", result: Any = None) -> None:
        """Finishes all that is left as `finish` does, and takes again as the block first did, in one request.

        `items` is empty from the call on, until it and `lease` are those of the new take. It stays empty if the rule is
        not met in time. Raises `LeaseLostError`, and takes nothing, if the take no longer holds one of those to finish.
        Raises `InvalidError`, and changes nothing, if the block has not read one of them from `items`.
        """
        if self._has_ended:
            raise InvalidError("this take's block has ended: `await` `finish_and_take` inside it")
        if any(task and not task.done() for task in (self._asking, self._waiting)):
            raise InvalidError("an earlier `finish_and_take` of this take has not returned yet")
        self._check_the_rest(must_be_read=True)
        self._unconfirmed.update(ids := self._close(None))
        # It does not wait, so that the finish is confirmed at once. A cancellation must not lose its reply.
        finish = {"finish": _finish(self.lease, ids, status, result)} if ids else {}
        asking = self._client._post(Taken, self._queue, "take", {**self._request, **finish}, uuid4().hex)  # pyright: ignore[reportPrivateUsage]
        self._asking = asyncio.create_task(self._hold_next(asking))
        await asyncio.shield(self._asking)
        if self._timeout_ms and not self.lease and not self._has_ended:
            waiting = self._client.take_resources(self._queue, timeout_ms=self._timeout_ms, **self._request)
            self._waiting = asyncio.create_task(self._hold_next(waiting))
            await self._waiting

    @_noted
    async def give_back(self, resources: Resources | None = None) -> None:
        """Says that no work was done on them, so they are handed out again whatever the queue's `max_attempts`.

        Raises `LeaseLostError` if the take no longer holds one of them.
        """
        await self._give_back(resources, None)

    async def unlock(self, resources: Resources | None = None) -> None:
        """Lifts the take's locks, and leaves the status as it is.

        Raises `LeaseLostError` if the take no longer holds one of them.
        """
        if self._open:
            await self._client.unlock_resources(self._queue, self.lease, resources)

    @asynccontextmanager
    async def held(self) -> AsyncGenerator[Self]:
        """Keeps the lease alive during a block, and afterwards gives back what no work was begun on."""
        self._keeper = asyncio.create_task(self._keep_lease())
        try:
            yield self
        except BaseException:
            await self._stop_taking()
            await self._try_to_give_back(None, [each for each in self._open if each in self._items.read])
            raise
        else:
            await self._stop_taking()
            await self._leave()
        finally:
            self._keeper.cancel()

    async def _hold_next(self, taking: Awaitable[Taken]) -> None:
        try:
            taken = await taking
        except TimeoutExceededError:
            taken = Taken(None, self._lease_ms, None, [])
        self._keeper.cancel()
        self._hold(taken)
        self._keeper = asyncio.create_task(self._keep_lease())

    async def _stop_taking(self) -> None:
        """A `finish_and_take` may still be under way, after a cancellation or a plain client's Ctrl-C."""
        self._has_ended = True
        if self._waiting and not self._waiting.done():
            if not self._waiting.cancelling():
                self._waiting.cancel()
            await asyncio.wait([self._waiting])  # It withdraws its take.
        if self._asking and not self._asking.done():
            try:
                await asyncio.wait([self._asking], timeout=_LAST_REPLY_SECONDS)
            finally:
                self._asking.cancel()

    def _check_the_rest(self, *, must_be_read: bool) -> None:
        """Refuses to finish all that is left, if that would cover a resource that the block cannot have meant."""
        if self._not_awaited and self._open:
            problem = f"`take.{self._not_awaited[0]}` was called without `await`"
        elif must_be_read and (unread := self._open.keys() - self._items.read):
            problem = f"{len(unread)} of them have not been read from `take.items`"
        else:
            return
        self.items = self._items
        raise InvalidError(f"the rest of the take's resources cannot be finished: {problem}")

    def _hold(self, taken: Taken) -> None:
        self.items = self._items = Items(taken.items)
        self.lease, self._lease_ms, self.lost = taken.lease or "", taken.lease_ms, False
        self._open = {each.id: each for each in taken.items}
        self._unconfirmed: set[str] = set()

    async def _give_back(self, resources: Resources | None, begun: list[str] | None) -> None:
        if ids := self._close(resources):
            # Unnamed, those that an operator has changed since are passed over and do not hold up the rest.
            named = None if resources is None and not self._unconfirmed else ids
            await self._client.give_back_resources(self._queue, self.lease, named, begun=begun)

    async def _try_to_give_back(self, resources: Resources | None, begun: list[str]) -> None:
        try:
            await self._give_back(resources, begun)
        except AnabranchError as error:
            log.warning("resources of %s were not given back, and wait for their lease: %s", self._queue, error)

    async def _leave(self) -> None:
        if not (working := {each.id for each in self._open.values() if each.status == "in_progress"}):
            await self.give_back()
            return
        # Nobody can tell whether the work on these was done, so they are neither finished nor handed out again.
        if begun := working & self._items.read:
            log.warning("%d resources of %s were not finished, and wait for their lease", len(begun), self._queue)
        await self._try_to_give_back(self._open.keys() - begun if begun else None, [])

    def _close(self, resources: Resources | None) -> list[str]:
        ids = ids_of(self._open if resources is None else resources) or []
        for each in ids:
            self._open.pop(each, None)
        return ids

    async def _keep_lease(self) -> None:
        while self._lease_ms != FOR_EVER and (self._open or self._unconfirmed):
            await asyncio.sleep(self._lease_ms / 3000)
            try:
                await self._client.extend_lease(self._queue, self.lease)
            except LeaseLostError:
                self.lost = bool(self._open)
                return
            except AnabranchError as error:
                log.warning("a lease on %s was not extended: %s", self._queue, error)
