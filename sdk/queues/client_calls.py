"""The client's calls for resource queues."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any, Literal, Unpack
from uuid import uuid4

from ...schemas.limits import PAGE_ITEMS
from ...schemas.queues.models import (
    Added,
    AddedResource,
    Changed,
    ChangedResources,
    ImportedResources,
    Queue,
    QueueState,
    Resource,
    ResourceEvent,
    ResourcePage,
)
from ...schemas.values.exact import read_number
from ..options import (
    EditOptions,
    QueueOptions,
    ResourceDict,
    ResourceFileOptions,
    ResourceListOptions,
    ResourceOptions,
    TakeOptions,
)
from ..transport import Repeat
from .take import LeaseCalls, Resources, Take, ids_of, read_reply


class QueueCalls(LeaseCalls):
    async def queues(self) -> list[Queue]:
        """Returns every queue that the caller can see."""
        return await self._all(Queue, "queues")

    async def queue(self, name: str) -> QueueState:
        """Returns a queue's settings, and its resources counted by status.

        Raises `QueueNotFoundError` if there is no such queue.
        """
        return await self._ask(QueueState, "GET", "queues", name)

    async def put_queue(self, name: str, **settings: Unpack[QueueOptions]) -> Queue:
        """Creates a queue, or replaces its settings. Those that are left out go back to their defaults."""
        return await self._ask(Queue, "PUT", "queues", name, body=settings)

    async def delete_queue(self, name: str, *, force: bool = False) -> None:
        """Deletes a queue with its resources.

        Without `force`, it raises `QueueNotEmptyError` if any is unfinished. Raises `QueueNotFoundError` if there is no
        such queue.
        """
        await self._call("DELETE", "queues", name, query={"force": force})

    async def add_resource(self, queue: str, value: Any, **attributes: Unpack[ResourceOptions]) -> AddedResource:
        """Adds one resource, whose value is any JSON.

        If the queue has its `reference` already, nothing is added, and the result is that resource with `duplicate`
        set. Raises `QueueNotFoundError` if there is no such queue.
        """
        return (await self.add_resources(queue, [{"value": value, **attributes}]))[0]

    async def add_resources(
        self, queue: str, resources: Iterable[ResourceDict] | bytes, *, idempotency_key: str | None = None
    ) -> list[AddedResource]:
        """Adds up to 10,000 resources, all or none, and returns them in the same order.

        Bytes are sent as the JSON array that they are. Calls with the same `idempotency_key` add them once. Raises
        `QueueNotFoundError` if there is no such queue.
        """
        body = resources if isinstance(resources, bytes) else list(resources)
        return (await self._post(Added, queue, "resources", body, idempotency_key or uuid4().hex)).items

    async def import_resources(
        self, queue: str, content: bytes, **options: Unpack[ResourceFileOptions]
    ) -> ImportedResources:
        """Adds a resource for each row of a CSV, XLSX or JSON Lines file of up to 4 MB. `dry_run` only previews.

        If a row is refused, it raises `InvalidError` and adds none. Raises `QueueNotFoundError` if there is no such
        queue.
        """
        import aiohttp

        form = aiohttp.FormData()
        form.add_field("file", content, filename="resources")
        path = "queues", queue, "import"
        return await self._ask(
            ImportedResources, "POST", *path, body=form(), query=options, idempotency_key=uuid4().hex
        )

    async def resource(self, queue: str, resource_id: str) -> Resource:
        """Returns one resource. Raises `QueueNotFoundError` or `ResourceNotFoundError`."""
        return read_reply(Resource, await self._call("GET", "queues", queue, "resources", resource_id))

    async def resource_page(
        self, queue: str, *, decimals: bool = False, **query: Unpack[ResourceListOptions]
    ) -> ResourcePage:
        """Returns one page of the resources that match. Pass its `next` as `cursor` to get the following page.

        With `decimals`, every fraction comes as a `Decimal`, and not only those that a float would round. Raises
        `QueueNotFoundError` if there is no such queue.
        """
        reply = await self._call("GET", "queues", queue, "resources", query=query)
        return read_reply(ResourcePage, reply, Decimal if decimals else read_number)

    async def resources(
        self, queue: str, *, decimals: bool = False, **conditions: Unpack[ResourceListOptions]
    ) -> AsyncIterator[Resource]:
        """Yields every resource that matches, in the order they were added. It fails as `resource_page` does."""
        query: ResourceListOptions = {"limit": PAGE_ITEMS, **conditions}
        while True:
            page = await self.resource_page(queue, decimals=decimals, **query)
            for resource in page.items:
                yield resource
            if page.next is None:
                return
            query["cursor"] = page.next

    async def edit_resource(
        self, queue: str, resource_id: str, *, etag: str | None = None, **changes: Unpack[EditOptions]
    ) -> Resource:
        """Changes the given fields of a resource.

        A change of `status` is never repeated, since a take may have got the resource in between. Raises
        `ResourceNotFoundError` if there is none, and `ResourceLockedError` if a take other than `lease` has locked it
        for writing. With the `etag` of a resource that you read, it raises `PreconditionFailedError` if that has
        changed since.
        """
        repeat = Repeat.NEVER if "status" in changes else Repeat.HARMLESS
        path, headers = ("queues", queue, "resources", resource_id), {"If-Match": etag} if etag else None
        return read_reply(Resource, await self._call("PATCH", *path, body=changes, repeat=repeat, headers=headers))

    async def change_resources(
        self,
        queue: str,
        action: Literal["new", "processed", "error", "priority", "delete"],
        resources: Iterable[Resource | str],
        *,
        priority: int | None = None,
        idempotency_key: str | None = None,
    ) -> ChangedResources:
        """Gives resources a status or a priority, or deletes them. It is repeated only with an `idempotency_key`.

        It leaves out one that is write-locked, and a `Resource` that has changed since it was read. Raises
        `QueueNotFoundError` if there is no such queue.
        """
        chosen = [{"id": each} if isinstance(each, str) else {"id": each.id, "etag": each.etag} for each in resources]
        body = {"action": action, "resources": chosen, "priority": priority}
        return await self._ask(
            ChangedResources, "POST", "queues", queue, "resources", "bulk", body=body, idempotency_key=idempotency_key
        )

    async def resource_history(self, queue: str, resource_id: str) -> list[ResourceEvent]:
        """Returns who took or edited a resource, and what followed. It fails as `resource` does."""
        return await self._all(ResourceEvent, "queues", queue, "resources", resource_id, "history")

    async def delete_resource(self, queue: str, resource_id: str, *, lease: str | None = None) -> None:
        """Deletes a resource.

        Raises `ResourceNotFoundError` if there is none, and `ResourceLockedError` if a take other than `lease` has
        locked it for writing.
        """
        await self._call("DELETE", "queues", queue, "resources", resource_id, query={"lease": lease})

    @asynccontextmanager
    async def take(
        self, queue: str, *, timeout_ms: int = 0, idempotency_key: str | None = None, **request: Unpack[TakeOptions]
    ) -> AsyncGenerator[Take]:
        """Takes resources for the length of an `async with` block, and keeps their lease alive meanwhile.

        It takes and fails as `take_resources` does. If the block raises or is cancelled, what it has read from
        `take.items` and not finished is abandoned, as at the end of a lease. However the block ends, what it has not
        read is given back.
        """
        taken = await self.take_resources(queue, timeout_ms=timeout_ms, idempotency_key=idempotency_key, **request)
        async with Take(self, queue, taken, timeout_ms, request).held() as take:
            yield take

    async def break_locks(self, queue: str, resources: Resources) -> list[str]:
        """Lifts every take's locks from the resources, and returns the ids of those that had one.

        Raises `QueueNotFoundError` if there is no such queue.
        """
        return (await self._post(Changed, queue, "break-locks", {"ids": ids_of(resources)})).ids
