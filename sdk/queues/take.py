"""The resources of one take while a block works on them, and the client's calls on a take's lease."""

import asyncio
import logging
import time
from collections import UserList
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, Self, SupportsIndex, TypeAlias, TypeVar, Unpack, overload
from uuid import uuid4

import msgspec

from ...schemas.errors import AnabranchError, LeaseLostError, TimeoutExceededError
from ...schemas.queues.models import FOR_EVER, Changed, Lease, Outcome, Resource, Taken
from ...schemas.values.exact import read_number
from ..options import TakeOptions
from ..transport import Repeat, Transport

Reply = TypeVar("Reply")

_WAIT_MS = 60_000
"""A longer wait is made of several requests, since proxies close a silent connection."""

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
        self._hold(taken)

    async def finish(
        self, resources: Resources | None = None, *, status: Outcome = "processed", result: Any = None
    ) -> None:
        """Ends the work on the resources, with a status and any JSON as the result.

        All are finished or none. Raises `LeaseLostError` if the take no longer holds one of them.
        """
        if ids := self._close(resources):
            # Their work is done, so they must not be given back even if this call fails.
            self._unconfirmed.update(ids)
            await self._client.finish_resources(self._queue, self.lease, ids, status=status, result=result)
            self._unconfirmed.difference_update(ids)

    async def finish_and_take(self, *, status: Outcome = "processed", result: Any = None) -> None:
        """Finishes all that is left as `finish` does, and takes again as the block first did, in one request.

        `items` and `lease` are then those of the new take. If its rule is not met in time, `items` is empty. Raises
        `LeaseLostError`, and takes nothing, if the take no longer holds one of those to finish.
        """
        taken = None
        if ids := self._close(None):
            self._unconfirmed.update(ids)
            # It does not wait, so that the finish is confirmed at once.
            body = {**self._request, "finish": _finish(self.lease, ids, status, result)}
            with suppress(TimeoutExceededError):
                taken = await self._client._post(Taken, self._queue, "take", body, uuid4().hex)  # pyright: ignore[reportPrivateUsage]
            self._unconfirmed.difference_update(ids)
        if not taken and (self._timeout_ms or not ids):
            with suppress(TimeoutExceededError):
                taken = await self._client.take_resources(self._queue, timeout_ms=self._timeout_ms, **self._request)
        self._keeper.cancel()
        self._hold(taken or Taken(None, self._lease_ms, None, []))
        self._keeper = asyncio.create_task(self._keep_lease())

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
            try:
                await self._give_back(None, [each for each in self._open if each in self._items.read])
            except AnabranchError as error:
                log.warning("resources of %s were not given back, and wait for their lease: %s", self._queue, error)
            raise
        else:
            await self._leave()
        finally:
            self._keeper.cancel()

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

    async def _leave(self) -> None:
        # Nobody can tell whether their work was done, so they are neither finished nor handed out again.
        if working := [each.id for each in self._open.values() if each.status == "in_progress"]:
            log.warning("%d resources of %s were not finished, and wait for their lease", len(working), self._queue)
        else:
            await self.give_back()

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
