"""The client's calls for jobs."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Self, Unpack
from uuid import uuid4

from ...schemas.errors import BusyError, UnreachableError
from ...schemas.jobs.models import JobInfo, Started, StatusChange
from ...schemas.jobs.operator_models import BulkResult, JobCount, LogEntry, RejectedRecord, Resolved, Retried, Timings
from ...schemas.jobs.trail import Trail
from ...schemas.paging import Page
from ...schemas.values.encoding import format_error
from ..options import (
    BulkOptions,
    JobDict,
    JobFilterOptions,
    JobListOptions,
    MessageDict,
    ReplayOptions,
    StartOptions,
    SubscribeOptions,
)
from ..transport import Repeat, Transport

_RECONNECT_SECONDS = 1.0
_UNCHANGED: Any = object()


class Changes:
    """Status changes, for `async for`. Inside `async with`, it yields every change since the block began."""

    def __init__(self, stream: AsyncGenerator[StatusChange | None]) -> None:
        self._stream = stream

    async def __aenter__(self) -> Self:
        await anext(self._stream)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StatusChange:
        while (change := await anext(self._stream)) is None:
            pass
        return change


class JobCalls(Transport):
    async def start(
        self,
        flow: str,
        params: Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[StartOptions],
    ) -> JobInfo:
        """Starts a main job, and returns it without waiting for it to run.

        Calls with the same `idempotency_key` start one job between them. Raises `FlowNotFoundError` for an unknown
        flow, `InvalidError` if `params` do not fit it, `BusyError` if the backlog is too long, and `KeyReusedError` if
        the key was used for another request.
        """
        body = {"flow": flow, "params": params or {}, **options}
        return await self._ask(JobInfo, "POST", "jobs", body=body, idempotency_key=idempotency_key or uuid4().hex)

    async def start_many(self, requests: Sequence[JobDict], *, idempotency_key: str | None = None) -> list[str]:
        """Starts up to 1,000 main jobs, and returns their ids in the same order.

        If one is refused, none is started, and the error is the one that `start` would raise.
        """
        key = idempotency_key or uuid4().hex
        return (await self._ask(Started, "POST", "jobs", "batch", body=requests, idempotency_key=key)).ids

    async def job(self, job_id: str, *, wait: float = 0) -> JobInfo:
        """Returns the job as soon as it is final, or as it is after `wait` seconds.

        Raises `JobNotFoundError` if there is no such job.
        """
        return await self._ask(JobInfo, "GET", "jobs", job_id, query={"wait": wait or None})

    async def wait(self, job_id: str, timeout: float | None = None) -> JobInfo:
        """Returns the job once it is final, whether it succeeded or not.

        After `timeout` seconds it raises the built-in `TimeoutError`, which says what the job waits for. Raises
        `JobNotFoundError` if there is no such job.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not (job := await self.job(job_id, wait=max(min(deadline - time.monotonic(), 30), 0))).final:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {job_id} is {job.status}, waiting for {'; '.join(job.waiting_for)}")
        return job

    def jobs(self, **filters: Unpack[JobListOptions]) -> AsyncGenerator[JobInfo]:
        """Yields every job that matches the filters. It fetches `limit` of them at a time."""
        return self._each(JobInfo, "jobs", **filters)

    async def job_page(self, **query: Unpack[JobListOptions]) -> Page[JobInfo]:
        """Returns one page of the jobs that match. Pass its `next` as `cursor` to get the following page."""
        return await self._ask(Page[JobInfo], "GET", "jobs", query=query)

    async def count_jobs(self, **filters: Unpack[JobFilterOptions]) -> JobCount:
        """Counts the jobs that match, up to the most that one `bulk` call takes."""
        return await self._ask(JobCount, "GET", "jobs", "count", query=filters)

    async def request_data(self, job_id: str, *, mended: bool = False, decoded: bool = False) -> bytes:
        """Returns a receiver subjob's payload as it was published, or a main job's parameters as JSON.

        With `mended`, it returns the payload that a retry would send: an operator's, if one has mended it. With
        `decoded`, a payload of the format `registry` comes as JSON. Raises
        `JobNotFoundError`, `InvalidError` for a source, and `DataExpiredError` if Kafka no longer has the message.
        """
        query = {"mended": "true" if mended else None, "decoded": "true" if decoded else None}
        return await self._call("GET", "jobs", job_id, "request", query=query)

    async def job_log(self, job_id: str) -> list[LogEntry]:
        """Returns the job's attempts and changes, with who made them.

        Raises `JobNotFoundError` if there is no such job.
        """
        return (await self._ask(Page[LogEntry], "GET", "jobs", job_id, "log")).items

    async def execution_log(self, job_id: str) -> list[LogEntry]:
        """Returns what the job's handler logged or printed. Raises `JobNotFoundError` if there is no such job."""
        return await self._all(LogEntry, "jobs", job_id, "execution-log")

    async def timings(self, job_id: str) -> Timings:
        """Returns how long the job and its receivers took. Raises `JobNotFoundError` if there is no such job."""
        return await self._ask(Timings, "GET", "jobs", job_id, "timings")

    async def records(self, channel: str, key: str, *, history: bool = False) -> Trail:
        """Returns what became of a key's latest message at each receiver, or with `history` of all that are kept.

        Raises `NotFoundError` if there is no such channel.
        """
        return await self._ask(Trail, "GET", "records", query={"channel": channel, "key": key, "history": history})

    async def retry(
        self,
        job_id: str,
        *,
        force: bool = False,
        rerun: bool = False,
        failed_only: bool = False,
        data: Any = _UNCHANGED,
        text: str | None = None,
        idempotency_key: str | None = None,
    ) -> Retried:
        """Runs again whatever has failed in the job and below it. It is repeated only with an `idempotency_key`.

        `rerun` runs the job's own code again even if it did not fail. A receiver subjob can be given a mended payload:
        JSON as `data`, or anything else as `text`. With `failed_only`, it raises `PreconditionFailedError` if the job
        has succeeded, was resolved or is being retried by now.

        Without `force`, it raises `OvertakenError` if a later message of the key has been handled, and
        `AlreadyRetriedError` if the job was retried a moment ago. It also raises `JobNotFoundError`, `DataExpiredError`
        if Kafka no longer has the message, and `NoScenarioError` if the job has no code to run.
        """
        body = {"force": force, "rerun": rerun, "failed_only": failed_only, "text": text}
        body |= {} if data is _UNCHANGED else {"data": data}
        return await self._ask(Retried, "POST", "jobs", job_id, "retry", body=body, idempotency_key=idempotency_key)

    async def resolve(self, job_id: str, comment: str) -> Resolved:
        """Makes the failures of the job and of all below it `skipped`, so that they stop counting.

        It is never repeated. Raises `JobNotFoundError` if there is no such job.
        """
        return await self._ask(Resolved, "POST", "jobs", job_id, "resolve", body={"comment": comment})

    async def abort(self, job_id: str) -> JobInfo:
        """Stops the job and all below it, until somebody retries it.

        A job that has ended stays as it is. Raises `JobNotFoundError` if there is no such job.
        """
        return await self._ask(JobInfo, "POST", "jobs", job_id, "abort", repeat=Repeat.HARMLESS)

    async def set_priority(self, job_id: str, priority: int) -> JobInfo:
        """Changes a main job's priority, and returns the job. Raises `JobNotFoundError` if there is no such job."""
        return await self._ask(JobInfo, "PATCH", "jobs", job_id, body={"priority": priority})

    async def delete(self, job_id: str) -> None:
        """Deletes a job, and aborts what is unfinished in it.

        A deleted subjob still counts in its parents. Raises `JobNotFoundError` if there is no such job.
        """
        await self._call("DELETE", "jobs", job_id)

    async def bulk(
        self,
        action: Literal["retry", "resolve", "abort", "delete", "priority"],
        *,
        idempotency_key: str | None = None,
        **request: Unpack[BulkOptions],
    ) -> BulkResult:
        """Applies one action to many jobs. It is repeated only with an `idempotency_key`.

        Give `ids`, or a `filter` with the `count` that `count_jobs` showed. If more jobs match by now, it raises
        `CountChangedError` and changes nothing.
        """
        body = {"action": action, **request}
        return await self._ask(BulkResult, "POST", "jobs", "bulk", body=body, idempotency_key=idempotency_key)

    async def replay(
        self,
        receiver: str,
        *,
        job_id: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        force: bool = False,
        idempotency_key: str | None = None,
    ) -> JobInfo:
        """Sends a past job's messages, or those of a time range, to one receiver alone, and returns the replay's job.

        Without `force`, a message that a later one of its key has overtaken there is `skipped`. Calls with the
        same `idempotency_key` make one replay between them. Raises `ReceiverNotFoundError`, `JobNotFoundError`, and
        `InvalidError` if the job did not publish to its channel.
        """
        body = {"job_id": job_id, "since": since, "until": until, "force": force}
        key = idempotency_key or uuid4().hex
        return await self._ask(JobInfo, "POST", "receivers", receiver, "replay", body=body, idempotency_key=key)

    async def report(self, events: Sequence[Mapping[str, Any]]) -> None:
        """Sends events of the Kafka contract, for a scenario or a receiver that runs elsewhere.

        All are accepted or none. Raises `InvalidError` for a bad event, `JobNotFoundError` for an unknown root, and
        `LeaseLostError` if an event finishes a run that is over.
        """
        await self._call("POST", "events", body=events, repeat=Repeat.HARMLESS)

    async def publish(
        self, root: str, source: str, channel: str, messages: Sequence[MessageDict], *, first_seq: int = 0
    ) -> None:
        """Publishes messages for a scenario that runs elsewhere, and returns once Kafka has them all.

        Each message has `data` or `text`, and may have a `key`. They are numbered from `first_seq`. Raises
        `JobNotFoundError` for an unknown root, `LeaseLostError` if its run is over, and `NoReceiverError` if the
        channel has no receiver.
        """
        body = {"root": root, "source": source, "channel": channel, "first_seq": first_seq, "messages": messages}
        await self._call("POST", "messages", body=body, idempotency_key=uuid4().hex)

    def rejected(self) -> AsyncGenerator[RejectedRecord]:
        """Yields the Kafka records that could not be understood, the newest first."""
        return self._each(RejectedRecord, "rejected")

    async def replay_rejected(self, record_id: str, **mending: Unpack[ReplayOptions]) -> None:
        """Puts a rejected record back on its topic, with a mended value or headers if they are given.

        It is never repeated. Raises `NotFoundError` if there is no such record.
        """
        await self._call("POST", "rejected", record_id, "replay", body=mending)

    async def discard_rejected(self, record_id: str) -> None:
        """Deletes a rejected record. Raises `NotFoundError` if there is none."""
        await self._call("DELETE", "rejected", record_id)

    def subscribe(self, **filters: Unpack[SubscribeOptions]) -> Changes:
        """Follows the status changes that match, and yields each at least once.

        Once it has connected, it reconnects without a limit and goes on where it was. It raises the API's error if the
        changes since then are no longer there.
        """
        return Changes(self._follow(filters))

    async def _follow(self, filters: Mapping[str, Any]) -> AsyncGenerator[StatusChange | None]:
        """Yields None whenever its position is known, the first time before any change."""
        import aiohttp

        headers: dict[str, str] = {}
        while True:
            try:
                # Once it has a position, this loop waits for the API without a limit.
                repeat = Repeat.NEVER if headers else Repeat.SAME_ANSWER
                response, _ = await self._request(
                    "GET", "changes", query=filters, headers=headers, stream=True, repeat=repeat
                )
                assert response
                async with response:
                    async for line in response.content:
                        if line.startswith(b"data: ") and line.endswith(b"\n"):
                            yield StatusChange.model_validate_json(line[6:])
                        elif line.startswith(b"id: ") and line.endswith(b"\n"):
                            headers["Last-Event-ID"] = line[4:-1].decode()
                            yield None
                if filters.get("wait") is not None:
                    return
            except (aiohttp.ClientError, TimeoutError) as error:
                if not headers:
                    raise UnreachableError(f"the API at {self.url} (ANABRANCH_URL): {format_error(error)}") from error
            except (UnreachableError, BusyError):
                if not headers:
                    raise
            await asyncio.sleep(_RECONNECT_SECONDS)
