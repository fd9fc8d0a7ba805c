"""Takes in what has been read of a tracked channel: plain records join its window, and the cursors move.

Both happen in one transaction, and only for a stretch that begins at the stored cursor. That is what puts each record
in exactly one window.
"""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence

from ...schemas.access import PLATFORM
from ...schemas.errors import AnabranchError
from ...schemas.jobs.ids import locate, parse_root
from ...schemas.jobs.models import JobRequest
from ...schemas.jobs.reports import Report, RootReport, SourceReport
from ...schemas.jobs.tree import RUN_FINAL_VERDICT, Outcome
from ...schemas.registry.models import Channel
from ...schemas.topics.tracking import Address, Entry, Run, Stretch, Tracking, Window
from ...schemas.values.encoding import SECOND
from ..database import Connection, Database, read_clock
from ..jobs.create import Start, insert_jobs
from ..jobs.job_rows import ROOT_COLUMNS, read_root
from ..kafka import topics
from ..registry import channels, receivers
from ..registry.receivers import Registration
from ..sql import lateral_lookup, transpose, unnest, write
from . import segments, settling, tracking

_REPLACED = "the message was lost: its topic was deleted and made again before {name!r} was seen to handle it"
_ROOT = f"select {ROOT_COLUMNS} from anabranch.main_jobs where root = $1"
_SOURCE = {"root": "bigint", "source": "bigint"}
_OWN = f"""
    select new.root, new.source, main.generation from {unnest(_SOURCE)}
    join lateral (select generation from anabranch.main_jobs where root = new.root offset 0) as main on true
    left join {lateral_lookup("sources", _SOURCE, "channel")} on true
    where coalesce(found.channel = $3, true)
"""


async def own_sources(database: Database, channel: str, addresses: Collection[Address]) -> set[tuple[str, str]]:
    """The roots and sources that can have published here. Other systems copy headers from topic to topic."""
    places = {address[:2]: address.place for address in addresses}
    if not places:
        return set()
    rows = await database.fetch(_OWN, *transpose(place.id[:2] for place in places.values()), channel)
    generations = {(root, source): generation for root, source, generation in rows}
    return {origin for origin, place in places.items() if place.root.run <= generations.get(place.id[:2], -1)}


async def advance(
    database: Database, name: str, topic: str, topic_id: str, partitions: Collection[int], read: Mapping[int, Stretch]
) -> Tracking:
    """Takes in the stretches, closes a window that is due, and returns where to read on. `read` may be empty."""
    async with database.transaction() as connection:
        # A receiver is registered under the same lock, so none is missed from its starting offsets on.
        channel = await channels.lock(connection, name)
        state = await tracking.lock(connection, name)
        readers = [each for each in await receivers.history(connection, [name]) if each.retired is None]
        readers = [each for each in readers if each.is_tracked]
        now = await read_clock(connection)
        present = bool(readers) and (await topics.read_ids(connection, [topic])).get(topic) == topic_id
        present = present and channel is not None and channel.topic in (None, topic)
        reports: list[Report] = []
        if present and state.topic_id != topic_id:
            await _start_over(connection, name, state, readers)
            state.topic_id, read = topic_id, {}
            reports += _close(name, state, now)
        if state.window and not (channel and readers and await _stays_open(connection, state.window, channel, now)):
            reports += _close(name, state, now)
        runs: dict[int, list[Run]] = {}
        if present and channel:
            for partition, stretch in read.items():
                if state.cursors.get(partition) == stretch.start:
                    intake = _Intake(connection, channel, state, readers, now, reports)
                    runs |= {partition: found} if (found := await intake.take(partition, stretch)) else {}
                    state.cursors[partition] = stretch.end
            for partition in partitions:
                start = min(each.start_offset(partition) for each in readers)
                state.cursors[partition] = max(state.cursors.get(partition, 0), start)
        await settling.apply(connection, reports)
        await write(connection, segments.writes(name, runs))
        await tracking.save(connection, name, state)
    return state


class _Intake:
    def __init__(
        self,
        connection: Connection,
        channel: Channel,
        state: Tracking,
        readers: Sequence[Registration],
        now: int,
        reports: list[Report],
    ) -> None:
        self._connection, self._channel, self._state = connection, channel, state
        self._readers, self._now, self._reports = readers, now, reports

    async def take(self, partition: int, stretch: Stretch) -> list[Run]:
        if stretch.lost and self._channel.topic:
            window = await self._window()
            place = locate(window.root, f"gap at offset {stretch.start} of partition {partition}")
            outcome = Outcome(0, 1, "error", 0, {"error": stretch.lost, "receivers": []})
            self._reports.append(SourceReport(place.root, place, self._channel.name, outcome, self._now))
        runs: dict[tuple[str, str], Run] = {}
        starts = sorted({each.start_offset(partition) for each in self._readers})
        cuts = [bisect_left(stretch.entries, start, key=lambda entry: entry.offset) for start in starts]
        for start, first, end in zip(starts, cuts, [*cuts[1:], None], strict=True):
            plain: list[Entry] = []
            for entry in stretch.entries[first:end]:
                if entry.address is None:
                    plain.append(entry)
                    continue
                root, source, seq = entry.address
                run = runs.get((root, source)) or runs.setdefault((root, source), Run(root, source, [], [], []))
                run.offsets.append(entry.offset)
                run.seqs.append(seq)
                run.keys.append(entry.key)
            if plain:
                expected = sorted(each.name for each in self._readers if each.start_offset(partition) <= start)
                run = await self._number(partition, plain, expected)
                runs[run.root, run.source] = run
        return list(runs.values())

    async def _number(self, partition: int, entries: list[Entry], expected: list[str]) -> Run:
        window = await self._window()
        source = window.sources[name := window.source_for(partition, entries[0].offset, expected)]
        if not source.messages:
            place, running = locate(window.root, name), Outcome(0, 1, "running")
            self._reports.append(SourceReport(place.root, place, self._channel.name, running, self._now, self._now))
        seqs = list(range(source.messages, source.messages + len(entries)))
        source.messages += len(entries)
        return Run(window.root, name, [entry.offset for entry in entries], seqs, [entry.key for entry in entries])

    async def _window(self) -> Window:
        if self._state.window is None:
            channel = self._channel
            request = JobRequest(
                flow=channel.name, external=True, department=channel.department, metadata={"topic": channel.topic}
            )
            [made] = await insert_jobs(self._connection, [Start(request, PLATFORM, "event", standalone=True)])
            if isinstance(made, AnabranchError):
                raise made
            self._state.window = Window(root=str(made[0].ref), opened=self._now)
        return self._state.window


async def _stays_open(connection: Connection, window: Window, channel: Channel, now: int) -> bool:
    """An abort or a delete covers the records so far, and later ones get a new window."""
    if not 0 <= now - window.opened < channel.window_seconds * SECOND:
        return False
    row = await connection.fetchrow(_ROOT, parse_root(window.root).id)
    return row is not None and not (root := read_root(row)).held and root.outcome.run != RUN_FINAL_VERDICT


def _close(channel: str, state: Tracking, now: int) -> list[Report]:
    window, state.window = state.window, None
    if window is None:
        return []
    root = parse_root(window.root)
    reports: list[Report] = [RootReport(root, Outcome(0, 1, "done", len(window.sources)), now)]
    for name, source in window.sources.items():
        closed = Outcome(0, 1, "done", source.messages, {"receivers": source.receivers})
        reports.append(SourceReport(root, locate(window.root, name), channel, closed, now))
    return reports


async def _start_over(connection: Connection, name: str, state: Tracking, readers: Sequence[Registration]) -> None:
    """The topic is a new one. What was read of the old one and has no outcome will never get one."""
    await tracking.exclude_holders(connection, name)
    for each in readers:
        known = (await tracking.StoredProgress.read(connection, each)).follow(state.topic_id)
        for partition, end in state.cursors.items():
            first = known.of(partition, 0).settled
            while some := await segments.portion(connection, name, partition, first, end):
                mine = [segment for segment in some if segment.created >= each.registered]
                lost = await settling.unreported(connection, each.name, mine, first, end, _REPLACED)
                await settling.apply(connection, lost)
                first = some[-1].until
    await segments.remove_all(connection, name)
    state.cursors = {}


async def locate_records(
    database: Database, receiver: Registration, topic_id: str, positions: Sequence[int], until: dict[int, int]
) -> dict[int, segments.Located] | None:
    """The message at each position that has one, or None until the channel has been read to these offsets."""
    async with database.transaction() as connection:
        state = await tracking.hold(connection, receiver.channel)
        if state.topic_id != topic_id or not state.has_reached(until):
            return None
        return await segments.find(connection, receiver.channel, receiver.name, positions)
