"""`anabranch serve api`."""

import asyncio
import contextlib
import socket
from collections.abc import Generator

import uvicorn
from fastapi import FastAPI

from ...schemas.errors import SetupError
from ...streams.supervision import background
from ..console.main import add_console
from ..platform import Platform
from . import access, calendars, changes, controls, events, jobs, pipelines, queues, registry, robots, sharing, triggers
from .gate import Gate
from .problems import Problem, handle_errors
from .state import ApiState, State

_SHUTDOWN_SECONDS = 3
_ROUTES = (
    access,
    changes,
    controls,
    calendars,
    events,
    jobs,
    pipelines,
    queues,
    registry,
    robots,
    sharing,
    triggers,
)


def create_api() -> FastAPI:
    api = FastAPI(title="Anabranch", version="1", docs_url=None, redoc_url=None)
    for routes in _ROUTES:
        api.include_router(routes.router, prefix="/api/v1", responses={"4XX": {"model": Problem}})
    api.add_api_route("/healthz", _alive, tags=["probes"])
    api.add_api_route("/readyz", _ready, tags=["probes"])
    add_console(api)
    api.add_middleware(Gate)
    handle_errors(api)
    return api


async def _alive() -> str:
    return "ok"


async def _ready(state: State) -> str:
    await state.database.now()
    return "ok"


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None]:
        """Signals are the platform's."""
        yield


async def run_api(platform: Platform, host: str, port: int) -> None:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port} ({error.strerror}): choose another --port") from None
    api = create_api()
    api.state.shared = state = ApiState(platform)
    config = uvicorn.Config(
        api, log_config=None, log_level="warning", access_log=False, lifespan="on", timeout_keep_alive=75
    )
    config.timeout_graceful_shutdown = _SHUTDOWN_SECONDS
    server = _Server(config)
    async with background(
        waking_waiters=state.waiters.run,
        listening_for_changes=state.waiters.hints.listen,
        measuring_backlogs=state.admission.run,
        waking_robots=state.ready.run,
        listening_for_jobs=state.ready.hints.listen,
    ):
        serving = asyncio.create_task(server.serve([listener]))
        platform.ready()
        await platform.stopping.wait()
        server.should_exit = True
        await serving
