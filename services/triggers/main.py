"""`anabranch serve triggers`. Any number of copies may run, with no leader."""

from functools import partial

from ...store.database import NotifyListener
from ...store.triggers import firings, job_triggers
from ...streams.background.supervisor import background, every
from ..platform import Platform
from .polling_loop import Watching
from .queue_loop import QueueWatch
from .time_loop import Clockwork


async def run_triggers(platform: Platform) -> None:
    database, watching, queues = platform.database, Watching(platform), QueueWatch(platform)
    endings = NotifyListener(database, "anabranch_follow_ups")
    async with background(
        firing_job_triggers=every(1, partial(job_triggers.fire_due, database), endings.wait),
        listening_for_endings=endings.listen,
        firing_time_triggers=Clockwork(database).run,
        checking_queue_triggers=queues.run,
        listening_for_resources=queues.feed.listen,
        watching_topics_and_tables=every(1, watching.renew),
        removing_old_firings=every(60, partial(firings.forget_old, database, platform.settings.retention_days)),
    ):
        platform.ready()
        await platform.stopping.wait()
    await watching.stop()
