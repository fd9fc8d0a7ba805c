"""Undoes a take whose caller stopped listening, and so cannot know whether it got resources."""

from contextlib import suppress
from uuid import UUID

from ....schemas.errors import InvalidError, LeaseLostError
from ....schemas.queues.requests import GiveBack
from ....store.database import Database
from ....store.idempotency import Key, once
from ....store.queues import resource_leases
from ....store.queues.queues import StoredQueue

_NO_LEASE = bytes(16)


async def withdraw(database: Database, queue: StoredQueue, key: Key | None) -> None:
    """Gives back what the take with this key got. If it has nothing yet, the key is used up, so it gets nothing."""

    async def no_lease() -> bytes:
        return _NO_LEASE

    if key is None:
        raise InvalidError("`withdraw` needs the Idempotency-Key of the take to withdraw")
    async with database.transaction() as connection:
        lease = await once(connection, key, no_lease)
    if lease != _NO_LEASE:
        with suppress(LeaseLostError):
            await resource_leases.give_back(database, queue, GiveBack(lease=str(UUID(bytes=lease)), begun=[]))
