"""Undoes a take whose caller stopped listening, and so cannot know whether it got resources."""

from contextlib import suppress

from ....schemas.errors import InvalidError, LeaseLostError
from ....schemas.queues.requests import GiveBack
from ....store.database import Database
from ....store.idempotency import Key
from ....store.queues import resource_leases, takes
from ....store.queues.queues import StoredQueue


async def withdraw(database: Database, queue: StoredQueue, key: Key | None) -> None:
    """Gives back what the take with this key got. If it has nothing yet, the key is used up, so it gets nothing."""
    if key is None:
        raise InvalidError("`withdraw` needs the Idempotency-Key of the take to withdraw")
    async with database.transaction() as connection:
        lease = await takes.lease_of(connection, key)
    if lease != takes.NO_LEASE:
        with suppress(LeaseLostError):
            await resource_leases.give_back(database, queue, GiveBack(lease=str(lease), begun=[]))
