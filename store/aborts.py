"""The aborts that workers must know of, so that they handle nothing more below those jobs."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..schemas.fold import Forest
from ..schemas.ids import JobId
from ..schemas.tree import Node, Root
from .database import Connection, Database
from .statements import transpose

State = Literal["held", "lifted", "deleted"]

_PUT = """
    insert into anabranch.aborts select *, $3 from unnest($1::text[], $2::integer[])
    on conflict (job, generation) do update set state = $3, changed = anabranch.clock()
"""
_LIFT = """
    update anabranch.aborts as known set state = 'lifted', changed = anabranch.clock()
    from unnest($1::text[], $2::integer[]) as lifted (job, generation)
    where (known.job, known.generation) = (lifted.job, lifted.generation) and state = 'held'
"""


class Abort(NamedTuple):
    job: JobId
    generation: int
    """It covers the main job's runs up to this one."""
    state: State
    changed: int


async def record(connection: Connection, forest: Forest, jobs: Iterable[Node], state: State) -> None:
    # A main job that never began has published nothing.
    begun = [job for job in jobs if not (isinstance(job, Root) and job.started is None and not job.generation)]
    if rows := {(str(job.id), forest.roots[job.id.root].generation) for job in begun}:
        if state == "lifted":
            await connection.execute(_LIFT, *transpose(rows))
        else:
            await connection.execute(_PUT, *transpose(rows), state)


async def changed_since(database: Database, time: int) -> list[Abort]:
    rows = await database.fetch("select * from anabranch.aborts where changed >= $1", time)
    return [Abort(JobId.parse(row[0]), *row[1:]) for row in rows]
