"""How far the rollup and the receivers have read, through recreated topics and offsets that were lost or reset."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress

from ...schemas.errors import UnreachableError
from ...store.database import Database
from ...store.jobs import apply_events
from ...store.kafka import group_offsets, lost_records, topics
from ...store.kafka.group_offsets import Committer, Copy
from ...store.registry import receivers
from ...store.registry.receivers import Registration
from ...store.topics.tracking import StoredProgress
from ..admin.positions import Offsets, Positions
from ..background import watchdog
from ..background.batcher import Batcher
from ..cluster import Cluster
from .commits import Commit, Standing, standing

Commits = Mapping[tuple[str, int], Commit]
Standings = dict[tuple[str, int], Standing]

_WATCH_SECONDS = 1
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.01, 0.5


class ReadProgress:
    """Take a mark, and later ask whether it has been passed. A mark covers records behind an open transaction too.

    Every method raises UnreachableError if Kafka or PostgreSQL does not answer. Keep one for the life of the process.
    """

    def __init__(self, cluster: Cluster, database: Database, positions: Positions | None = None) -> None:
        self._cluster, self._database = cluster, database
        self._positions, self._events = positions or Positions(cluster), cluster.name("events")
        self.topic_ids = Batcher[Collection[str], dict[str, str]](self._ask_ids)
        """The ids of those of the topics that exist."""

    async def mark_events(self) -> Offsets:
        return await asyncio.to_thread(self._positions.ends, [self._events])

    async def rollup_has_passed(self, mark: Offsets) -> bool:
        await self.record_topics([self._events])
        return await asyncio.to_thread(self._positions.has_reached, await self.rollup_offsets(), mark)

    async def wait_for_rollup(self) -> None:
        """Returns once the rollup has read all the events that Kafka has now, however long that takes."""
        mark, pause = await self.mark_events(), _FIRST_LOOK_SECONDS
        while not await self.rollup_has_passed(mark):
            watchdog.still_retrying()
            await asyncio.sleep(pause := min(pause * 1.5, _LONGEST_LOOK_SECONDS))

    async def mark_messages(self, receiver: Registration) -> Offsets:
        """The ends of its channel and of its retries."""
        return await asyncio.to_thread(self._positions.ends, self._cluster.starts(receiver))

    async def receiver_has_passed(self, receiver: Registration, mark: Offsets) -> bool:
        """A receiver commits only what it has reported, so its reports are then before a new mark of the events."""
        ids = await self.record_topics(self._cluster.starts(receiver))
        found = await self._standings(receiver, ids)
        await self._note_resets(receiver, _moved_from_workers(found))
        return await asyncio.to_thread(self._positions.has_reached, _offsets(found), mark)

    async def has_retries_since(self, receiver: Registration, milliseconds: int) -> bool:
        """It needs no PostgreSQL."""
        topics = self._cluster.starts(receiver).keys() - {self._cluster.topic_of(receiver)}
        return await asyncio.to_thread(self._positions.has_records_since, topics, milliseconds)

    async def rollup_offsets(self) -> Offsets:
        offsets = await apply_events.read_offsets(self._database, self._events)
        return {(self._events, partition): offset for partition, offset in offsets.items()}

    async def receiver_offsets(self, receiver: Registration) -> Offsets:
        """Where it would go on from. This changes nothing."""
        return _offsets(await self._standings(receiver, await self.topic_ids(self._cluster.starts(receiver))))

    async def record_topics(self, names: Collection[str]) -> dict[str, str]:
        """The topics' ids. If one has been made again, its readers start over, and have a gap on record."""
        return await topics.record_ids(self._database, self._cluster.settings.topic_prefix, await self.topic_ids(names))

    async def wait_for_new_topic(self, known: Mapping[str, str]) -> str:
        """Returns the name of a topic once its id is not the known one. The mapping may change meanwhile."""
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(_WATCH_SECONDS - loop.time() % _WATCH_SECONDS)  # So that all callers share a request.
            with suppress(UnreachableError):
                asked = dict(known)
                for name, topic_id in (await self.topic_ids(asked)).items():
                    if topic_id != asked[name] == known.get(name):
                        return name

    async def resume(self, receiver: Registration, commits: Commits) -> Standings:
        """Where a worker begins in the partitions that it was given. Its own commits need no PostgreSQL."""
        names = {topic for topic, _ in commits}
        ids = await self.topic_ids(names)
        if missing := names - ids.keys():
            raise self._cluster.unreachable(f"it has no topic {min(missing)}")
        if all(commit.topic_id == ids[topic] for (topic, _), commit in commits.items()):
            return {at: Standing(commit, ids[at[0]], None) for at, commit in commits.items()}
        ids = await topics.record_ids(self._database, self._cluster.settings.topic_prefix, ids)
        found = await self._standings(receiver, ids, commits)
        await self._note_resets(receiver, {at: each for at, each in found.items() if each.moved})
        # After the offsets were reset backward, a copy that is still ahead would hide a reset forward to it.
        rewound = {
            at: Copy(each.topic_id, *each.commit, each.copy.committer)
            for at, each in found.items()
            if each.copy and each.copy.offset > each.commit.offset
        }
        await group_offsets.save(self._database, receiver, rewound)
        await lost_records.shorten_gaps(self._database, receiver.name, _offsets(found))
        return found

    async def copy_commits(self, receiver: Registration, commits: Commits) -> None:
        """Stores what a worker has committed."""
        copies = {at: Copy(each.topic_id or "", *each, "worker") for at, each in commits.items()}
        await group_offsets.save(self._database, receiver, copies)

    async def preserve_groups(self) -> None:
        """Copies every group's offsets, and gives Kafka back those that it has forgotten, for outside consumers."""
        for receiver in await receivers.current(self._database):
            await self.preserve_group(receiver)

    async def preserve_group(self, receiver: Registration, others: Committer = "outside") -> None:
        """`others` is who is taken to have made the commits that are not a worker's."""
        if receiver.spec.group:
            return
        found = await self._standings(receiver, await self.record_topics(self._cluster.starts(receiver)))
        await self._note_resets(receiver, _moved_from_workers(found))
        copies = {
            at: Copy(each.topic_id, *each.commit, "worker" if each.commit.topic_id else others)
            for at, each in found.items()
            if not each.forgotten and (each.copy is None or each.copy.offset != each.commit.offset)
        }
        await group_offsets.save(self._database, receiver, copies)
        if forgotten := {at: each.commit for at, each in found.items() if each.forgotten}:
            await asyncio.to_thread(self._positions.offer_commits, receiver, forgotten)

    async def _standings(
        self, receiver: Registration, ids: Mapping[str, str], commits: Commits | None = None
    ) -> Standings:
        if receiver.spec.group:
            return await self._observed_standings(receiver, ids)
        # The copies first. Read after the commits, they could be the newer of the two.
        copies = await group_offsets.read(self._database, receiver)
        commits = commits or await asyncio.to_thread(self._positions.commits, receiver)
        recorded = await topics.read_ids(self._database, list(ids))
        starts = self._cluster.starts(await group_offsets.with_present_starts(self._database, receiver))
        floors = {
            (topic, partition): offset
            for topic, topic_id in ids.items()
            if recorded.get(topic, topic_id) == topic_id
            for partition, offset in enumerate(starts[topic])
        }
        return {
            at: standing(commit, ids[at[0]], copies.get(at), floors.get(at, 0))
            for at, commit in commits.items()
            if at[0] in ids
        }

    async def _observed_standings(self, receiver: Registration, ids: Mapping[str, str]) -> Standings:
        """An observed group counts as having read what its subjobs are settled for."""
        if (topic := self._cluster.topic_of(receiver)) not in ids:
            return {}
        known = (await StoredProgress.read(self._database, receiver)).follow(ids[topic]).partitions
        return {(topic, n): Standing(Commit(each.settled, ""), ids[topic], None) for n, each in known.items()}

    async def _note_resets(self, receiver: Registration, moved: Standings) -> None:
        skips = [lost_records.Gap(receiver.name, *at, each.commit.offset, "skipped") for at, each in moved.items()]
        await lost_records.note(self._database, skips)

    async def _ask_ids(self, wanted: list[Collection[str]]) -> list[dict[str, str]]:
        ids = await asyncio.to_thread(self._positions.topic_ids, {name for names in wanted for name in names})
        return [{name: ids[name] for name in names if name in ids} for names in wanted]


def _offsets(found: Standings) -> Offsets:
    return {at: each.commit.offset for at, each in found.items()}


def _moved_from_workers(found: Standings) -> Standings:
    """An outside consumer's own commits look the same as a reset of its offsets."""
    return {at: each for at, each in found.items() if each.moved and each.copy and each.copy.committer == "worker"}
