"""Calls a receiver's handler with its messages."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pydantic import ValidationError

from ....schemas.errors import InvalidError, PermanentError, Unavailable, UnreachableError
from ....schemas.registry.models import Format
from ....schemas.values.encoding import format_validation_error, text_of
from ....sdk.handlers.calling import call_batch_receiver, call_receiver
from ....sdk.handlers.signatures import Parser, unparsed, validate_decoded
from ....sdk.jobs.context import Message
from ....streams.payloads.formats import Formats
from .delivery import Delivery


class Unreadable(PermanentError):
    """The payload is not what the handler takes, so the handler was not called."""


class Handling(NamedTuple):
    handler: Callable[[Any], Awaitable[Any]]
    parse: Parser
    batch_size: int | None = None
    """None if the handler takes one message, and not a list."""

    def _message(self, delivery: Delivery) -> Message:
        try:
            return Message(self.parse(delivery.value), delivery)
        except ValidationError as error:
            raise Unreadable(f"invalid payload: {format_validation_error(error)}") from None
        except ValueError as error:
            raise Unreadable(f"invalid payload: not JSON: {text_of(error)}") from None

    def call(self, deliveries: list[Delivery]) -> Awaitable[Any]:
        return call_receiver(self.handler, self._message(deliveries[0]))

    async def call_decoded(self, formats: Formats, written: Format, deliveries: list[Delivery]) -> Any:
        """`call`, on a channel whose format is not JSON."""
        return await call_receiver(self.handler, await self._decoded(formats, written, deliveries[0]))

    async def call_batch(self, formats: Formats, written: Format, deliveries: list[Delivery]) -> list[Any]:
        """A message that cannot be read fails alone, and the handler gets the others."""
        results: list[Any] = [None] * len(deliveries)
        valid: dict[int, Message] = {}
        for index, each in enumerate(deliveries):
            try:
                valid[index] = self._message(each) if written == "json" else await self._decoded(formats, written, each)
            except Exception as error:  # A model's own validator may raise anything.
                # While the schema registry is down, the whole batch waits. With JSON, a validator raised it.
                if isinstance(error, Unavailable) and written != "json":
                    raise
                results[index] = error
        if valid:
            for index, result in zip(valid, await call_batch_receiver(self.handler, list(valid.values())), strict=True):
                results[index] = result
        return results

    async def _decoded(self, formats: Formats, written: Format, delivery: Delivery) -> Message:
        if self.parse is unparsed:
            return Message(delivery.value, delivery)
        try:
            value = None if delivery.value is None else await formats.read(written, delivery.value)
            return Message(validate_decoded(self.parse, value), delivery)
        except UnreachableError as error:
            raise Unavailable(str(error)) from None
        except ValidationError as error:
            raise Unreadable(f"invalid payload: {format_validation_error(error)}") from None
        except InvalidError as error:
            raise Unreadable(f"invalid payload: {error}") from None
