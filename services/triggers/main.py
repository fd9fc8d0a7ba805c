"""`anabranch serve triggers`. Any number of copies may run, with no leader."""

from functools import partial

from ...store import firings
from ...streams.supervision import background, every
from ..platform import Platform
from .clockwork import Clockwork
from .watching import Watching


async def run_triggers(platform: Platform) -> None:
    database, watching = platform.database, Watching(platform)
    async with background(
        firing_time_triggers=Clockwork(database).run,
        watching_topics_and_tables=every(1, watching.renew),
        removing_old_firings=every(60, partial(firings.forget_old, database, platform.settings.retention_days)),
    ):
        platform.ready()
        await platform.stopping.wait()
    await watching.stop()
