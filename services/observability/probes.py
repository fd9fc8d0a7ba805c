"""The internal port. It has threads of its own, so that it can answer for an event loop that stands still."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Coroutine
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypeVar

from prometheus_client import CONTENT_TYPE_LATEST

from ...schemas.errors import AnabranchError, SetupError, UnreachableError
from ...schemas.settings import Settings
from .health import Health

Result = TypeVar("Result")

_PATIENCE_SECONDS = 20
_TEXT = "text/plain; charset=utf-8"


def serve_probes(settings: Settings, health: Health) -> None:
    """Serves until the process ends, if the settings name a port."""
    if settings.probe_port is None:
        return
    loop = asyncio.get_running_loop()

    def ask(question: Coroutine[Any, Any, Result]) -> Result:
        answer = asyncio.run_coroutine_threadsafe(question, loop)
        try:
            return answer.result(_PATIENCE_SECONDS)
        except TimeoutError:
            answer.cancel()
            raise UnreachableError(f"the event loop did not answer in {_PATIENCE_SECONDS} s") from None

    def reply_to(path: str) -> tuple[int, str, bytes]:
        try:
            match path:
                case "/metrics" if not settings.probe_metrics:
                    return 404, _TEXT, b"this port serves /metrics only with ANABRANCH_PROBE_METRICS=true\n"
                case "/metrics":
                    return 200, CONTENT_TYPE_LATEST, ask(health.metrics())
                case "/healthz":
                    health.check_alive()
                case "/readyz":
                    ask(health.check_ready())
                case _:
                    return 404, _TEXT, b"this port has /healthz, /readyz and /metrics\n"
        except AnabranchError as error:
            return 503, _TEXT, f"{error}\n".encode()
        return 200, _TEXT, b"ok\n"

    class Handler(BaseHTTPRequestHandler):
        timeout = _PATIENCE_SECONDS

        def do_GET(self) -> None:
            status, kind, body = reply_to(self.path.partition("?")[0])
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """A line for every probe would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in settings.probe_host else socket.AF_INET

    try:
        server = Server((settings.probe_host, settings.probe_port), Handler)
    except OSError as error:
        where = f"{settings.probe_host}:{settings.probe_port}"
        raise SetupError(f"cannot listen on {where} ({error.strerror}): choose another ANABRANCH_PROBE_PORT") from None
    threading.Thread(target=server.serve_forever, args=[3600], name="probes", daemon=True).start()
