"""`anabranch serve api`."""

import asyncio
import contextlib
import socket
from collections.abc import Generator

import uvicorn
from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST

from ...schemas.errors import SetupError
from ...streams.background.supervisor import background
from ..console.main import add_console
from ..observability.gauges import Gauges
from ..observability.requests import Measured
from ..platform import Platform
from .jobs.long_poll import Waiters
from .middleware import RequestMiddleware
from .permissions import Admin
from .prefix import Prefixed, prefix_in
from .problems import Problem, handle_errors
from .queues import queue_routes
from .routers import routers_in
from .state import ApiState, State

_SHUTDOWN_SECONDS = 3


def create_api(prefix: str = "") -> FastAPI:
    api = FastAPI(title="Anabranch", version="1", docs_url=None, redoc_url=None)
    # Routes are tried in turn, so the busiest come first.
    busiest = queue_routes.router
    for router in [busiest, *(each for each in routers_in("anabranch.services.api") if each is not busiest)]:
        api.include_router(router, prefix="/api/v1", responses={"4XX": {"model": Problem}})
    api.add_api_route("/healthz", _alive, tags=["probes"])
    api.add_api_route("/readyz", _ready, tags=["probes"])
    api.add_api_route("/metrics", _metrics, include_in_schema=False)
    add_console(api)
    api.add_middleware(RequestMiddleware)
    api.add_middleware(Measured)
    api.add_middleware(Prefixed, prefix)
    handle_errors(api)
    return api


async def _metrics(state: State, _: Admin) -> Response:
    """For admins, since it names things of every department."""
    return Response(await state.platform.health.metrics(), media_type=CONTENT_TYPE_LATEST)


async def _alive(state: State) -> str:
    state.platform.health.check_alive()
    return "ok"


async def _ready(state: State) -> str:
    await state.platform.health.check_ready()
    return "ok"


class _Server(uvicorn.Server):
    waiters: Waiters

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None]:
        """Signals are the platform's."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Once no connection is kept alive, so that a released caller asks another copy.
        asyncio.get_running_loop().call_soon(self.waiters.release)
        await super().shutdown(sockets)


async def run_api(platform: Platform, host: str, port: int) -> None:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port} ({error.strerror}): choose another --port") from None
    # Most of the API needs only PostgreSQL, and the console is wanted most when Kafka is away.
    platform.health.needs_kafka = False
    platform.health.gauges = Gauges(platform.database, platform.cluster).read
    api = create_api(prefix_in(platform.settings.url))
    api.state.shared = state = ApiState(platform)
    config = uvicorn.Config(
        api, log_config=None, log_level="warning", access_log=False, lifespan="on", timeout_keep_alive=75
    )
    config.timeout_graceful_shutdown = _SHUTDOWN_SECONDS
    server = _Server(config)
    server.waiters = state.waiters
    async with background(
        waking_waiters=state.waiters.run,
        listening_for_changes=state.waiters.listen,
        measuring_backlogs=state.admission.run,
        waking_robots=state.ready.run,
        listening_for_jobs=state.ready.listener.listen,
    ):
        serving = asyncio.create_task(server.serve([listener]))
        platform.ready()
        await platform.stopping.wait()
        server.should_exit = True
        await serving
