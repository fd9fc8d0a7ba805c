"""What a handler's signature says: a flow's parameters, and how a receiver wants its payloads."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, MutableSequence, Sequence
from copy import copy
from functools import partial
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_json

from ...schemas.errors import InvalidError
from ...schemas.values.encoding import format_validation_error
from ...schemas.values.exact import decode_exactly, may_be_rounded
from ..jobs.context import Message
from .annotations import Annotations, UndefinedNameError, bare

Handler = Callable[..., Any]
Parser = Callable[[bytes | None], Any]
Spec = TypeVar("Spec", bound=BaseModel)

_ADAPTERS = WeakKeyDictionary[Parser, TypeAdapter[Any]]()
_STEP_ARGUMENTS = "params", "cache", "is_last", "task"
_LISTS = list, Sequence, MutableSequence, Collection, Iterable


def make_spec(model: type[Spec], owner: str, /, **fields: Any) -> Spec:
    try:
        return model(**fields)
    except ValidationError as error:
        raise InvalidError(f"{owner}: {format_validation_error(error)}") from None


def is_async(handler: Handler) -> bool:
    return inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__)


class Signature:
    """A handler's arguments, less those that a `partial` has filled. Raises InvalidError if it cannot be a handler."""

    def __init__(self, owner: str, handler: Handler, first: str) -> None:
        self.owner, self.handler = owner, handler
        for function in handler, type(handler).__call__:
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise InvalidError("a handler cannot be a generator: calling one runs none of its code")
        filled = cast(Any, handler).keywords if issubclass(type(handler), partial) else dict[str, Any]()
        try:
            every = _signature(handler).parameters.values()
        except (TypeError, ValueError) as error:
            raise InvalidError(f"{owner} cannot be a handler: {error}") from None
        self.arguments = [each for each in every if each.name not in filled]
        by_name_only = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD
        if not self.arguments or self.arguments[0].kind in by_name_only:
            raise InvalidError(f"{owner} must take {first} as its first argument")
        self.type_of = Annotations(owner, handler).of


class Declarations:
    """A handler's types may be defined further down its module, so its declaration waits for them if it must."""

    def __init__(self) -> None:
        self._waiting: list[Callable[[], None]] = []

    def add(self, declare: Callable[[], None]) -> None:
        """Declarations keep their order."""
        self._waiting.append(declare)
        try:
            self.finish()
        except UndefinedNameError:
            pass
        except BaseException:
            self._waiting.pop(0)
            raise

    def finish(self) -> None:
        """Raises InvalidError if a type is still missing."""
        while self._waiting:
            self._waiting[0]()
            self._waiting.pop(0)


class Parameters:
    """All of a flow's arguments after the job."""

    def __init__(self, signature: Signature) -> None:
        arguments = signature.arguments[1:]
        named = [each for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        # Fields go by aliases, since pydantic reserves names such as `json` and `copy`.
        fields: dict[str, Any] = {f"field_{number}": _field(signature, each) for number, each in enumerate(named)}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in arguments)
        config = ConfigDict(extra="allow" if takes_any else "forbid")
        try:
            self._model: type[BaseModel] = create_model("Parameters", __config__=config, **fields)
            self.schema = self._model.model_json_schema()
        except PydanticUserError as error:
            raise _unusable(signature, error) from None
        self._parse = parser_for(self._model)
        self._names = {field: each.name for field, each in zip(fields, named, strict=True)}
        self.positional = [each.name for each in named if each.kind is each.POSITIONAL_ONLY]

    def parse(self, params: bytes) -> dict[str, Any]:
        """Raises ValidationError for parameters that do not fit."""
        parsed = self._parse(params)
        return {name: getattr(parsed, field) for field, name in self._names.items()} | (parsed.model_extra or {})


def read_receiver(signature: Signature) -> tuple[Parser, bool]:
    """How to parse its payloads, and whether it asks for a list of messages."""
    for each in signature.arguments[1:]:
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise InvalidError(f"{signature.owner} gets the message, and nothing for {each.name!r}")
    message = _required(signature.type_of(signature.arguments[0]))
    if batch := (get_origin(message) or message) in _LISTS:
        message = _required(next(iter(get_args(message)), Any))
    return _parser(signature, get_args(message)[0] if get_origin(message) is Message else Any), batch


def read_step(signature: Signature) -> tuple[Parser, list[int], dict[str, int]]:
    """How to parse its params, and which of params, cache, is_last and task each argument is: by name, or by place.

    The last is for the arguments that must be passed by keyword.
    """
    places, keywords, positional = list[int](), dict[str, int](), True
    for index, each in enumerate(signature.arguments):
        positional = positional and each.kind is not each.KEYWORD_ONLY
        if each.kind is each.VAR_POSITIONAL:
            places += range(index, 3) if positional else ()
        elif index and each.name in _STEP_ARGUMENTS:
            if positional:
                places.append(_STEP_ARGUMENTS.index(each.name))
            else:
                keywords[each.name] = _STEP_ARGUMENTS.index(each.name)
        elif index and (each.default is not each.empty or each.kind is each.VAR_KEYWORD):
            positional = False
        elif index < 3 and positional:
            places.append(index)
        else:
            raise InvalidError(f"{signature.owner} gets {', '.join(_STEP_ARGUMENTS)}, and nothing for {each.name!r}")
    return _parser(signature, signature.type_of(signature.arguments[0])), places, keywords


def parser_for(wanted: Any) -> Parser:
    """It raises ValueError for a payload that does not fit. A record without a value counts as null."""
    if _required(wanted) is bytes:
        return unparsed
    adapter = None if wanted is Any else TypeAdapter[Any](wanted)
    parse = _validator(adapter) if adapter else from_json

    def parser(value: bytes | None) -> Any:
        return parse(b"null" if value is None else value)

    if adapter:
        _ADAPTERS[parser] = adapter
    return parser


def unparsed(value: bytes | None) -> bytes | None:
    return value


def validate_decoded(parser: Parser, value: Any) -> Any:
    """What the parser would make of a payload that has been read from another format than JSON."""
    adapter = _ADAPTERS.get(parser)
    return value if adapter is None else adapter.validate_python(value)


def forbids(parser: Parser, path: str) -> bool:
    """Whether its type refuses every payload with that field. Most types only ignore a field that they lack."""
    if (adapter := _ADAPTERS.get(parser)) is None:
        return False
    steps, payload = tuple(path.split(".")), cast(Any, None)
    for step in reversed(steps):
        payload = {step: payload}
    try:
        adapter.validate_json(to_json(payload))
    except ValidationError as error:
        refused = [each["loc"] for each in error.errors() if each["type"] == "extra_forbidden"]
        return any(place == steps[: len(place)] for place in refused)
    except Exception:  # The type's own validator may raise anything for such a payload.
        return False
    return False


def _validator(adapter: TypeAdapter[Any]) -> Callable[[bytes], Any]:
    if "'type': 'decimal'" not in repr(adapter.core_schema):
        return adapter.validate_json

    def validate(content: bytes) -> Any:
        """pydantic reads a JSON number as a float, even for a Decimal."""
        if may_be_rounded(content) and to_json(exact := decode_exactly(content)) != to_json(from_json(content)):
            return adapter.validate_python(exact)
        return adapter.validate_json(content)

    return validate


def _parser(signature: Signature, wanted: Any) -> Parser:
    try:
        return parser_for(wanted)
    except PydanticUserError as error:
        raise _unusable(signature, error) from None


def _unusable(signature: Signature, error: PydanticUserError) -> InvalidError:
    kind = UndefinedNameError if error.code == "class-not-fully-defined" else InvalidError
    return kind(f"{signature.owner} has a type that cannot be read from JSON: {error.message.partition('. ')[0]}")


def _field(signature: Signature, argument: inspect.Parameter) -> tuple[Any, Any]:
    wanted, default = signature.type_of(argument), argument.default
    if isinstance(default, FieldInfo):
        return Annotated[wanted, Field(alias=argument.name)], copy(default)
    return wanted, Field(alias=argument.name) if default is argument.empty else Field(default, alias=argument.name)


def _required(annotation: Any) -> Any:
    """The type without `| None`."""
    annotation = bare(annotation)
    options = [each for each in get_args(annotation) if each is not type(None)]
    return bare(options[0]) if get_origin(annotation) in (Union, UnionType) and len(options) == 1 else annotation


def _signature(handler: Handler) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # There, reading a signature would evaluate every annotation.
        from annotationlib import Format

        return inspect.signature(handler, annotation_format=Format.FORWARDREF)
    return inspect.signature(handler)
