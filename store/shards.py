"""Divides the trees, so that several copies of a service can relay, index and purge at once."""

from collections.abc import Iterable

from .database import Connection

SHARDS = 16
"""Part of the stored format: a tree's status changes stay in order because they all wait in one shard."""

_TRY = "select shard from unnest($1::integer[]) as shard where pg_try_advisory_xact_lock(hashtext($2), shard)"


def shard_of(root: int) -> int:
    """Trees that were made in the same quarter of a second share one, so that a batch seldom spans many."""
    return (root >> 28) % SHARDS


async def try_lock(connection: Connection, purpose: str, roots: Iterable[int]) -> set[int]:
    """Locks those of the trees' shards that are free, until the transaction ends, and returns them."""
    return {row[0] for row in await connection.fetch(_TRY, list(set(map(shard_of, roots))), f"anabranch.{purpose}")}
