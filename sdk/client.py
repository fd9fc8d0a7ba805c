"""The HTTP API from Python."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Self

from ..schemas.flows import Flow, Receiver
from ..schemas.jobs import JobInfo, Retried
from ..schemas.paging import Page
from .access import AccessCalls
from .blocking import Blocking


class Client(
    AccessCalls,
):
    """`url` and `token` default to ANABRANCH_URL and ANABRANCH_TOKEN. Use it in `async with`, or `close` it.

    Every refusal raises an `AnabranchError`, whose `code` is the API's.
    """

    async def start(self, flow: str, params: Mapping[str, Any] | None = None, **options: Any) -> JobInfo:
        """Starts a main job. The options are `priority`, `robot`, `group`, `external` and `metadata`."""
        body = {"flow": flow, "params": params or {}, **options}
        return JobInfo.model_validate_json(await self._call("POST", "jobs", body=body))

    async def job(self, job_id: str, *, wait: float = 0) -> JobInfo:
        """The job, once it is final or after `wait` seconds."""
        return JobInfo.model_validate_json(await self._call("GET", "jobs", job_id, query={"wait": wait or None}))

    async def wait(self, job_id: str, timeout: float | None = None) -> JobInfo:
        """The job, once it is final. Raises TimeoutError, saying what it waits for, if that takes too long."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not (job := await self.job(job_id, wait=max(min(deadline - time.monotonic(), 30), 0))).final:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {job_id} is {job.status}, waiting for {'; '.join(job.waiting_for)}")
        return job

    async def jobs(self, **filters: Any) -> AsyncIterator[JobInfo]:
        """Every job that matches, fetched a page at a time."""
        cursor = None
        while True:
            page = await self.job_page(**{"limit": 1000, **filters, "cursor": cursor})
            for job in page.items:
                yield job
            if (cursor := page.next) is None:
                return

    async def job_page(self, **query: Any) -> Page[JobInfo]:
        return Page[JobInfo].model_validate_json(await self._call("GET", "jobs", query=query))

    async def request_data(self, job_id: str) -> bytes:
        """A receiver subjob's payload as it was published, or a main job's parameters."""
        return await self._call("GET", "jobs", job_id, "request")

    async def retry(self, job_id: str, *, force: bool = False, rerun: bool = False) -> Retried:
        body = {"force": force, "rerun": rerun}
        return Retried.model_validate_json(await self._call("POST", "jobs", job_id, "retry", body=body))

    async def report(self, events: Sequence[Mapping[str, Any]]) -> None:
        """Sends events of the Kafka contract, for a scenario or a receiver that runs elsewhere."""
        await self._call("POST", "events", body=events)

    async def flows(self) -> list[Flow]:
        return Page[Flow].model_validate_json(await self._call("GET", "flows")).items

    async def receivers(self) -> list[Receiver]:
        return Page[Receiver].model_validate_json(await self._call("GET", "receivers")).items

    async def put_receiver(self, name: str, *, channel: str, **settings: Any) -> Receiver:
        body = {"channel": channel, **settings}
        return Receiver.model_validate_json(await self._call("PUT", "receivers", name, body=body))

    async def retire_receiver(self, name: str) -> None:
        await self._call("DELETE", "receivers", name)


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
