"""Runs one receiver: from its consumer group, through the executor, to its outcomes."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import Any

from pydantic import ValidationError

from ...schemas.errors import InvalidError, PermanentError
from ...schemas.records import PRIORITY, ROOT, RUN, SEQ, SOURCE, Rejection, position, read_number, read_origin
from ...schemas.values import explain
from ...sdk.app import ReceiverDefinition
from ...sdk.handles import Message
from ...store.receivers import Registration
from ...streams.consumer import GroupConsumer, Hooks, Windows
from ...streams.lookup import content_of
from .delivery import Delivery, Route
from .executor import Executor
from .outcomes import Outcomes
from .publisher import KafkaPublisher
from .threads import awaitable

_FLUSH_SECONDS = 5


class ReceiverRunner:
    def __init__(self, definition: ReceiverDefinition, registration: Registration, publisher: KafkaPublisher) -> None:
        self._name, self._spec, self._parse = definition.name, definition.spec, definition.parse
        self._registration, self._publisher = registration, publisher
        self._handler = awaitable(definition.handler, definition.spec.concurrency)
        self._channel_topic = publisher.cluster.data(registration.channel)
        self._outcomes = Outcomes(publisher, lambda: self._consumer.notice_settled())
        self._executor: Executor[Delivery] | None = None

    async def run(self) -> None:
        hooks = Hooks(self._publisher.clock.now, self._deliver, self._drain)
        self._consumer = GroupConsumer(self._publisher.cluster, self._registration, hooks)
        await self._consumer.run()

    def _deliver(self, records: list[Any], windows: Windows, run: int) -> None:
        routes: dict[tuple[bytes | None, bytes | None], Route] = {}
        deliveries: list[Delivery] = []
        for record in records:
            topic, partition, offset, value = record.topic(), record.partition(), record.offset(), record.value()
            window = windows[topic, partition]
            if not window.add(offset, len(record)):
                continue
            try:
                headers: dict[str, bytes | None] = dict(record.headers() or ())
                origin = headers.get(ROOT), headers.get(SOURCE)
                route = routes.get(origin)
                if route is None:
                    route = routes[origin] = Route(read_origin(*origin), self._name, self._publisher)
                delivery = Delivery(record, value, route, read_number(SEQ, headers.get(SEQ)), run, window, offset)
                if topic == self._channel_topic:
                    delivery.position = position(partition, offset)
                else:
                    # A retry that is delivered twice must outrank its own first delivery too.
                    delivery.run = max(run, read_number(RUN, headers.get(RUN)))
                    delivery.urgency = 1 + read_number(PRIORITY, headers.get(PRIORITY, b"5"))
            except InvalidError as error:
                self._outcomes.rejected(Rejection(topic, partition, offset, content_of(record), str(error)), window)
            else:
                deliveries.append(delivery)
        self._executor = self._executor or Executor(self._call, self._outcomes, self._spec, self._publisher.clock)
        self._executor.submit(deliveries)

    def _call(self, delivery: Delivery) -> Awaitable[Any]:
        try:
            data = self._parse(delivery.value)
        except ValidationError as error:
            raise PermanentError(f"invalid payload: {explain(error)}") from None
        except ValueError as error:
            raise PermanentError(f"invalid payload: not JSON: {error}") from None
        return self._handler(Message(data, delivery))

    async def _drain(self, seconds: float) -> None:
        executor, self._executor = self._executor, None
        if executor:
            await executor.stop(seconds)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._outcomes.flushed(), _FLUSH_SECONDS)
