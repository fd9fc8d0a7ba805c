"""Fails what other workers have handled for a key while a hung thread of this one was still at work on it."""

import asyncio
import logging
from functools import partial

from ....schemas.jobs.tree import Leaf
from ....schemas.kafka.records import stored_key
from ....schemas.values.encoding import SECOND
from ....store.jobs.later_messages import done_since
from ....store.kafka import lost_repeats
from ....store.registry.receivers import Registration
from ....streams.background.supervisor import retry_forever
from ..execution.hung_threads import REMEMBERED, Overwritten
from ..publisher import KafkaPublisher
from .delivery import Delivery

log = logging.getLogger("anabranch")

_REPORT_SECONDS = 1
"""Longer than a worker takes to report a call that has ended."""

_checks: set[asyncio.Task[None]] = set()


def check_soon(publisher: KafkaPublisher, receiver: Registration, task: Delivery, seconds: float) -> None:
    """The task's thread has just returned, so many seconds after its key was freed."""
    log.warning(
        "the thread of subjob %s returned %.0f s after it was cancelled, and may have written", task.id, seconds
    )
    if (key := stored_key(task.key)) is not None and task.first_position >= 0:
        returned = publisher.clock.now()
        # A retry may be meant to write over what came before it.
        since = returned - int(seconds * SECOND) if task.urgency else 0
        hung = Leaf(task.id, key=key, position=task.first_position)
        _checks.add(check := asyncio.create_task(_check(publisher, receiver, hung, since, returned)))
        check.add_done_callback(_checks.discard)


async def _check(publisher: KafkaPublisher, receiver: Registration, hung: Leaf, since: int, returned: int) -> None:
    """It looks again when the calls that were under way must have ended."""
    for pause in _REPORT_SECONDS, receiver.spec.timeout:
        await asyncio.sleep(pause)
        failing = partial(_fail_later, publisher, receiver.channel, hung, since, returned)
        hung.position = await retry_forever("checking for a late write", failing)


async def _fail_later(publisher: KafkaPublisher, channel: str, hung: Leaf, since: int, returned: int) -> int | None:
    """Returns the position up to which the key is dealt with."""
    await publisher.progress.wait_for_rollup()
    found = await done_since(publisher.database, channel, [(hung, returned)])
    later = sorted((each for each in found if (each.started or 0) >= since), key=lambda each: each.position or 0)
    await lost_repeats.fail(publisher.database, later[-REMEMBERED:], str(Overwritten()))
    return later[-1].position if later else hung.position
