"""A source subjob, as the code that publishes sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from ...schemas.errors import (
    ConflictError,
    InvalidError,
    LeaseLostError,
    NoReceiverError,
    PermanentError,
    Skip,
    TooLargeError,
    UnreachableError,
)
from ...schemas.jobs.ids import check_source_name, locate
from ...schemas.jobs.state import carried
from ...schemas.kafka.events import SourceCheckpoint
from ...schemas.kafka.records import ROOT, SEQ, SOURCE, Headers, Record, Writer, check_size
from ...schemas.limits import MESSAGE_BYTES, check_name
from ...schemas.values.encoding import format_error, members, text_of
from ...schemas.values.exact import encode_exactly, key_bytes
from ...schemas.values.masking import hide_secrets
from ..background import Handle, Tasks
from ..blocking import Blocking
from ..handlers.unfinished import finish_tasks

if TYPE_CHECKING:
    from ..blocking import BlockingSource

Result = TypeVar("Result")
Key = str | bytes | int | Mapping[str, Any]

_BUFFER_MESSAGES = 2000
_BUFFER_BYTES = 2_000_000
_QUICK_SECONDS = 0.05
"""Of a source that publishes nothing and closes within this time, only the close is reported."""


class Publisher(Protocol):
    """What the worker lends to sources."""

    loop: asyncio.AbstractEventLoop

    def now(self) -> int: ...

    def topic(self, channel: str) -> str: ...

    async def receivers(self, channel: str) -> list[str]: ...

    async def writer(self, channel: str) -> Writer | None:
        """None if the channel has the default formats."""
        ...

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

    cursors: Mapping[str, Any] = {}
    """By source name, the last checkpoints of the job's earlier attempts."""
    save_checkpoint: Callable[[SourceCheckpoint], Awaitable[None]] | None = None
    """Only a main job has it."""

    def __init__(self, publisher: Publisher, root: str, prefix: str = "") -> None:
        self.publisher, self.root, self.prefix = publisher, root, prefix
        self.opened: dict[str, Source] = {}
        self.ended = False
        self.succeeded = False
        """The job's code has ended well, so only a source's own status can still show a mistake."""
        self.mistake: str | None = None
        self.tasks = Tasks()
        self.made: list[Source] = []

    async def conclude(self) -> None:
        """For code that has returned: waits for its tasks, and raises PermanentError if a message was not published."""
        try:
            await finish_tasks(self.tasks)
        except ConflictError:
            if not self.mistake:
                raise
        if mistake := self.mistake or next(filter(None, (source.forgotten for source in self.made)), None):
            raise PermanentError(mistake)
        self.succeeded = True

    async def end(self) -> int:
        """Fails any source that is still open, waits until Kafka knows of every close, and returns their number."""
        self.ended = True
        leftover = ConflictError("it was still open when its job's code ended")
        for closing in [source.close(leftover) for source in self.opened.values()]:
            await (await asyncio.shield(closing))
        return len(self.opened)


class Source(Handle):
    """A subjob that publishes to a channel. Use it in `async with`, or in `with` from a plain handler.

    The end of the block waits until Kafka has every message, and raises `UnreachableError` if it does not take one.
    """

    name: str
    channel: str
    messages: int
    """How many it has published so far."""
    cursor: Any
    """Its last checkpoint, of this attempt or an earlier one, as JSON gives it back. It is None before the first."""

    def __init__(self, sources: Sources, name: str, channel: str) -> None:
        check_source_name(name)
        check_name("channel", channel)
        self.name, self.channel, self.messages = name, channel, 0
        self.cursor = sources.cursors.get(name)
        self._sources, self._publisher, path = sources, sources.publisher, sources.prefix + name
        self._place = locate(sources.root, path)
        self._event = {"root": sources.root, "source": path, "channel": channel}
        self._origin = (ROOT, sources.root.encode()), (SOURCE, path.encode())
        self._topic = ""
        self._writer: Writer | None = None
        self._receivers: list[str] | None = None
        self._advice = "start a worker that has one, or register one"
        self._buffer: list[Record] = []
        self._buffered_bytes = 0
        self._sending: asyncio.Task[None] | None = None
        self._room = asyncio.Event()
        self._unsent: list[int] = []
        self._answered = 0
        """Kafka has taken or refused every message below this seq."""
        self._progress, self._checkpointing = asyncio.Event(), asyncio.Lock()
        self._failure: Exception | None = None
        self._closing: asyncio.Task[Awaitable[None]] | None = None
        self._announcing: asyncio.TimerHandle | None = None
        self._announced: Awaitable[None] | None = None
        self._started = 0
        self._block_failed = False
        self._unawaited: list[None] = []
        """An entry for each `publish` that has not begun. Unlike a number, a list is safe to share with threads."""
        sources.made.append(self)

    @property
    def forgotten(self) -> str | None:
        """Names the calls of `publish` that were not awaited, unless the source has failed anyway."""
        if not self._unawaited or self._failure or self._block_failed:
            return None
        return (
            f"source {self.name!r} did not publish {len(self._unawaited):,} of its messages: "
            "write `await source.publish(...)` inside its `async with` block"
        )

    def publish(
        self, data: Any, *, key: Key | None = None, headers: Mapping[str, str | bytes] | None = None
    ) -> Coroutine[Any, Any, None]:
        """Publishes `data` in the channel's format, which is JSON by default, or as it is if it is `bytes`.

        Messages with one key are handled in order. A key may be a mapping if the channel's `key_format` has fields.

        `headers` are added to its Kafka record. Their names cannot begin with `anabranch-`.

        It does not wait for Kafka; the end of the block does. It raises `NoReceiverError` if the channel has no
        receiver, `InvalidError` if the data cannot be written as JSON, `TooLargeError` if the message is too large, and
        `ConflictError` outside the block. Any of these fails the source even if it is caught, and so does a call that
        is not awaited.
        """
        self._unawaited.append(None)
        return self._publish(data, key, headers)

    async def checkpoint(self, cursor: Any) -> None:
        """Returns once Kafka has every message published so far, the tree has counted them, and `cursor` is stored.

        The job's next attempt or retry finds the cursor, which is any JSON of up to 64,000 bytes, in `source.cursor`.
        It raises what `publish` or the end of the block would, `InvalidError` for a bad cursor or a receiver's source,
        and `LeaseLostError` if this run is over. The source then fails, and the earlier checkpoint stands.
        """
        if not (save := self._sources.save_checkpoint):
            raise InvalidError("only a flow's source has checkpoints: a receiver's begins afresh with each attempt")
        try:
            cursor = carried("the cursor", cursor)
        except InvalidError as error:
            raise self._fail(error) from None
        async with self._checkpointing:
            if self._unawaited:
                await asyncio.sleep(0)  # A `publish` that was made into a task has only to begin.
                if forgotten := self.forgotten:
                    raise self._fail(PermanentError(forgotten))
            count = self.messages
            while self._answered < count:
                self._progress.clear()
                await self._progress.wait()
            if not self._receivers or self._failure or self._closing:
                raise self._refusal()
            fields: dict[str, Any] = {"messages": count, "receivers": self._receivers, "cursor": cursor}
            try:
                await save(SourceCheckpoint.model_validate(self._event | fields))
            except LeaseLostError as error:
                raise self._fail(error) from None
            self.cursor = cursor

    async def _publish(self, data: Any, key: Key | None, headers: Mapping[str, Any] | None) -> None:
        self._unawaited.pop()
        if not self._receivers or self._failure or self._closing:
            raise self._refusal()
        try:
            if self._writer:
                raw_key, value = self._writer(data, key)
            else:
                value = data if type(data) is bytes else encode_exactly(data)
                raw_key = None if key is None else key_bytes(key)
            size = check_size(self.messages, raw_key, value)
        except TooLargeError as error:
            raise self._fail(error) from None
        except Exception as error:
            reason = f"message {self.messages} cannot be written{'' if self._writer else ' as JSON'}: {text_of(error)}"
            raise self._fail(InvalidError(reason)) from None
        written: Headers = [*self._origin, (SEQ, b"%d" % self.messages)]
        if headers:
            size = self._add_headers(written, headers, size)
        self._buffer.append((self._topic, raw_key, value, written, -1))
        self.messages += 1
        self._buffered_bytes += size
        if self._sending is None:
            self._sending = _own_task(self._send())
        if len(self._buffer) >= _BUFFER_MESSAGES or self._buffered_bytes >= _BUFFER_BYTES:
            self._room.clear()
            await self._room.wait()

    def _add_headers(self, written: Headers, headers: Mapping[Any, Any], size: int) -> int:
        """Returns the message's size with them."""
        try:
            for name, value in headers.items():
                if not isinstance(name, str) or name.startswith("anabranch-") or not isinstance(value, str | bytes):
                    raise InvalidError(f"{name!r} must not begin with `anabranch-`, and must hold text or bytes")
                written.append((name, raw := value.encode() if isinstance(value, str) else value))
                size += len(name.encode()) + len(raw)
        except Exception as error:
            raise self._fail(InvalidError(f"message {self.messages} has a bad header: {text_of(error)}")) from None
        if size > MESSAGE_BYTES:
            reason = f"message {self.messages} is {size:,} bytes with its headers, and the limit is {MESSAGE_BYTES:,}"
            raise self._fail(TooLargeError(reason))
        return size

    def close(self, error: BaseException | None) -> asyncio.Task[Awaitable[None]]:
        """Begins to close, once. The task ends when the messages are settled, with the sending of the close."""
        if self._closing is None:
            self._block_failed = error is not None and not all(isinstance(each, Skip) for each in members(error))
            self._closing = _own_task(self._close(error))
        return self._closing

    async def __aenter__(self) -> Self:
        if asyncio.get_running_loop() is not self._publisher.loop:
            raise InvalidError(f"source {self.name!r} cannot open in another event loop: make the handler async")
        receivers = await self._publisher.receivers(self.channel)
        self._topic = self._publisher.topic(self.channel)
        if receivers:
            self._writer = await self._publisher.writer(self.channel)
        else:
            for similar in get_close_matches(self.channel, await self._publisher.channels(), 1):
                self._advice = f"did you mean {similar!r}?"
        if self._sources.ended:
            error = ConflictError(f"source {self.name!r} cannot open: its job's code has ended")
            if self._sources.succeeded and self.name not in self._sources.opened:
                self._receivers, self._started, self._failure = [], self._publisher.now(), error
                await (await self.close(error))
            raise error
        if self.name in self._sources.opened:
            raise InvalidError(f"this job has already opened a source named {self.name!r}")
        self._sources.opened[self.name], self._receivers, self._started = self, receivers, self._publisher.now()
        self._announcing = self._publisher.loop.call_later(_QUICK_SECONDS, self._announce)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        refusal = None
        if error is None and self._unawaited:
            await asyncio.sleep(0)  # A `publish` that was made into a task has only to begin.
            refusal = self.forgotten and self._fail(PermanentError(self.forgotten))
        closing = self.close(error)
        if not isinstance(error, asyncio.CancelledError):
            await asyncio.shield(await asyncio.shield(closing))
            if (self._unsent or refusal) and self._failure and error is None:
                raise self._failure

    def __enter__(self) -> "BlockingSource":
        return Blocking(self, self._publisher.loop).__enter__()

    def __exit__(self, *exception: object) -> None:
        Blocking(self, self._publisher.loop).__exit__(*exception)

    def _own_tasks(self) -> Tasks:
        return self._sources.tasks

    def _fail(self, error: Exception) -> Exception:
        self._failure = self._failure or error
        return error

    def _refusal(self) -> Exception:
        if self._receivers is not None and not self._closing:
            advice = f"channel {self.channel!r} has no receiver: {self._advice}"
            return self._failure or self._fail(NoReceiverError(advice))
        error = ConflictError(f"source {self.name!r} is not open: publish inside its `with` block")
        if not (self._failure or self._block_failed):
            self._sources.mistake = self._sources.mistake or str(error)
            if self._sources.succeeded and self._closing:
                # An `error` outranks the `done` that has been reported.
                self._failure, self._closing = error, _own_task(self._close(None))
        return error

    def _announce(self) -> Awaitable[None]:
        if self._announced is None:
            event = {"type": "source.opened", "at": self._started, **self._event}
            self._announced = self._publisher.report(self._place.id.root, event)
        return self._announced

    async def _send(self) -> None:
        await self._announce()  # Or else a killed publisher could leave messages that no tree knows of.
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
            self._answered = first + len(records)
            self._progress.set()
        self._sending = None

    async def _close(self, error: BaseException | None) -> Awaitable[None]:
        if self._sending:
            await self._sending
        if self._announcing:
            self._announcing.cancel()
        error = self._failure or error
        event: dict[str, Any] = {"type": "source.closed", "messages": self.messages, "receivers": self._receivers}
        event |= {"started": self._started, "at": self._publisher.now(), **self._event}
        if error is None or not (self._failure or self._block_failed):
            event["status"] = "done" if error is None else "skipped"
        elif isinstance(error, asyncio.CancelledError):
            event |= {"status": "aborted", "error": "its job was stopped", "unsent": self._unsent}
        else:
            event |= {"status": "error", "error": hide_secrets(format_error(error)), "unsent": self._unsent}
        return self._publisher.report(self._place.id.root, event)


def _own_task(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """Made without the loop's task factory, which would take it for one that the handler started."""
    return asyncio.Task(work)
