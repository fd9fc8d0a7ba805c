"""Which receivers a source waits for if its events name none: those that its channel had as it or its run began."""

from collections.abc import Callable, Sequence

from ...schemas.jobs.fold import Forest
from ...schemas.jobs.ids import JobId, locate, parse_root
from ...schemas.kafka.events import Event, SourceCount
from ..database import Connection
from ..jobs import trees
from . import receivers


async def by_default(
    connection: Connection, forest: Forest, events: Sequence[tuple[Event, int]]
) -> Callable[[SourceCount], list[str]]:
    """Each event comes with its record's time. A receiver that registered after the first message is not named."""
    unnamed = [
        event
        for event, _ in events
        if event.type == "source.closed" or event.type == "source.checkpoint"
        if event.receivers is None and parse_root(event.root).id in forest.roots
    ]
    history = await receivers.history(connection, {event.channel for event in unnamed}) if unnamed else []
    await trees.load_sources(connection, forest, {locate(event.root, event.source).id for event in unnamed})
    opened, counted = dict[JobId, int](), dict[JobId, int]()
    for event, timestamp in events if unnamed else ():
        if event.type == "source.opened" or event.type == "source.closed" or event.type == "source.checkpoint":
            times = opened if event.type == "source.opened" else counted
            times.setdefault(locate(event.root, event.source).id, event.at or timestamp)

    def expected(event: SourceCount) -> list[str]:
        ref, job = parse_root(event.root), locate(event.root, event.source).id
        root, source = forest.roots[ref.id], forest.sources.get(job)
        # An opening that is sent together with the count comes after the messages.
        began = opened[job] if opened.get(job, counted[job]) < counted[job] else 0
        if source and source.outcome.attempt >= 0:
            if "receivers" in (source.outcome.detail or ()):
                return source.receivers
            began = source.started or 0
        run = max(root.created, (root.started or 0) if ref.run == root.generation else 0)
        ours = (each for each in history if each.channel == event.channel)
        return [each.name for each in ours if each.covers(run) or each.covers(max(run, began))]

    return expected
