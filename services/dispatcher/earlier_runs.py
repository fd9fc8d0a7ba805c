"""Ends the waits for a run that left no count of its sources, or of a source's messages.

Whatever such a run wrote lies before the present ends of its topics. So it is enough that the receivers pass the end
of the channel, and that the rollup then passes the end of the events.
"""

from collections import defaultdict
from dataclasses import dataclass

from ...schemas.jobs.tree import Drained
from ...store.database import Database
from ...store.jobs import earlier_runs
from ...store.jobs.earlier_runs import Unclosed
from ...store.kafka import lost_records
from ...store.registry import receivers
from ...store.registry.receivers import Registration
from ...streams.admin.positions import Offsets
from ...streams.background.supervisor import for_each
from ...streams.consuming.progress import ReadProgress


@dataclass
class _Drain:
    sources: list[Unclosed]
    message_marks: dict[str, Offsets]
    """For each receiver that has not yet passed it."""
    events_mark: Offsets | None = None


class EarlierRuns:
    """What it remembers is only a head start: a new dispatcher takes its marks afresh."""

    def __init__(self, database: Database, progress: ReadProgress) -> None:
        self._database, self._progress = database, progress
        self._accounting: tuple[dict[int, int], Offsets] | None = None
        self._drains: dict[str | None, _Drain] = {}

    async def account(self) -> bool:
        """Ends main jobs' waits for sources that are not known. Returns whether it ended any."""
        if not self._accounting and (runs := await earlier_runs.with_unheard_sources(self._database)):
            self._accounting = runs, await self._progress.mark_events()
        if not (self._accounting and await self._progress.rollup_has_passed(self._accounting[1])):
            return False
        await earlier_runs.account_for(self._database, self._accounting[0])
        self._accounting = None
        return True

    async def drain(self) -> None:
        """Ends the waits of sources that have no sure count. A channel that is held up holds no other up."""
        by_channel: defaultdict[str | None, list[Unclosed]] = defaultdict(list)
        for each in await earlier_runs.draining(self._database):
            by_channel[each.source.channel].append(each)
        self._drains = {channel: drain for channel, drain in self._drains.items() if channel in by_channel}
        await for_each(by_channel, lambda channel: self._drain_channel(channel, by_channel[channel]))

    async def _drain_channel(self, channel: str | None, sources: list[Unclosed]) -> None:
        readers = await self._readers(channel, sources)
        current = {each.name: each for each in readers if each.retired is None}
        if not (drain := self._drains.get(channel)):
            marks = {name: await self._progress.mark_messages(each) for name, each in current.items()}
            drain = self._drains[channel] = _Drain(sources, marks)
        if await self._has_drained(drain, current):
            noticed = await lost_records.noticed(self._database)
            endings = {each.source.id: _ending(each, readers, noticed) for each in drain.sources}
            closed = {each.source.id for each in drain.sources if each.source.closed}
            await earlier_runs.end_draining(self._database, endings, closed)
            del self._drains[channel]

    async def _readers(self, channel: str | None, sources: list[Unclosed]) -> list[Registration]:
        """Its receivers, past and present. Only they tell the channel of a source that never reported."""
        channels = {channel} if channel else set[str]()
        if not channel:
            seen = {name for each in sources for name in each.source.children}
            channels = {each.channel for each in await receivers.current(self._database) if each.name in seen}
        return await self._database.without_transaction(lambda connection: receivers.history(connection, channels))

    async def _has_drained(self, drain: _Drain, current: dict[str, Registration]) -> bool:
        for name, mark in list(drain.message_marks.items()):
            if name in current and not await self._progress.receiver_has_passed(current[name], mark):
                return False
            del drain.message_marks[name]
        drain.events_mark = drain.events_mark or await self._progress.mark_events()
        return await self._progress.rollup_has_passed(drain.events_mark)


def _ending(unclosed: Unclosed, readers: list[Registration], gaps_noticed: dict[str, int]) -> Drained:
    """Nobody can count its messages, so any that may have been missed are a failure."""
    if unclosed.source.closed:  # Those that Kafka acknowledged are counted, and nobody relies on the others.
        return Drained()
    for reader in readers:
        if reader.retired is None and gaps_noticed.get(reader.name, 0) >= unclosed.since:
            lost = f"Kafka dropped records from {reader.channel!r} before {reader.name!r} read them"
            return Drained("error", f"it was never closed, and messages may have been lost: {lost}")
        if reader.retired is not None and reader.retired >= unclosed.since:
            return Drained("aborted", f"it was never closed, and receiver {reader.name!r} was retired")
    return Drained()
