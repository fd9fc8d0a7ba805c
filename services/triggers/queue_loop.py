"""The loop that checks queue triggers: at once on news of their queues, and otherwise when they are due."""

import asyncio

from ...store.queues.notifications import News, NewsFeed, came_due
from ...store.triggers import queue_triggers
from ...store.triggers.due_triggers import BATCH
from ...streams.background import watchdog
from ..platform import Platform

_CALM_SECONDS = 0.1
"""After each round, so that a busy queue's news is taken in batches."""


class QueueWatch:
    def __init__(self, platform: Platform) -> None:
        self._database, self._lease_seconds = platform.database, platform.settings.lease_seconds
        self._changed = set[int | None]()
        self.feed = NewsFeed(self._database, self._receive)

    def _receive(self, news: News) -> None:
        self._changed.add(news.queue)
        self.feed.wake()

    async def run(self) -> None:
        since = await self._database.now()
        while True:
            watchdog.tick()
            since, ripe = await came_due(self._database, since)
            changed, self._changed = self._changed.union(ripe), set[int | None]()
            if changed:
                await queue_triggers.stir(self._database, None if None in changed else set(filter(None, changed)))
            while await queue_triggers.check_due(self._database, self._lease_seconds) == BATCH:
                watchdog.tick()
            await asyncio.sleep(_CALM_SECONDS)
            await self.feed.wait(queue_triggers.WATCH_SECONDS - _CALM_SECONDS)
