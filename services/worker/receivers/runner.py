"""Runs one receiver: from its consumer group, through the executor, to its outcomes."""

import asyncio
import contextlib
from collections.abc import Awaitable
from functools import partial
from typing import Any

from ....schemas.errors import InvalidError, UnreachableError
from ....schemas.jobs.ids import locate
from ....schemas.kafka.records import (
    PRIORITY,
    ROOT,
    RUN,
    SEQ,
    SOURCE,
    Headers,
    Origin,
    Rejection,
    position,
    read_number,
    read_origin,
)
from ....sdk.handlers.signatures import unparsed
from ....store.jobs import adoption
from ....store.kafka import lost_records
from ....store.registry import receivers
from ....store.registry.receivers import Registration
from ....streams.background.supervisor import retry_forever
from ....streams.consuming.group_consumer import GroupConsumer, Hooks, Windows
from ....streams.consuming.read_by_offset import content_of
from ..execution.executor import Executor
from ..execution.throttle import Throttle
from ..publisher import KafkaPublisher
from . import late_writes
from .abort_cache import Aborts
from .calling import Handling
from .decoding import decoded_reader
from .delivery import Delivery, Route
from .filtering import keep_matching
from .mended_payloads import MendedPayloads
from .outcome_reporter import Outcomes
from .pending_retries import PendingRetries
from .poison import Watch
from .positions import find_addresses
from .reading_reports import ReadingReports

_FLUSH_SECONDS = 5
_ZERO = ord("0")
_ASK_SECONDS = 2


class ReceiverRunner:
    _handling: Handling

    def __init__(self, registration: Registration, publisher: KafkaPublisher, aborts: Aborts) -> None:
        self._name, self._registration, self._publisher = registration.name, registration, publisher
        self._channel_topic = publisher.cluster.topic_of(registration)
        self._aborts = aborts
        self._outcomes = Outcomes(publisher, aborts, lambda: self._consumer.notice_settled(), self._is_saturated)
        self._outcomes.freed.on_late = self._check_late_write
        self._executor: Executor[Delivery] | None = None
        self._mended = MendedPayloads(publisher, registration)
        grant = partial(receivers.grant, publisher.database, self._name)
        self.throttle = Throttle(lambda seconds: retry_forever("booking under the rate limit", partial(grant, seconds)))

    def update(self, registration: Registration, handling: Handling, *, aborts_changed: bool) -> None:
        self._registration, self._handling = registration, handling
        self.throttle.set(paused=registration.paused, rate=registration.spec.rate_limit)
        if self._executor:
            self._executor.policy = registration.spec
            if aborts_changed:
                self._executor.stop_unwanted()

    async def run(self) -> None:
        self._topic_id = ""
        if topic := self._registration.topic:
            self._topic_id = (await self._publisher.progress.topic_ids([topic])).get(topic, "")
        hooks = Hooks(
            self._publisher.clock.now, self._deliver, self._drain, self.throttle.confirm_ownership, self._note_gaps
        )
        self._consumer = GroupConsumer(self._publisher.cluster, self._publisher.progress, self._registration, hooks)
        await self._consumer.run()

    def _check_late_write(self, task: Delivery, seconds: float) -> None:
        late_writes.check_soon(self._publisher, self._registration, task, seconds)

    def _is_saturated(self) -> bool:
        return self._executor is not None and self._executor.saturated

    async def _deliver(self, records: list[Any], windows: Windows, run: int) -> None:
        if self._executor is None:  # Of an assignment.
            with contextlib.suppress(UnreachableError, TimeoutError):  # Receivers work on without PostgreSQL.
                async with asyncio.timeout(_ASK_SECONDS):  # `wait_for` can swallow the cancellation that stops us.
                    await self._publisher.clock.outrank_others(self._publisher.database)
                    await self._aborts.refresh(self._publisher.database)
            await self._mended.begin(windows)
        await self._mended.prepare_for(records, windows)
        deliveries = await self._read(records, windows, max(run, self._publisher.clock.least_run))
        if self._registration.key_format != "text" or self._registration.format == "registry":
            await retry_forever("asking the schema registry", partial(self._read_formats, deliveries))
        spec = self._registration.spec
        if self._executor is None:
            size, clock = self._handling.batch_size, self._publisher.clock
            self._executor = Executor(self._call, self._outcomes, spec, clock, self.throttle, size)
            self._watch, self._retries = Watch(self._publisher.database, self._name), PendingRetries()
            self._readings = ReadingReports(self._publisher, self.throttle, self._channel_topic, self._consumer.end_of)
        self._readings.admit(deliveries, windows)
        self._retries.admit(retries := [each for each in deliveries if each.urgency])
        if retries and spec.match:  # It reads the payloads now.
            await self._mended.read_for(retries, windows)
        self._mended.apply(deliveries)
        if spec.match and self._registration.format == "registry":
            read = await decoded_reader(self._publisher.formats, "registry", deliveries)
            deliveries = keep_matching(deliveries, spec, self._outcomes, self._publisher.clock.now(), read)
        elif spec.match:
            deliveries = keep_matching(deliveries, spec, self._outcomes, self._publisher.clock.now())
        await self._watch.admit(deliveries, windows)
        if self._watch.watched:
            self._executor.call = partial(self._watch.call, self._call)
        if retries:
            self._outcomes.guard.admit(deliveries, self._registration.channel)
        if retries and not spec.match:
            self._mended.hold(retries, windows)
        self._executor.submit(deliveries)

    async def _read(self, records: list[Any], windows: Windows, run: int) -> list[Delivery]:
        """Empties the list, so that each record is freed as soon as it is read."""
        routes: dict[tuple[bytes | None, bytes | None], Route] = {}
        deliveries: list[Delivery] = []
        adopted: dict[tuple[int, int], dict[str, bytes | None]] | None = None
        usual: Route | None = None
        usual_origin: Headers = []
        if self._registration.topic:
            records[:] = await self._read_existing(records, windows, run, deliveries)
        records.reverse()
        while records:
            record = records.pop()
            topic, partition, offset = record.topic(), record.partition(), record.offset()
            window = windows[topic, partition]
            if not window.add(offset, len(record)):
                continue
            given: Headers = record.headers() or []
            # Nearly every record has only the three headers that our sources write, and the previous record's source.
            if usual and given[:-1] == usual_origin and topic == self._channel_topic:
                name, written = given[2]
                if name == SEQ and written and written.isdigit() and len(written) < 10 and written[0] != _ZERO:
                    delivery = Delivery(record.key(), record.value(), usual, int(written), run, window, offset)
                    delivery.position = position(partition, offset)
                    deliveries.append(delivery)
                    continue
            try:
                headers = dict(given)
                if ROOT not in headers and topic == self._channel_topic:
                    adopted = await self._adopt([record, *reversed(records)]) if adopted is None else adopted
                    headers = adopted.get((partition, offset), headers)
                origin = headers.get(ROOT), headers.get(SOURCE)
                route = routes.get(origin)
                if route is None:
                    route = routes[origin] = Route(read_origin(*origin), self._name, self._publisher)
                seq = read_number(SEQ, written := headers.get(SEQ))
                delivery = Delivery(record.key(), record.value(), route, seq, run, window, offset)
                if len(given) != 3 or given[0][0] != ROOT or given[2][0] != SEQ or written != b"%d" % seq:
                    delivery.unusual = given
                else:
                    usual, usual_origin = route, given[:2]
                if topic == self._channel_topic:
                    delivery.position = position(partition, offset)
                else:
                    delivery.asked = read_number(RUN, headers.get(RUN))
                    # A retry that is delivered twice must outrank its own first delivery too.
                    delivery.run = max(run, delivery.asked)
                    delivery.urgency = 1 + read_number(PRIORITY, headers.get(PRIORITY, b"5"))
            except InvalidError as error:
                self._outcomes.rejected(Rejection(topic, partition, offset, content_of(record), str(error)), window)
            else:
                deliveries.append(delivery)
        return deliveries

    async def _read_existing(
        self, records: list[Any], windows: Windows, run: int, deliveries: list[Delivery]
    ) -> list[Any]:
        """Adds the records of an existing topic to the deliveries, and returns the others, which are retries."""
        topic, routes = self._channel_topic, dict[tuple[str, str], Route]()
        theirs = {(each.partition(), each.offset()): each for each in records if each.topic() == topic}
        if not theirs:
            return records
        addresses = await find_addresses(self._publisher, self._registration, self._topic_id, list(theirs))
        for (partition, offset), record in theirs.items():
            window, (root, source, seq) = windows[topic, partition], addresses[partition, offset]
            if window.add(offset, len(record)):
                if (route := routes.get((root, source))) is None:
                    origin = Origin(root, source, locate(root, source))
                    route = routes[root, source] = Route(origin, self._name, self._publisher)
                delivery = Delivery(record.key(), record.value(), route, seq, run, window, offset)
                delivery.position, delivery.unusual = position(partition, offset), record.headers() or []
                deliveries.append(delivery)
        return [each for each in records if each.topic() != topic]

    async def _read_formats(self, deliveries: list[Delivery]) -> None:
        """Makes their keys readable, and fetches their schemas.

        The whole receiver waits here while the registry is down. The breaker would blame a message that needs a new
        schema, since those with known ones go on succeeding.
        """
        known, formats = self._registration, self._publisher.formats
        try:
            if known.format == "registry" and (known.spec.match or self._handling.parse is not unparsed):
                await formats.registry.fetch_schemas(each.value for each in deliveries)
            for each in deliveries if known.key_format != "text" else ():
                each.raw_key = getattr(each, "raw_key", each.key)
                each.key = await formats.read_key(known.key_format, each.raw_key)
        except UnreachableError as error:
            await receivers.show_breaker(self._publisher.database, self._name, str(error))
            raise

    async def _note_gaps(self, firsts: dict[tuple[str, int], int]) -> bool:
        try:
            await lost_records.note(
                self._publisher.database, [lost_records.Gap(self._name, *at, n) for at, n in firsts.items()]
            )
        except UnreachableError:
            return False
        return True

    async def _adopt(self, records: list[Any]) -> dict[tuple[int, int], dict[str, bytes | None]]:
        """The headers that the plain records among these lack, if the channel adopts them.

        One with some of our headers is not plain: it is a broken part of another tree.
        """
        places = [
            (record.partition(), record.offset())
            for record in records
            if record.topic() == self._channel_topic
            and {ROOT, SOURCE, SEQ}.isdisjoint(dict[str, Any](record.headers() or ()))
        ]
        adopt = partial(adoption.adopt, self._publisher.database, self._registration.channel, places)
        return {
            place: {ROOT: tree.root.encode(), SOURCE: tree.source.encode(), SEQ: b"%d" % tree.seq}
            for place, tree in zip(places, await retry_forever("adopting records", adopt) or (), strict=False)
        }

    def _call(self, deliveries: list[Delivery]) -> Awaitable[Any]:
        handling, formats, written = self._handling, self._publisher.formats, self._registration.format
        if self._mended.any:  # It may have been mended since it was fetched.
            self._mended.apply(deliveries)
        if handling.batch_size:
            return handling.call_batch(formats, written, deliveries)
        return handling.call(deliveries) if written == "json" else handling.call_decoded(formats, written, deliveries)

    async def _drain(self, seconds: float) -> None:
        executor, self._executor = self._executor, None
        if executor:
            await executor.stop(seconds)
            if seconds:  # Otherwise the partitions were lost, perhaps because a message froze this process.
                await self._watch.leave()
        self._outcomes.guard.clear()
        self._mended.end()
        self.throttle.drop_requirements()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._outcomes.flushed(), _FLUSH_SECONDS)
