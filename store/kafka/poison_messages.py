"""What is known of messages whose workers died while handling them."""

from collections.abc import Sequence

from ..database import Database
from ..sql import transpose

RecordPosition = tuple[str, int, int]
"""A record's topic, partition and offset."""

_FIRST_READ = """
    with passed as (
        delete from anabranch.watched_messages where (receiver, topic, partition) = ($1, $2, $3) and "offset" < $4
    )
    insert into anabranch.first_reads as known values ($1, $2, $3, $4) on conflict (receiver, topic, partition)
    do update set "offset" = $4, times = case when known."offset" = $4 then known.times + 1 else 1 end returning times
"""
_LEFT = """
    update anabranch.first_reads set times = times - 1
    where receiver = $1 and times > 0
        and (topic, partition, "offset") in (select * from unnest($2::text[], $3::integer[], $4::bigint[]))
"""
_DEATHS = 'select "offset", deaths from anabranch.watched_messages where (receiver, topic, partition) = ($1, $2, $3)'
_SPOTS = "select $1::text, * from unnest($2::text[], $3::integer[], $4::bigint[]"
_MARK = f"""
    insert into anabranch.watched_messages {_SPOTS}, $5::integer[])
    on conflict (receiver, topic, partition, "offset") do update set deaths = excluded.deaths
"""
_CLEAR = f'delete from anabranch.watched_messages where (receiver, topic, partition, "offset") in ({_SPOTS}))'


async def begin_reading(database: Database, receiver: str, first: RecordPosition) -> dict[int, int] | None:
    """None unless an earlier owner began at the same record and died. Then, the deaths by offset."""
    if await database.fetchval(_FIRST_READ, receiver, *first) == 1:
        return None
    return {row[0]: row[1] for row in await database.fetch(_DEATHS, receiver, *first[:2])}


async def leave(database: Database, receiver: str, firsts: Sequence[RecordPosition]) -> None:
    """Takes back `begin_reading`, for an owner that has not died. The deaths of those before it still count."""
    await database.fetch(_LEFT, receiver, *transpose(firsts))


async def record(database: Database, receiver: str, deaths: Sequence[tuple[RecordPosition, int]]) -> None:
    """Sets each record's count. The last word on a record holds, and 0 forgets it."""
    latest = sorted(dict(deaths).items())
    if marks := [(*spot, count) for spot, count in latest if count]:
        await database.fetch(_MARK, receiver, *transpose(marks))
    if cleared := [spot for spot, count in latest if not count]:
        await database.fetch(_CLEAR, receiver, *transpose(cleared))
