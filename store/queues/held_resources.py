"""Resources whose rows are in their take's lease, and not in `resources`.

Most resources are finished a moment after they are taken. So a plain take deletes their rows and keeps them in its
lease, and the finish inserts them again, which saves a version of each row and its index entries. They also come back,
in progress, with any other finish of that lease, under the queue's exclusive lock, or after a few seconds.

So read through `resource_states`, unless you hold the exclusive lock or want no resource that is in progress.
"""

from ...schemas.values.encoding import SECOND
from ..database import Database
from .resource_rows import STATE

MOST = 1000
"""A take of more resources leaves their rows where they are."""

_LONGEST = 2 * SECOND
"""Each read of a queue goes through all that its leases hold, so none holds any for long."""

# It locks a lease that holds no rows too, so that a batch has all of its leases, in their order, after one pass.
FINISH = """
    with locked as materialized (
        select held is not null as holds from anabranch.resource_leases where queue = $1 and id = $3 for update
    ), lease as (
        select from locked where holds
    ), back as (
        insert into anabranch.resources (queue, id, priority, created, available, expires, attempts, value_bytes, tags,
            history, holder, settled, status, result, updated)
        select queue, id, priority, created, available, expires, attempts, value_bytes, tags, history, holder, named,
            case when named then $4 else status end, case when named then $5::bytea end,
            case when named then (select anabranch.clock()) else updated end
        from (
            select *, coalesce(id = any((select $2::text::bigint[])::bigint[]), true) as named
            from anabranch.held_resources where holder = $3 and exists (select from lease) offset 0
        ) as held
        returning id, settled
    ), rest as (
        select count(*) as resources from back where not settled
    ), counted as (
        update anabranch.resource_leases set held = null, remaining = (select resources from rest)
        where id = $3 and (select resources from rest) > 0
    ), ended as (
        delete from anabranch.resource_leases
        where id = $3 and exists (select from lease) and (select resources from rest) = 0
    )
    select exists (select from lease), array(select id from back where settled)
"""
"""It takes the arguments of any finish, and returns whether the lease held rows, and the ids that it finished."""


def putting_back(leases: str, waiting: str = "") -> str:
    """The statement that returns the rows of the leases that meet a condition."""
    return f"""
        with chosen as materialized (
            select id from anabranch.resource_leases where held is not null and {leases} for update {waiting}
        ), emptied as (
            update anabranch.resource_leases set held = null where id = any(array(select id from chosen))
        )
        insert into anabranch.resources ({STATE})
        select {STATE} from anabranch.held_resources where holder = any(array(select id from chosen))
    """


async def put_back_old(database: Database) -> None:
    async with database.transaction() as connection:
        await connection.execute(putting_back(f"created < anabranch.clock() - {_LONGEST}", "skip locked"))
