"""`anabranch worker`."""

import logging
from collections.abc import Sequence

from ...sdk.app import App, started
from ...store.registry.receivers import Registration
from .. import open_files
from ..platform import Platform
from .execution import log_capture
from .execution.thread_pool import awaitable
from .jobs.claim_loop import JobRunner
from .jobs.run_flow import Flows
from .pipelines.runner import PipelineRunner
from .publisher import KafkaPublisher
from .receivers.calling import Handling
from .receivers.manager import Receivers
from .registering import departments_of, register_app
from .run_until_stopped import work

log = logging.getLogger("anabranch")


async def run_worker(
    platform: Platform, app: App, name: str, groups: Sequence[str], slots: int, *, dev: bool = False
) -> None:
    """With `dev`, the app's versions are active at once, even if newer ones are known."""
    open_files.check_limit(len(app.receivers))
    async with started(app) as hooked:
        await _run(platform, hooked, name, groups, slots, dev=dev)


async def _run(platform: Platform, app: App, name: str, groups: Sequence[str], slots: int, *, dev: bool) -> None:
    publisher = await KafkaPublisher.open(platform, departments_of(app))
    robot = await register_app(platform, app, name, groups, "dev" if dev else "worker")
    handlings = {
        (each.name, each.spec.channel): Handling(
            awaitable(each.handler, each.spec.concurrency), each.parse, each.batch_size
        )
        for each in app.receivers.values()
    }

    def choose(known: Registration) -> Handling | None:
        return None if known.spec.url else handlings.get((known.name, known.channel))

    log_capture.install()
    log.info(
        "robot %s runs flows %s, receivers %s and pipelines %s",
        name,
        list(app.flows),
        list(app.receivers),
        list(app.pipelines),
    )
    jobs = JobRunner(platform, robot, slots, Flows(app.flows, slots, publisher).execute)
    pipelines = [PipelineRunner(each, name, publisher) for each in app.pipelines.values()]
    await work(platform, publisher, jobs, Receivers(publisher, choose), pipelines)
