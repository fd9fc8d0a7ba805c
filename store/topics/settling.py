"""Gives outcomes to the subjobs of a tracked channel that no handler reports.

They are the platform's presumptions, all of one run and attempt. So an `error` outranks a `done` whichever comes first.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...schemas.jobs.fold import Forest
from ...schemas.jobs.ids import RootRef, locate
from ...schemas.jobs.reports import LeafReport, Report, SettledReport, SettledRow, SourceReport
from ...schemas.jobs.tree import RUN_PROVISIONAL, Outcome
from ...schemas.kafka.records import position
from ...schemas.limits import SOURCE_NAME_CHARACTERS
from ...schemas.topics.observing import PartitionProgress
from ...schemas.topics.tracking import Segment
from ..database import Connection, Database, read_clock
from ..jobs import trees
from ..jobs.blocks import stored_seqs
from ..monitoring import throughput
from ..registry import receivers
from ..registry.receivers import Registration
from ..sql import write
from . import segments, tracking
from .tracking import OutrunError, StoredProgress

_COMMITTED = Outcome(RUN_PROVISIONAL, 1, "done")
_NEVER_READ = (
    "the message was lost: receiver {name!r} passed its offset and reported nothing, "
    "as when Kafka has compacted or dropped the record first"
)


class Unnamed(NamedTuple):
    """A dead letter that names no record."""

    key: bytes | None
    error: str


async def advance(
    database: Database, receiver: Registration, progress: StoredProgress, passed: Mapping[int, int]
) -> bool:
    """Settles some of the messages before these offsets, and returns whether it got further.

    An observed group must have committed them, and its dead letters have been taken in since. Any other receiver must
    have had all its reports on them folded.
    """
    async with database.transaction() as connection:
        cursors = await _hold(connection, receiver, progress)
        now = await read_clock(connection)
        reports, reached = list[Report](), dict[int, int]()
        for partition, offset in passed.items():
            known = progress.value.of(partition, receiver.start_offset(partition))
            if (end := min(offset, cursors.get(partition, 0))) <= known.settled:
                continue
            some = await segments.portion(connection, receiver.channel, partition, known.settled, end)
            reached[partition] = end = min(end, some[-1].until) if some else end
            if receiver.spec.group:
                reports += _observed(receiver.name, known, some, end, now)
            else:
                reports += await unreported(connection, receiver.name, some, known.settled, end, _NEVER_READ)
        await apply(connection, reports)
        for partition, end in reached.items():
            progress.value.partitions[partition].settle(end, now)
        await progress.save(connection)
    return bool(reached)


async def take_letters(
    database: Database,
    receiver: Registration,
    progress: StoredProgress,
    named: Mapping[int, str],
    unnamed: Sequence[Unnamed],
    ends: Mapping[int, int],
) -> None:
    """Fails the message at each `named` position, and the trees that `unnamed` letters may be about.

    `ends` are the topic's from after the letters were read. The channel must have been read as far as they matter.
    """
    async with database.transaction() as connection:
        await _hold(connection, receiver, progress)
        now = await read_clock(connection)
        reports: list[Report] = []
        for at, (address, key) in (await segments.find(connection, receiver.channel, receiver.name, named)).items():
            place, failure = address.place, _failed(named[at])
            reports.append(LeafReport(place.root, place, receiver.name, address.seq, failure, now, None, key, at))
        suspects = await _suspects(connection, receiver, progress, unnamed, ends) if unnamed else {}
        for root, error in suspects.items():
            # A source of its own carries the failure, since no subjob can. A later run undoes a resolve.
            place = locate(str(root), f"dead letters of {receiver.name}"[:SOURCE_NAME_CHARACTERS])
            outcome = Outcome(now // 1000, 1, "error", 0, {"error": error, "receivers": []})
            reports.append(SourceReport(root, place, receiver.channel, outcome, now))
        await apply(connection, reports)
        await progress.save(connection)


async def unreported(
    connection: Connection, receiver: str, some: Sequence[Segment], first: int, end: int, error: str
) -> list[Report]:
    """Failures for the messages between the offsets that have no subjob. Any report outranks them."""
    outcome, reports = _failed(error.format(name=receiver))._replace(attempt=0), list[Report]()
    now = await read_clock(connection)
    by_source: defaultdict[tuple[str, str], dict[int, tuple[bytes | None, int]]] = defaultdict(dict)
    for segment in some:
        for run in segment.runs:
            for offset, seq, key in zip(run.offsets, run.seqs, run.keys, strict=True):
                if first <= offset < end:
                    by_source[run.root, run.source][seq] = key, position(segment.partition, offset)
    for origin, messages in by_source.items():
        place = locate(*origin)
        reported = await stored_seqs(connection, place.id, receiver, range(min(messages), max(messages) + 1))
        for seq in messages.keys() - reported:
            reports.append(LeafReport(place.root, place, receiver, seq, outcome, now, None, *messages[seq]))
    return reports


async def apply(connection: Connection, reports: Sequence[Report]) -> None:
    """Folds the reports on trees that still exist."""
    if reports:
        forest = await trees.lock(connection, {report.root.id for report in reports})
        folded, writes = await trees.prepare(connection, forest, [each for each in reports if _has(forest, each.root)])
        await write(connection, writes + throughput.counter_writes(folded))


async def remove_passed_segments(database: Database, channel: str) -> None:
    async with database.transaction() as connection:
        state = await tracking.hold(connection, channel)
        passed = state.cursors
        for each in await receivers.history(connection, [channel]):
            if each.retired is None and each.is_tracked:
                known = (await StoredProgress.read(connection, each)).follow(state.topic_id)
                passed = {n: min(offset, known.of(n, each.start_offset(n)).settled) for n, offset in passed.items()}
        await segments.remove_passed(connection, channel, passed)


async def _hold(connection: Connection, receiver: Registration, progress: StoredProgress) -> dict[int, int]:
    state = await tracking.hold(connection, receiver.channel)
    if state.topic_id != progress.value.topic_id:
        raise OutrunError(f"the topic of channel {receiver.channel!r} is not the one that has been read")
    return state.cursors


def _observed(receiver: str, known: PartitionProgress, some: Sequence[Segment], end: int, now: int) -> list[Report]:
    reports, done = list[Report](), defaultdict[tuple[str, str], list[SettledRow]](list)
    first, doubtful = known.settled, bool(known.doubts)
    for segment in some:
        base, seen = position(segment.partition, 0), min(segment.created, now)
        for run in segment.runs:
            rows = done[run.root, run.source]
            for offset, seq, key in zip(run.offsets, run.seqs, run.keys, strict=True):
                if not first <= offset < end:
                    continue
                if doubtful and (doubt := known.doubt_about(offset)):
                    place = run.place
                    reports.append(
                        LeafReport(place.root, place, receiver, seq, _failed(doubt), now, seen, key, base + offset)
                    )
                else:
                    rows.append((seq, key, base + offset, seen, now))
    for origin, rows in done.items():
        if rows:
            reports.append(SettledReport((place := locate(*origin)).root, place, receiver, _COMMITTED, rows))
    return reports


async def _suspects(
    connection: Connection,
    receiver: Registration,
    progress: StoredProgress,
    letters: Sequence[Unnamed],
    ends: Mapping[int, int],
) -> dict[RootRef, str]:
    """The trees with messages that were not settled long ago. If a letter's key is among them, only those with it."""
    everyone, keys = set[RootRef](), {letter.key for letter in letters if letter.key is not None}
    holders: defaultdict[bytes | None, set[RootRef]] = defaultdict(set)
    for partition, end in ends.items():
        start = receiver.start_offset(partition)
        stretch = partition, max(progress.value.of(partition, start).recent, start), end
        everyone |= {place.root for place in await segments.sources_between(connection, receiver.channel, *stretch)}
        for key, root in await segments.trees_with_keys(connection, receiver.channel, receiver.name, *stretch, keys):
            holders[key].add(root)
    return {root: letter.error for letter in letters for root in holders[letter.key] or everyone}


def _failed(error: str) -> Outcome:
    return Outcome(RUN_PROVISIONAL, 1, "error", 0, {"error": error})


def _has(forest: Forest, root: RootRef) -> bool:
    return root.id in forest.roots and root.run <= forest.roots[root.id].generation
