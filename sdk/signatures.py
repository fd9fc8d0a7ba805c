"""What a handler's signature says: a flow's parameters, and how a receiver wants its payloads."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic_core import from_json

from ..schemas.errors import InvalidError
from ..schemas.values import explain

Handler = Callable[..., Any]
Parser = Callable[[bytes | None], Any]
Spec = TypeVar("Spec", bound=BaseModel)

_STEP_ARGUMENTS = "params", "cache", "is_last", "task"


def make_spec(model: type[Spec], owner: str, /, **fields: Any) -> Spec:
    try:
        return model(**fields)
    except ValidationError as error:
        raise InvalidError(f"{owner}: {explain(error)}") from None


def is_async(handler: Handler) -> bool:
    return inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__)


class Parameters:
    """All of a flow's arguments after the job."""

    def __init__(self, flow: str, handler: Handler) -> None:
        arguments = _arguments(handler, f"flow {flow!r} must take the job as its first argument")[1:]
        named = [each for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        # Fields go by aliases, since pydantic reserves names such as `json` and `copy`.
        fields: dict[str, Any] = {
            f"field_{number}": (
                _annotation(handler, each),
                Field(... if each.default is each.empty else each.default, alias=each.name),
            )
            for number, each in enumerate(named)
        }
        takes_any = any(each.kind is each.VAR_KEYWORD for each in arguments)
        config = ConfigDict(extra="allow" if takes_any else "forbid")
        self._model: type[BaseModel] = create_model("Parameters", __config__=config, **fields)
        self._names = {field: each.name for field, each in zip(fields, named, strict=True)}

    def schema(self) -> dict[str, Any]:
        return self._model.model_json_schema()

    def parse(self, params: bytes) -> dict[str, Any]:
        parsed = self._model.model_validate_json(params)
        return {name: getattr(parsed, field) for field, name in self._names.items()} | (parsed.model_extra or {})


def read_receiver(receiver: str, handler: Handler) -> tuple[Parser, bool]:
    """How to parse its payloads, and whether it asks for a list of messages."""
    argument = _arguments(handler, f"receiver {receiver!r} must take the message as its argument")[0]
    message = _annotation(handler, argument)
    if batch := (get_origin(message) or message) in (list, Sequence):
        message = next(iter(get_args(message)), Any)
    return parser_for(next(iter(get_args(message)), Any)), batch


def read_step(step: str, handler: Handler) -> tuple[Parser, list[int]]:
    """How to parse its params, and which of params, cache, is_last and task each argument is: by name, or by place."""
    arguments = _arguments(handler, f"step {step!r} must take the task's params as its first argument")
    places: list[int] = []
    for index, each in enumerate(arguments):
        if each.kind is each.VAR_POSITIONAL:
            places += range(index, 3)
        elif each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            if index and each.name in _STEP_ARGUMENTS:
                places.append(_STEP_ARGUMENTS.index(each.name))
            elif index and each.default is not each.empty:
                break
            elif index < 3:
                places.append(index)
            else:
                raise InvalidError(f"step {step!r} gets {', '.join(_STEP_ARGUMENTS)}, and nothing for {each.name!r}")
    return parser_for(_annotation(handler, arguments[0])), places


def parser_for(wanted: Any) -> Parser:
    """It raises ValueError for a payload that does not fit. A record without a value counts as null."""
    if wanted is bytes:
        return lambda value: value or b""
    parse = from_json if wanted is Any else TypeAdapter(wanted).validate_json
    return lambda value: parse(b"null" if value is None else value)


def _arguments(handler: Handler, complaint: str) -> list[inspect.Parameter]:
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise InvalidError("a handler cannot be a generator: calling one runs none of its code")
    if arguments := list(inspect.signature(handler).parameters.values()):
        return arguments
    raise InvalidError(complaint)


def _annotation(handler: Handler, argument: inspect.Parameter) -> Any:
    if isinstance(argument.annotation, str):
        return get_type_hints(handler, include_extras=True)[argument.name]
    return Any if argument.annotation is argument.empty else argument.annotation
