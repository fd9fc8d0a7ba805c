"""Keeps a dispatcher's loops in step with the tracked channels that it holds the lease of."""

import secrets
from collections import defaultdict
from collections.abc import Hashable
from contextlib import AsyncExitStack, suppress
from functools import partial

from ...schemas.errors import AnabranchError, UnreachableError
from ...store.maintenance.retention import micros_of_days
from ...store.registry import receivers
from ...store.registry.receivers import Registration
from ...store.topics import segments, settling, tracking
from ...streams.background.supervisor import Loop, background, every
from ..platform import Platform
from .observer import Observer
from .tracker import Tracker, grow_retry_topics
from .unread import settle_passed

_FOLLOW_SECONDS = 0.5
_UPKEEP_SECONDS = 3


def loops(platform: Platform) -> dict[str, Loop]:
    age = micros_of_days(platform.settings.retention_days)
    return {
        "tracking_channels": _Channels(platform).run,
        "removing_old_spans": every(60, partial(segments.remove_old, platform.database, age)),
    }


class _Channels:
    def __init__(self, platform: Platform) -> None:
        self._platform, self._database, self._holder = platform, platform.database, secrets.token_hex(8)
        self._readers: defaultdict[str, list[Registration]] = defaultdict(list)
        self._running: dict[Hashable, AsyncExitStack] = {}

    async def run(self) -> None:
        try:
            await every(_FOLLOW_SECONDS, self._follow)()
        finally:
            while self._running:
                await self._running.popitem()[1].aclose()

    async def _follow(self) -> None:
        readers: defaultdict[str, list[Registration]] = defaultdict(list)
        for each in await receivers.current(self._database):
            if each.is_tracked:
                readers[each.channel].append(each)
        self._readers = readers
        wanted: dict[Hashable, dict[str, Loop]] = {}
        for channel in await tracking.lease(self._database, readers, self._holder):
            mine = partial(self._readers_of, channel)
            wanted[channel] = {
                "tracking_a_channel": partial(self._showing, channel, None, Tracker(self._platform, channel, mine).run),
                "tidying_a_channel": every(_UPKEEP_SECONDS, partial(self._tidy, channel)),
            }
            for each in mine():
                wanted[each.name, each.registered, each.spec.model_dump_json()] = self._loops_of(each)
        for key in self._running.keys() - wanted.keys():
            await self._running.pop(key).aclose()
        for key in wanted.keys() - self._running.keys():
            self._running[key] = AsyncExitStack()
            await self._running[key].enter_async_context(background(**wanted[key]))

    def _readers_of(self, channel: str) -> list[Registration]:
        return self._readers.get(channel, [])

    def _loops_of(self, receiver: Registration) -> dict[str, Loop]:
        if not receiver.spec.group:
            return {"finding_unread_records": every(_UPKEEP_SECONDS, partial(settle_passed, self._platform, receiver))}
        observe = Observer(self._platform, receiver).run
        return {"observing_a_group": partial(self._showing, receiver.channel, receiver.name, observe)}

    async def _tidy(self, channel: str) -> None:
        await settling.remove_passed_segments(self._database, channel)
        await grow_retry_topics(self._platform, self._readers_of(channel))

    async def _showing(self, channel: str, receiver: str | None, loop: Loop) -> None:
        """What stops the loop, such as a missing topic or an ACL, is shown on the receivers that wait for it."""
        try:
            await loop()
        except AnabranchError as error:
            with suppress(UnreachableError):
                for name in [receiver] if receiver else [each.name for each in self._readers_of(channel)]:
                    await receivers.show_breaker(self._database, name, str(error))
            raise
