"""Makes a tree of each plain record on a channel that adopts them."""

from collections.abc import Collection, Sequence

from pydantic_core import from_json

from ...schemas.access import PLATFORM
from ...schemas.jobs.ids import locate, parse_root
from ...schemas.jobs.models import JobRequest
from ...schemas.jobs.reports import Report, RootReport, SourceReport
from ...schemas.jobs.tree import Outcome
from ...schemas.kafka.records import position
from ...schemas.registry.models import Adopted
from ..database import Database
from ..idempotency import Key, once_each
from ..kafka import topics
from ..registry import channels, receivers
from . import trees
from .create import Start, create_jobs


async def adopt(
    database: Database, name: str, places: Sequence[tuple[int, int]], only_for: str | None = None
) -> list[Adopted] | None:
    """The tree of the record at each partition and offset, or None if the channel does not adopt.

    Whichever receiver meets a record first creates its tree, and the others find it. With `only_for`, the trees are
    that receiver's alone, and are made whether or not the channel adopts.
    """

    async def create(new: list[int]) -> list[bytes]:
        readers = [each for each in await receivers.history(connection, [name]) if each.retired is None]
        readers = [each for each in readers if only_for in (None, each.name)]
        requests = [
            JobRequest(flow=name, external=True, department=department, metadata={"partition": n, "offset": offset})
            for n, offset in (places[index] for index in new)
        ]
        jobs = await create_jobs(connection, [Start(each, PLATFORM, "event", standalone=True) for each in requests])
        forest = await trees.lock(connection, [parse_root(job.id).id for job in jobs])
        reports: list[Report] = []
        for job, index in zip(jobs, new, strict=True):
            (partition, offset), place = places[index], locate(job.id, Adopted(root=job.id).source)
            expected = [each.name for each in readers if each.start_offset(partition) <= offset]
            closed = Outcome(0, 1, "done", 1, {"receivers": sorted(expected)})
            reports += [
                SourceReport(place.root, place, name, closed, forest.now),
                RootReport(place.root, Outcome(0, 1, "done", 1), forest.now),
            ]
        await trees.apply(connection, forest, reports)
        return [job.id.encode() for job in jobs]

    async with database.transaction() as connection:
        channel = await channels.find(connection, name)
        if channel is None or not (channel.adopt or only_for):
            return None
        department = channel.department
        # A topic that was made again has other records at the same places.
        scope = (name, recreated) if (recreated := await topics.channel_recreated(connection, name)) else (name,)
        scope += (f"for {only_for}",) if only_for else ()
        roots = await once_each(connection, [Key.of("adopt", *scope, *place) for place in places], create)
    return [Adopted(root=root.decode()) for root in roots if isinstance(root, bytes)]


async def positions(database: Database, name: str, roots: Collection[int]) -> dict[int, int | None]:
    """Those of the trees that hold plain records of this channel's present topic.

    An adopted one comes with the position of its record, and a window with None.
    """
    query = """
        select root, metadata from anabranch.main_jobs
        where root = any($1) and flow = $2 and launch = 'event' and external and created >= $3
    """
    rows = await database.fetch(query, list(roots), name, await topics.channel_recreated(database, name) or 0)
    found = {root: from_json(metadata) for root, metadata in rows}
    return {root: position(**each) if "offset" in each else None for root, each in found.items()}
