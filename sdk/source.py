"""A source subjob, as the code that publishes sees it."""

import asyncio
from collections.abc import Awaitable, Sequence
from difflib import get_close_matches
from typing import Any, Protocol, Self

from ..schemas.errors import (
    AnabranchError,
    ConflictError,
    InvalidError,
    NoReceiverError,
    Skip,
    TooLargeError,
    UnreachableError,
)
from ..schemas.ids import check_source_name, locate
from ..schemas.limits import check_name
from ..schemas.records import ROOT, SEQ, SOURCE, Record, check_size
from ..schemas.values import describe, encode
from .blocking import Blocking

_BUFFER_MESSAGES = 2000
_BUFFER_BYTES = 2_000_000
_QUICK_SECONDS = 0.05
"""Of a source that closes within this time, only the close is reported."""


class Publisher(Protocol):
    """What the worker lends to sources."""

    loop: asyncio.AbstractEventLoop

    def now(self) -> int: ...

    def topic(self, channel: str) -> str: ...

    async def receivers(self, channel: str) -> list[str]: ...

    async def channels(self) -> list[str]:
        """Those that have a receiver."""
        ...

    def send(self, records: Sequence[Record]) -> Awaitable[dict[int, str]]:
        """Resolves to the reason for each record, by its index, that Kafka did not acknowledge."""
        ...

    def report(self, root: int, event: dict[str, Any]) -> Awaitable[None]:
        """Starts sending an event, and resolves once Kafka has it."""
        ...


class Sources:
    """The sources that one run of a job opens."""

    def __init__(self, publisher: Publisher, root: str, prefix: str = "") -> None:
        self.publisher, self.root, self.prefix = publisher, root, prefix
        self.opened: dict[str, Source] = {}
        self.ended = False

    async def end(self) -> int:
        """Fails any source that is still open, waits until Kafka knows of every close, and returns their number."""
        self.ended = True
        leftover = ConflictError("it was still open when its job's code ended")
        for closing in [source.close(leftover) for source in self.opened.values()]:
            await (await asyncio.shield(closing))
        return len(self.opened)


class Source:
    """Use it in `async with`, or in `with` from a plain handler. It closes when the block ends."""

    def __init__(self, sources: Sources, name: str, channel: str) -> None:
        check_source_name(name)
        check_name("channel", channel)
        self.name, self.channel, self.messages = name, channel, 0
        self._sources, self._publisher, path = sources, sources.publisher, sources.prefix + name
        self._place = locate(sources.root, path)
        self._event = {"root": sources.root, "source": path, "channel": channel}
        self._origin = (ROOT, sources.root.encode()), (SOURCE, path.encode())
        self._topic = self._publisher.topic(channel)
        self._receivers: list[str] | None = None
        self._advice = "start a worker that has one, or register one"
        self._buffer: list[Record] = []
        self._buffered_bytes = 0
        self._sending: asyncio.Task[None] | None = None
        self._room = asyncio.Event()
        self._unsent: list[int] = []
        self._failure: AnabranchError | None = None
        self._closing: asyncio.Task[Awaitable[None]] | None = None

    async def publish(self, data: Any, *, key: str | bytes | int | None = None) -> None:
        """Publishes `data` as JSON, or as it is if it is `bytes`. Messages with one key are handled in order.

        It does not wait for Kafka; the end of the block does. Any error here fails the source, even if it is caught.
        """
        if not self._receivers or self._failure or self._closing:
            raise self._refusal()
        try:
            value = data if type(data) is bytes else encode(data)
            raw_key = key if key is None or isinstance(key, bytes) else str(key).encode()
            size = check_size(self.messages, raw_key, value)
        except TooLargeError as error:
            raise self._fail(error) from None
        except ValueError as error:
            raise self._fail(InvalidError(f"message {self.messages} cannot be written as JSON: {error}")) from None
        self._buffer.append((self._topic, raw_key, value, [*self._origin, (SEQ, b"%d" % self.messages)], -1))
        self.messages += 1
        self._buffered_bytes += size
        if self._sending is None:
            self._sending = asyncio.create_task(self._send())
        if len(self._buffer) >= _BUFFER_MESSAGES or self._buffered_bytes >= _BUFFER_BYTES:
            self._room.clear()
            await self._room.wait()

    def close(self, error: BaseException | None) -> asyncio.Task[Awaitable[None]]:
        """Begins to close, once. The task ends when the messages are settled, with the sending of the close."""
        self._closing = self._closing or asyncio.create_task(self._close(error))
        return self._closing

    async def __aenter__(self) -> Self:
        receivers = await self._publisher.receivers(self.channel)
        if not receivers:
            for similar in get_close_matches(self.channel, await self._publisher.channels(), 1):
                self._advice = f"did you mean {similar!r}?"
        if self._sources.ended:
            raise ConflictError(f"source {self.name!r} cannot open: its job's code has ended")
        if self.name in self._sources.opened:
            raise InvalidError(f"this job has already opened a source named {self.name!r}")
        self._sources.opened[self.name], self._receivers, self._started = self, receivers, self._publisher.now()
        opened = self._place.id.root, {"type": "source.opened", "at": self._started, **self._event}
        self._announcing = asyncio.get_running_loop().call_later(_QUICK_SECONDS, self._publisher.report, *opened)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        closing = self.close(error)
        if not isinstance(error, asyncio.CancelledError):
            await asyncio.shield(closing)
            if self._unsent and self._failure and error is None:
                raise self._failure

    def __enter__(self) -> Any:
        return Blocking(self, self._publisher.loop).__enter__()

    def __exit__(self, *exception: object) -> None:
        Blocking(self, self._publisher.loop).__exit__(*exception)

    def _fail(self, error: AnabranchError) -> AnabranchError:
        self._failure = self._failure or error
        return error

    def _refusal(self) -> AnabranchError:
        if self._receivers is None or self._closing:
            return ConflictError(f"source {self.name!r} is not open: publish inside its `with` block")
        return self._failure or self._fail(NoReceiverError(f"channel {self.channel!r} has no receiver: {self._advice}"))

    async def _send(self) -> None:
        while self._buffer:
            records, self._buffer, self._buffered_bytes = self._buffer, [], 0
            first = self.messages - len(records)
            self._room.set()
            if self._unsent:  # After a gap, more messages would break their keys' order.
                self._unsent += range(first, self.messages)
            elif failures := await self._publisher.send(records):
                self._unsent += (first + index for index in failures)
                reason = next(iter(failures.values()))
                self._failure = UnreachableError(f"Kafka did not acknowledge message {min(self._unsent)}: {reason}")
        self._sending = None

    async def _close(self, error: BaseException | None) -> Awaitable[None]:
        if self._sending:
            await self._sending
        self._announcing.cancel()
        error = self._failure or error
        event: dict[str, Any] = {"type": "source.closed", "messages": self.messages, "receivers": self._receivers}
        event |= {"started": self._started, "at": self._publisher.now(), **self._event}
        if error is None or isinstance(error, Skip):
            event["status"] = "done" if error is None else "skipped"
        elif isinstance(error, asyncio.CancelledError):
            event |= {"status": "aborted", "error": "its job was stopped", "unsent": self._unsent}
        else:
            event |= {"status": "error", "error": describe(error), "unsent": self._unsent}
        return self._publisher.report(self._place.id.root, event)
