"""`anabranch serve dispatcher`: it calls ESB flows and HTTP receivers, and does the upkeep."""

import asyncio
import os
import socket
from functools import partial

from ...store.database import Database
from ...store.jobs import leases, search_index
from ...store.kafka import mistakes
from ...store.maintenance import deadlines, frozen_transactions, orphaned_subjobs, retention
from ...store.monitoring import throughput
from ...store.pipelines import batch_leases, task_actions, task_registration
from ...store.queues import held_resources, resource_leases, resources
from ...store.registry import rollbacks, stranded_jobs
from ...store.registry.robots import Robot
from ...streams.background import watchdog
from ...streams.background.supervisor import background, every
from ..alerts import loops as alerts
from ..platform import Platform
from ..topics import manager as tracked_channels
from ..worker.jobs.claim_loop import JobRunner
from ..worker.publisher import KafkaPublisher
from ..worker.receivers.manager import Receivers
from ..worker.run_until_stopped import work
from . import tree_upkeep
from .esb import Scenarios
from .http_calls import Calls
from .http_receivers import handling
from .lost_records import LOOK_SECONDS, Losses

_CALLS_AT_ONCE = 1000
_INBOX_SECONDS = 0.05


async def run_dispatcher(platform: Platform) -> None:
    database, settings, calls = platform.database, platform.settings, Calls(platform.settings)
    publisher = await KafkaPublisher.open(platform)
    robot = Robot(f"(dispatcher {socket.gethostname()}-{os.getpid()})", [], None)
    async with background(
        expiring_leases=every(1, partial(leases.expire, database, settings.lease_seconds)),
        ending_waits_for_retired_receivers=every(1, partial(orphaned_subjobs.abort_waits_for_retired, database)),
        looking_for_lost_records=every(LOOK_SECONDS, Losses(platform).look),
        sampling_backlogs=every(throughput.STEP_SECONDS / 2, partial(throughput.sample_backlogs, database)),
        following_robots_versions=every(1, partial(rollbacks.follow_robots, database)),
        moving_stranded_jobs=every(2, partial(stranded_jobs.move_to_active, database)),
        watching_the_task_inbox=partial(_watch_inbox, database),
        preserving_groups_offsets=every(60, platform.progress.preserve_groups),
        ending_frozen_transactions=every(
            1, partial(frozen_transactions.end_frozen_transactions, database, settings.session_seconds)
        ),
        keeping_pipelines_up=every(0.5, partial(batch_leases.reclaim_and_admit, database, settings.lease_seconds)),
        removing_old_tasks=every(30, partial(task_actions.remove_old, database, settings.retention_days)),
        ringing_alarms=every(0.5, partial(deadlines.enforce, database)),
        noting_rejections=every(0.5, partial(mistakes.note_rejections, database)),
        indexing_sources=every(2, partial(search_index.index_sources, database, {})),
        retiring_old_trees=every(5, partial(retention.retire_old_trees, database, settings)),
        purging_deleted_trees=every(5, retention.Purge(database).step),
        removing_old_bookkeeping=every(60, partial(retention.remove_old_bookkeeping, database, settings)),
        ending_resource_leases=every(1, partial(resource_leases.end_overdue_leases, database)),
        putting_held_resources_back=every(1, partial(held_resources.put_back_old, database)),
        purging_finished_resources=every(5, partial(resources.purge_finished, database)),
        **alerts.loops(platform),
        **tracked_channels.loops(platform),
        **tree_upkeep.loops(platform),
    ):
        jobs = JobRunner(platform, robot, _CALLS_AT_ONCE, Scenarios(database, calls, platform.progress).execute)
        await work(platform, publisher, jobs, Receivers(publisher, partial(handling, calls)))
    await calls.close()


async def _watch_inbox(database: Database) -> None:
    """Wakes the workers for tasks that callers registered by SQL, since those calls cannot notify."""
    while True:
        watchdog.tick()
        await asyncio.sleep(_INBOX_SECONDS if await task_registration.announce_inbox(database) else 1)
