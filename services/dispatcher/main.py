"""`anabranch serve dispatcher`."""

from functools import partial

from ...store import leases, sweeps
from ...streams.supervision import background, every
from ..platform import Platform


async def run_dispatcher(platform: Platform) -> None:
    database = platform.database
    async with background(
        expiring_leases=every(1, partial(leases.expire, database, platform.settings.lease_seconds)),
        ending_waits_for_retired_receivers=every(1, partial(sweeps.abort_waits_for_retired, database)),
    ):
        platform.ready()
        await platform.stopping.wait()
