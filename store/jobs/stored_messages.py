"""The messages that PostgreSQL keeps to send again: copies of the originals, and the payloads that were mended."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...schemas.errors import TooLargeError
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.tree import Leaf
from ...schemas.kafka.records import Content
from ..database import Connection, Database
from ..sql import lateral_lookup, transpose, unnest
from .job_reads import KEYS

_MESSAGE = {"root": "bigint", "source": "bigint", "seq": "integer"}
# A row past the budget comes without its bytes.
_WITHIN_BUDGET = "case when sum(octet_length({0})) over (rows unbounded preceding) <= ${1} then {0} end"
_COPIES = f"""
    select new.*, {_WITHIN_BUDGET.format("content", 4)}
    from {unnest(_MESSAGE)}, {lateral_lookup("messages", _MESSAGE, "content")}
"""
_MENDED = f"""
    select new.*, {_WITHIN_BUDGET.format("value", 5)}
    from {unnest(KEYS["receiver"])}, {lateral_lookup("mended_payloads", KEYS["receiver"], "value")}
"""
_MENDED_FROM = """
    select mended.* from anabranch.mended_payloads as mended
    join anabranch.receiver_jobs using (root, source, receiver, seq)
    join unnest($2::bigint[]) as first on position >> 48 = first >> 48 and position >= first where receiver = $1
"""
_MENDED_AT = """
    select position, content, mended.value from anabranch.mended_payloads as mended
    join anabranch.receiver_jobs as job using (root, source, receiver, seq)
    join anabranch.messages using (root, source, seq)
    where receiver = $1 and position = any($2) order by job.run
"""
_MEND = """
    with original as (insert into anabranch.messages values ($1, $2, $4, $5) on conflict do nothing)
    insert into anabranch.mended_payloads values ($1, $2, $3, $4, $6)
    on conflict (root, source, receiver, seq) do update set value = excluded.value
"""


class Redelivery(NamedTuple):
    leaf: Leaf
    content: Content
    """The message as it was published."""
    position: int | None
    mended: bytes | None = None
    """What an operator has put in place of its payload."""


async def read_copies(database: Database, leaves: Collection[JobId], most_bytes: int) -> dict[JobId, Content]:
    """Our own copies of the subjobs' messages. Raises TooLargeError if they take more than `most_bytes`."""
    messages = {(job.root, job.source, job.seq) for job in leaves}
    rows = await database.fetch(_COPIES, *transpose(messages), most_bytes)
    copies = {tuple(row[:3]): Content.model_validate_json(_whole(row[3])) for row in rows}
    return {job: copy for job in leaves if (copy := copies.get((job.root, job.source, job.seq)))}


async def read_mended(database: Database, leaves: Collection[JobId], most_bytes: int) -> dict[JobId, bytes]:
    """Raises TooLargeError if the payloads take more than `most_bytes`."""
    return {JobId(*row[:4]): _whole(row[4]) for row in await database.fetch(_MENDED, *transpose(leaves), most_bytes)}


async def read_mended_from(database: Database, receiver: str, firsts: Sequence[int]) -> dict[JobId, bytes]:
    """The mended payloads of the receiver's messages from these positions on, each in its own partition."""
    return {JobId(*row[:4]): row[4] for row in await database.fetch(_MENDED_FROM, receiver, firsts)}


async def with_past_mends(database: Database, receiver: str, messages: Sequence[Redelivery]) -> list[Redelivery]:
    """Gives messages that are read from their channel again the payloads that the receiver had in place of theirs."""
    mended = dict[tuple[int | None, bytes | None, bytes | None], bytes]()
    for position, stored, value in await database.fetch(_MENDED_AT, receiver, [each.position for each in messages]):
        original = Content.model_validate_json(stored)  # The position alone may be of an earlier topic.
        mended[position, original.key, original.value] = value
    return [
        each._replace(mended=mended.get((each.position, each.content.key, each.content.value))) for each in messages
    ]


async def store_mend(connection: Connection, message: Redelivery) -> None:
    await connection.execute(_MEND, *message.leaf.id, message.content.model_dump_json().encode(), message.mended)


async def find_mended(database: Database, leaves: Collection[JobId]) -> set[JobId]:
    """Those of the subjobs that have a mended payload."""
    return {JobId(*row[:4]) for row in await database.fetch(_MENDED, *transpose(leaves), -1)} if leaves else set()


def _whole(stored: bytes | None) -> bytes:
    if stored is None:
        raise TooLargeError("the messages are too large to be read at once")
    return stored
