"""`anabranch serve rollup`: events into PostgreSQL, and the outbox out of it."""

from functools import partial

from ..store.database import Hints
from ..streams.relay import relay
from ..streams.rollup import Rollup
from ..streams.supervision import background
from .platform import Platform


async def run_rollup(platform: Platform) -> None:
    cluster, database = platform.cluster, platform.database
    hints = Hints(database, "anabranch_changed")
    async with background(
        the_rollup=Rollup(cluster, database).run,
        the_relay=partial(relay, cluster, database, hints),
        listening_for_changes=hints.listen,
    ):
        platform.ready()
        await platform.stopping.wait()
