"""The aborts that workers must know of, so that they handle nothing more below those jobs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from ...schemas.jobs.fold import Forest
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.tree import Node, Root
from ..database import Connection, Database
from ..kafka.run_floor import NEXT_RUN
from ..sql import lateral_lookup, transpose, update_each

State = Literal["held", "lifted", "deleted"]

# After the clock has been put back, runs are ahead of it, and an abort must still come after them.
_PUT = f"""
    insert into anabranch.aborts (job, generation, state, since)
    select *, $3, {NEXT_RUN} * 1000 from unnest($1::text[], $2::integer[])
    on conflict (job, generation) do update set state = $3, changed = anabranch.clock(), since = excluded.since
"""
_LOCK_HELD = f"""
    select found.* from (select unnest($1::text[]) as job order by 1) as new,
        {lateral_lookup("aborts", ["job"], "job, generation", "and state = 'held' order by 2 for no key update")}
"""
_LIFT = update_each(
    "aborts",
    ["job", "generation"],
    """
    state = 'lifted', changed = anabranch.clock(),
    dropping = array(select distinct unnest(known.dropping || string_to_array(new.dropping, ' ')))
    """,
    "unnest($1::text[], $2::integer[], $3::text[]) as new (job, generation, dropping)",
)
# In the order of the keys, so that two workers cannot deadlock.
_ADD_DROPPING = """
    update anabranch.aborts set dropping = dropping || $3::text, changed = anabranch.clock()
    where $3 <> all(dropping) and (job, generation) in (
        select job, generation from anabranch.aborts join unnest($1::text[], $2::integer[]) as new (job, generation)
        using (job, generation) order by 1, 2 for no key update of aborts
    )
"""
_CHANGED = "select job, generation, state, since, dropping from anabranch.aborts where changed >= $1"


class Abort(NamedTuple):
    job: JobId
    generation: int
    """It covers the main job's runs up to this one."""
    state: State
    since: int
    dropping: list[str]
    """The receivers that are known to have dropped some of its messages."""


async def record(
    connection: Connection, forest: Forest, jobs: Iterable[Node], state: Literal["held", "deleted"]
) -> None:
    # A main job that never began has published nothing.
    begun = [job for job in jobs if not (isinstance(job, Root) and job.started is None and not job.generation)]
    if rows := {(str(job.id), forest.roots[job.id.root].generation) for job in begun}:
        await connection.execute(_PUT, *transpose(sorted(rows)), state)


async def lift(connection: Connection, jobs: Iterable[Node]) -> None:
    """A job may be given more than once, as it was at different times: all the receivers that had aborts count."""
    dropping: defaultdict[str, set[str]] = defaultdict(set)
    for job in jobs:
        below = job.descendants if job.children else {}
        dropping[str(job.id)].update([name for name, counts in below.items() if name and "aborted" in counts])
    if dropping and (held := await connection.fetch(_LOCK_HELD, list(dropping))):
        await connection.execute(_LIFT, *transpose((job, run, " ".join(dropping[job])) for job, run in held))


async def add_dropping(database: Database, receiver: str, aborts: Iterable[tuple[JobId, int]]) -> None:
    """A worker's own word, for aborts by job and generation. The tree's counts, which `lift` goes by, may be behind."""
    async with database.transaction() as connection:
        await connection.execute(_ADD_DROPPING, *transpose((str(job), run) for job, run in aborts), receiver)


async def changed_since(database: Database, time: int) -> list[Abort]:
    return [Abort(JobId.parse(row[0]), *row[1:]) for row in await database.fetch(_CHANGED, time)]
