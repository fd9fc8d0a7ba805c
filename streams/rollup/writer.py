"""The rollup: a Faust agent feeds a bounded queue, and one writer commits what is waiting to PostgreSQL."""

import asyncio
import contextlib
import tempfile
import time
from functools import partial

from ...schemas.errors import UnreachableError
from ...store.database import Database
from ...store.jobs import apply_events
from ...store.kafka import lost_records
from ..admin.positions import Offsets, Positions
from ..background import watchdog
from ..background.metrics import ROLLUP_DELAY
from ..background.supervisor import retry_forever
from ..cluster import Cluster
from ..consuming.progress import ReadProgress
from .faust_driver import Ack, run_stream

_BATCH_BYTES = 1_000_000
_BATCH_RECORDS = 2000
_STALL_SESSIONS = 2
"""Longer than it takes the group to replace a member that died."""


class Rollup:
    def __init__(self, cluster: Cluster, database: Database) -> None:
        self._cluster, self._database, self._topic = cluster, database, cluster.name("events")
        self._positions = Positions(cluster)
        self._progress = ReadProgress(cluster, database, self._positions)

    async def run(self) -> None:
        """Runs until something fails. Another call goes on from the offsets in PostgreSQL."""
        self._waiting: list[apply_events.EventRecord] = []
        self._writing: list[apply_events.EventRecord] = []
        self._acks: list[Ack] = []
        self._bytes = 0
        self._arrived, self._room = asyncio.Event(), asyncio.Event()
        ids = await self._progress.record_topics([self._topic])
        if not ids:
            raise UnreachableError(f"Kafka has no topic {self._topic}: run `anabranch migrate`")
        with tempfile.TemporaryDirectory() as folder:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(run_stream(self._cluster, folder, self._read_offsets, self._enqueue))
                tasks.create_task(self._write(), name="the rollup's writer")
                tasks.create_task(self._watch())
                await self._progress.wait_for_new_topic(ids)
                raise UnreachableError(f"the topic {self._topic} was made again, so it is read from its start")

    async def _watch(self) -> None:
        """After rebalances in quick succession Faust can hold a partition and never read it. A new start cures that."""
        stored, ends = dict[int, int](), Offsets()
        while True:
            await asyncio.sleep(_STALL_SESSIONS * self._cluster.settings.session_seconds)
            earlier, earlier_ends, ends = stored, ends, Offsets()
            with contextlib.suppress(UnreachableError):
                stored, busy = await apply_events.read_offsets(self._database, self._topic), self._writing
                still = {
                    at: end
                    for at, end in earlier_ends.items()
                    if stored.get(at[1]) == earlier.get(at[1]) and all(each.partition != at[1] for each in busy)
                }
                folded = {at: stored.get(at[1], 0) for at in still}
                if not await asyncio.to_thread(self._positions.has_reached, folded, still):
                    raise RuntimeError("events are waiting that no rollup reads, so this one joins its group anew")
                ends = await asyncio.to_thread(self._positions.stable_ends, [self._topic])

    async def _read_offsets(self) -> dict[int, int]:
        return await retry_forever(
            "reading the offsets", partial(apply_events.read_offsets, self._database, self._topic)
        )

    async def _enqueue(self, records: list[apply_events.EventRecord], ack: Ack) -> None:
        while self._bytes >= _BATCH_BYTES or len(self._waiting) >= _BATCH_RECORDS:
            self._room.clear()
            await self._room.wait()
        self._waiting += records
        self._acks.append(ack)
        self._bytes += sum(len(record.content.value or b"") for record in records)
        self._arrived.set()

    async def _note_gaps(self, skips: list[apply_events.EventRecord]) -> None:
        """Before the offsets move on and hide them. A skip may also be no more than an aborted transaction."""
        firsts = await asyncio.to_thread(self._positions.firsts, [self._topic])
        dropped = {
            lost_records.Gap(lost_records.ROLLUP, self._topic, record.partition, first)
            for record in skips
            if apply_events.is_gap(record.follows, first := firsts[self._topic, record.partition])
        }
        await lost_records.note(self._database, list(dropped))

    async def _write(self) -> None:
        while True:
            watchdog.idle()
            await self._arrived.wait()
            watchdog.tick()
            batch, acks, self._waiting, self._acks, self._bytes = self._waiting, self._acks, [], [], 0
            self._writing = batch
            self._arrived.clear()
            self._room.set()
            if skips := [record for record in batch if apply_events.is_gap(record.follows, record.offset)]:
                await retry_forever("looking for dropped events", partial(self._note_gaps, skips))
            if not await retry_forever(
                "the rollup", partial(apply_events.apply_batch, self._database, self._topic, batch)
            ):
                # Faust drops buffered records when the group rebalances, and a database can be restored.
                raise RuntimeError("the stream is ahead of the offsets in PostgreSQL, and starts again from them")
            self._writing = []
            ROLLUP_DELAY.observe(max(time.time() - batch[0].timestamp / 1e6, 0))
            for ack in acks:
                ack()
