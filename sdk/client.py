"""The HTTP API from Python."""

import asyncio
import threading
from typing import Self

from .access import AccessCalls
from .blocking import Blocking
from .jobs import JobCalls
from .pipelines import PipelineCalls
from .queues import QueueCalls
from .registry import RegistryCalls
from .robots import RobotCalls
from .triggers import TriggerCalls


class Client(
    AccessCalls,
    JobCalls,
    PipelineCalls,
    RegistryCalls,
    RobotCalls,
    QueueCalls,
    TriggerCalls,
):
    """`url` and `token` default to ANABRANCH_URL and ANABRANCH_TOKEN. Use it in `async with`, or `close` it.

    Every refusal raises an `AnabranchError`, whose `code` is the API's.
    """


class BlockingClient(Blocking):
    """`Client` for plain code: the same methods, without `await`. Use it in `with`, or `close` it."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        super().__init__(Client(url, token), asyncio.new_event_loop())
        self._thread = threading.Thread(target=self._loop.run_forever, name="anabranch-client", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.is_closed():
            self._wait(self._target.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
