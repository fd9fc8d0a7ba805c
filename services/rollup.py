"""`anabranch serve rollup`: events into PostgreSQL, and the outbox out of it."""

from functools import partial

from ..store.maintenance.frozen_transactions import end_frozen_transactions
from ..streams.background.supervisor import background, every
from ..streams.rollup.outbox_relay import Relay
from ..streams.rollup.writer import Rollup
from .platform import Platform


async def run_rollup(platform: Platform) -> None:
    cluster, database, seconds = platform.cluster, platform.database, platform.settings.session_seconds
    async with background(
        the_rollup=Rollup(cluster, database).run,
        the_relay=Relay(cluster, database).run,
        ending_frozen_transactions=every(1, partial(end_frozen_transactions, database, seconds)),
    ):
        platform.ready()
        await platform.stopping.wait()
