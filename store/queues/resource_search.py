"""Finds what a take asks for without reading the whole queue."""

from ...schemas.queues.requests import TakeRequest
from ..database import Connection, Row
from ..sql import Arguments
from .resource_rows import SIZE, TAKEABLE, all_of, filters

_FOUND = f"id, {SIZE}, result is not null"
_HEAD_ROWS = 500
_DEEP_ROWS = 50_000
_FEW_ROWS = 2000
"""As many matches as are sorted rather than looked for in the queue's own order."""


async def lock_matches(connection: Connection, queue: int, request: TakeRequest, limit: int) -> list[Row]:
    """Locks the first matches that no other transaction has. Each is its id, its size, and whether it has a result."""
    arguments = Arguments([queue, limit])
    narrowed = filters(request, arguments)
    column = request.sort.removeprefix("-").removesuffix("_at")
    order = f"order by {column}{' desc' * request.sort.startswith('-')}, id"
    scope = f"queue = $1 and status = '{request.status}'"
    matches = all_of([TAKEABLE, *narrowed.values(), *["write_lock is null"] * request.writes])
    if request.status != "new" or not narrowed.keys() - {column}:
        plain = f"select {_FOUND} from anabranch.resources where {scope} and {matches} {order} limit $2"
        return await connection.fetch(f"{plain} for update skip locked", *arguments)

    async def lock_from(source: str) -> list[Row]:
        # The status is compared as text so that the primary key is the only index that the recheck can use.
        statement = f"""
            select held.* from (
                select id as candidate from (select * from anabranch.resources where {source}) as source
                where {matches} {order}
            ) as sorted, lateral (
                select {_FOUND} from anabranch.resources
                where queue = $1 and id = candidate and status::text = 'new' and {matches} for update skip locked
            ) as held limit $2
        """
        return await connection.fetch(statement, *arguments)

    # The planner cannot tell a rare tag or range from a common one, and the wrong guess reads the whole queue.
    # What is common shows near the head of the queue; what does not is found through its own index.
    await connection.execute("set local plan_cache_mode = force_custom_plan")
    in_order = f"{all_of([scope, narrowed.get(column, 'true')])} {order}"
    if len(found := await lock_from(f"{in_order} limit {_HEAD_ROWS} + 2 * $2::bigint")) == limit:
        return found
    indexed = all_of([scope, *narrowed.values()])
    if request.tags:
        keys = f"anabranch.tag_keys($1, ${arguments.index(request.tags) + 1}::text[])"
        indexed = f"status = 'new' and tags <> '{{}}' and anabranch.tag_keys(queue, tags) && {keys}"
    many = f"""
        select count(*) = {_FEW_ROWS} + $2::bigint from (
            select from (select * from anabranch.resources where {indexed} offset 0) as source
            where {matches} limit {_FEW_ROWS} + $2::bigint
        ) as matching
    """
    if await connection.fetchval(many, *arguments):
        found = await lock_from(f"{in_order} limit {_DEEP_ROWS}")
    return found if len(found) == limit else await lock_from(f"{indexed} offset 0")
