"""Event and database triggers: a task each, in whichever copy of the service holds its lease."""

import asyncio
import logging
from contextlib import aclosing, suppress
from uuid import uuid4

from ...schemas.backoff import backoff
from ...schemas.errors import AnabranchError, UnreachableError
from ...schemas.values.encoding import format_error
from ...store.database import Row
from ...store.triggers import polled_triggers
from ...store.triggers.trigger_rows import read_trigger
from ...streams.background.supervisor import cancel_all, retry_forever
from ..platform import Platform
from .sources import SOURCES

log = logging.getLogger("anabranch")

_LONGEST_PAUSE_SECONDS = 10


class Watching:
    def __init__(self, platform: Platform) -> None:
        self._platform, self._database, self._holder = platform, platform.database, uuid4()
        self._tasks: dict[tuple[int, int], asyncio.Task[None]] = {}

    async def renew(self) -> None:
        held = await polled_triggers.hold(self._database, self._holder)
        for key in self._tasks.keys() - held:
            self._tasks.pop(key).cancel()
        for key in held - self._tasks.keys():
            self._tasks[key] = asyncio.create_task(self._keep_watching(*key))

    async def stop(self) -> None:
        await cancel_all(self._tasks.values())
        with suppress(UnreachableError):
            await polled_triggers.release(self._database, self._holder)

    async def _keep_watching(self, trigger: int, updated: int) -> None:
        failures = 0
        while row := await retry_forever(
            "reading a trigger", lambda: polled_triggers.load(self._database, trigger, updated)
        ):
            try:
                await self._watch(row)
            except Exception as error:
                failures, ours = failures + 1 if row["fault"] else 1, isinstance(error, AnabranchError)
                log.warning("trigger %s failed and will be tried again: %s", row["name"], error, exc_info=not ours)
                with suppress(UnreachableError):
                    await polled_triggers.set_fault(self._database, row, str(error) if ours else format_error(error))
            await asyncio.sleep(min(backoff(0.5, max(failures, 1)), _LONGEST_PAUSE_SECONDS))

    async def _watch(self, row: Row) -> None:
        """Returns when the stored cursor turns out not to be the one that it reads from."""
        trigger, cursor, faulty = read_trigger(row), row["cursor"], row["fault"] is not None
        async with aclosing(SOURCES[trigger.spec.type].read(self._platform, trigger.spec, cursor)) as batches:
            async for arrivals, after in batches:
                if after != cursor and not await polled_triggers.advance(
                    self._database, trigger, cursor, after, arrivals
                ):
                    return
                if faulty:
                    await polled_triggers.set_fault(self._database, row, None)
                cursor, faulty = after, False
