"""An app: the flows and receivers that a worker runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ..schemas.errors import InvalidError
from ..schemas.flows import FlowSpec, ReceiverSpec
from ..schemas.limits import check_name
from ..schemas.values import explain
from .signatures import Handler, Parameters, Parser, payload_parser

Function = TypeVar("Function", bound=Handler)
Spec = TypeVar("Spec", bound=BaseModel)


@dataclass(frozen=True)
class FlowDefinition:
    name: str
    handler: Handler
    parameters: Parameters
    spec: FlowSpec


@dataclass(frozen=True)
class ReceiverDefinition:
    name: str
    handler: Handler
    parse: Parser
    spec: ReceiverSpec


class App:
    """Any handler may be async or plain; a plain one runs in a thread. The decorators return it unchanged."""

    def __init__(self) -> None:
        self.flows: dict[str, FlowDefinition] = {}
        self.receivers: dict[str, ReceiverDefinition] = {}

    def flow(self, name: str, *, max_attempts: int = 1) -> Callable[[Function], Function]:
        """Declares a flow. Its first argument is the `Job`, and the others are its parameters.

        Give `max_attempts` above 1 only if it is safe to run the flow again from its start.
        """
        _check_new("flow", name, self.flows)

        def declare(handler: Function) -> Function:
            parameters = Parameters(name, handler)
            spec = _spec(FlowSpec, name, parameters=parameters.schema(), max_attempts=max_attempts)
            self.flows[name] = FlowDefinition(name, handler, parameters, spec)
            return handler

        return declare

    def receiver(
        self,
        name: str,
        *,
        channel: str,
        concurrency: int = 64,
        max_attempts: int = 3,
        backoff: float = 1.0,
        timeout: float = 300.0,
    ) -> Callable[[Function], Function]:
        """Declares a receiver, which is called with each `Message` of the channel.

        `concurrency` is per worker. `backoff` is the seconds before the second attempt, and doubles from there.
        """
        _check_new("receiver", name, self.receivers)
        check_name("channel", channel)
        options = {"concurrency": concurrency, "max_attempts": max_attempts, "backoff": backoff, "timeout": timeout}
        spec = _spec(ReceiverSpec, name, channel=channel, **options)

        def declare(handler: Function) -> Function:
            self.receivers[name] = ReceiverDefinition(name, handler, payload_parser(name, handler), spec)
            return handler

        return declare


def _check_new(what: str, name: object, known: dict[str, Any]) -> None:
    if not isinstance(name, str):
        raise InvalidError(f'a {what} needs a name: write `@app.{what}("name")`')
    check_name(what, name)
    if name in known:
        raise InvalidError(f"this app already has a {what} named {name!r}")


def _spec(model: type[Spec], name: str, /, **fields: Any) -> Spec:
    try:
        return model(**fields)
    except ValidationError as error:
        raise InvalidError(f"{name}: {explain(error)}") from None
