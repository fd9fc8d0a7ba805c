"""An HTTP server on loopback that stands for an ESB or a target system."""

import contextlib
import inspect
import itertools

from aiohttp import web

from anabranch.services.local.processes import free_ports

numbers = itertools.count()


def unique(prefix):
    return f"{prefix}-{next(numbers)}"


class Target:
    """`answer(request, body)` may be async. It gives a status, a JSON body for a 200, or a response."""

    def __init__(self, answer):
        self.answer, self.calls, self._port = answer, [], free_ports(0)[0]
        self.url = f"http://127.0.0.1:{self._port}/hook"

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        return self

    async def __aexit__(self, *_):
        with contextlib.suppress(Exception):
            await self._runner.cleanup()

    async def _handle(self, request):
        body = await request.read()
        self.calls.append((request.headers, body))
        answer = self.answer(request, body)
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, int):
            return web.Response(status=answer)
        return web.json_response(answer) if isinstance(answer, dict) else answer
