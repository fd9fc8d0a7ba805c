"""Keeps a process's receivers in step with their registrations: new, changed, paused and retired ones."""

import asyncio
import logging
from collections.abc import Callable

from ....store.registry import receivers
from ....store.registry.receivers import Registration
from ....streams.background.supervisor import background, retry_forever
from ...observability.tracing import traced_handler
from ..publisher import KafkaPublisher
from .abort_cache import Aborts
from .calling import Handling
from .runner import ReceiverRunner

log = logging.getLogger("anabranch")

FOLLOW_SECONDS = 0.5


class Receivers:
    """`choose` says how this process handles a receiver's messages, or None if it is not its to run."""

    def __init__(self, publisher: KafkaPublisher, choose: Callable[[Registration], Handling | None]) -> None:
        self._publisher, self._database, self._choose = publisher, publisher.database, choose
        self._aborts = Aborts()
        self._running: dict[tuple[str, int, int | None], tuple[ReceiverRunner, asyncio.Event]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._draining = False

    async def follow(self) -> None:
        """One look at the registrations and the aborts."""
        mine = {
            (known.name, known.registered, handling.batch_size): (known, handling)
            for known in await receivers.current(self._database)
            if not known.spec.group and (handling := self._choose(known))
        }
        if mine:
            await self._aborts.refresh(self._database)
        news = self._aborts.take_news()
        for key in self._running.keys() - mine.keys():
            log.warning("receiver %s was retired or changed, and stops running here as it was", key[0])
            self._running.pop(key)[1].set()
        for key, (known, handling) in mine.items():
            if key not in self._running and not self._draining:
                self._running[key] = ReceiverRunner(known, self._publisher, self._aborts), asyncio.Event()
                self._tasks.add(task := asyncio.create_task(self._run(known.name, *self._running[key])))
                task.add_done_callback(self._tasks.discard)
            if key in self._running:
                traced = handling._replace(handler=traced_handler(known.name, handling.handler))
                self._running[key][0].update(known, traced, aborts_changed=news)
        for (name, *_), (runner, _) in list(self._running.items()):
            if cause := runner.throttle.breaker.cause:
                await receivers.show_breaker(self._database, name, cause)

    async def start(self) -> None:
        await retry_forever("reading the receivers", self.follow)

    async def drain(self) -> None:
        self._draining = True
        for _, over in self._running.values():
            over.set()
        await asyncio.gather(*self._tasks)

    async def _run(self, name: str, runner: ReceiverRunner, over: asyncio.Event) -> None:
        async with background(**{f"receiver {name}": runner.run}):
            await over.wait()
