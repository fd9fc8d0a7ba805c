"""A job's parameters, and its flow's JSON Schema for them."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv6Address
from math import isfinite
from typing import Any
from uuid import UUID

from jsonschema import Draft202012Validator, FormatChecker, SchemaError
from jsonschema.protocols import Validator
from pydantic import AnyUrl, TypeAdapter, ValidationError
from pydantic_core import from_json
from referencing import Registry
from referencing.exceptions import Unresolvable

from ..errors import InvalidError
from ..registry.models import Flow, FlowSpec
from ..values.encoding import clip, encode
from ..values.exact import decode_exactly
from .state import CONCURRENCY_KEY_CHARACTERS, check_concurrency_key

# Each is checked by the parser that a Python flow will use, so that nothing is refused that the flow would take.
_FORMATS: dict[str, type] = {
    "date": date,
    "date-time": datetime,
    "time": time,
    "duration": timedelta,
    "uuid": UUID,
    "uri": AnyUrl,
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
}
_UNUSABLE = Unresolvable, RecursionError, ArithmeticError, ValueError
"""What a schema raises that cannot be applied."""


def check_schema(spec: FlowSpec) -> None:
    try:
        Draft202012Validator.check_schema(spec.parameters)
    except (SchemaError, RecursionError, OverflowError) as error:
        raise InvalidError(f"`parameters` is not a JSON Schema: {clip(str(error).splitlines()[0], 500)}") from None
    check_concurrency_key(spec.concurrency_key, spec.parameters)


def concurrency_key_of(spec: FlowSpec, params: dict[str, Any]) -> str:
    """The job's key as text, which is empty for null. Raises InvalidError for a value that cannot be a key."""
    if (name := spec.concurrency_key) is None:
        return ""
    if name not in (given := with_defaults(spec, params)):
        raise InvalidError(f"params.{name} is missing, and it is the flow's `concurrency_key`")
    if (value := given[name]) is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, str) else encode(value).decode()
    if isinstance(value, dict) or len(text) > CONCURRENCY_KEY_CHARACTERS or min(text, default=" ") < " ":
        raise InvalidError(
            f"params.{name} is the flow's `concurrency_key`, so it cannot be an object, hold a control character "
            f"or be longer than {CONCURRENCY_KEY_CHARACTERS} characters"
        )
    return text


def check_params(flow: Flow, params: dict[str, Any]) -> None:
    """Gives each Decimal, in place, the form that the flow takes. Raises InvalidError unless they then fit the flow."""
    _fit_numbers(flow.parameters, [flow.parameters], params, "params")
    try:
        problem = next(iter(_validator(encode(flow.parameters)).iter_errors(params)), None)
    except _UNUSABLE as error:
        cause = clip(str(error), 200)
        raise InvalidError(f"the `parameters` of flow {flow.name!r} cannot be applied: {cause}") from None
    if problem:
        where = "".join(f".{step}" for step in problem.absolute_path)
        raise InvalidError(f"params{where} of flow {flow.name!r}: {clip(problem.message, 500)}")


def takes_value(schema: dict[str, Any], name: str, value: Any) -> bool:
    """Whether this one parameter may have the value, whatever the others lack."""
    try:
        return not any(each.absolute_path for each in _validator(encode(schema)).iter_errors({name: value}))
    except _UNUSABLE:
        return False


def with_defaults(spec: FlowSpec, params: dict[str, Any]) -> dict[str, Any]:
    properties: dict[str, Any] = spec.parameters.get("properties", {})
    declared = {name: each for name, each in properties.items() if not isinstance(each, bool)}
    return {name: each["default"] for name, each in declared.items() if "default" in each} | params


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> Validator:
    # An empty registry: the default one fetches any URL that a schema refers to.
    return Draft202012Validator(from_json(schema), registry=Registry(), format_checker=_format_checker())


@cache
def _format_checker() -> FormatChecker:
    checker = FormatChecker(formats=())
    for name, kind in _FORMATS.items():

        def fits(value: object, adapter: TypeAdapter[Any] = TypeAdapter(kind)) -> bool:  # noqa: B008
            return not isinstance(value, str) or adapter.validate_json(encode(value)) is not None

        checker.checks(name, ValidationError)(fits)
    return checker


def _fit_numbers(root: dict[str, Any], schemas: list[Any], parent: Any, where: str) -> None:
    """A Decimal stands for a number that a float would round.

    It is passed as text where the flow takes a number or text, as a `Decimal` parameter does, and as a float where
    the flow asks for just that. Anywhere else it is refused.
    """
    steps: Any = parent.items() if hasattr(parent, "items") else enumerate(parent)
    for step, value in steps:
        if isinstance(value, Decimal):
            types = str([each.get("type") for each in _options(root, _inside(root, schemas, step))])
            if "number" not in types or not ("string" in types or isfinite(float(value))):
                raise InvalidError(f"{where}.{step}: {clip(str(value), 50)} would be rounded: send it as a string")
            parent[step] = str(value) if "string" in types else float(value)
        elif type(value) in (dict, list):
            _fit_numbers(root, _inside(root, schemas, step), value, f"{where}.{step}")


def _inside(root: dict[str, Any], schemas: list[Any], step: str | int) -> list[Any]:
    """The schemas of a property or an item."""
    options = _options(root, schemas)
    if isinstance(step, str):
        return [each.get("properties", {}).get(step, each.get("additionalProperties")) for each in options]
    return [(each.get("prefixItems", [])[step:] or [each.get("items")])[0] for each in options]


def _options(root: dict[str, Any], schemas: list[Any]) -> list[dict[str, Any]]:
    """These schemas, and all that they refer to or combine."""
    found: dict[int, dict[str, Any]] = {}
    waiting = list(schemas)
    while waiting:
        if hasattr(each := waiting.pop(), "get") and id(each) not in found:
            found[id(each)] = each
            waiting += [*each.get("anyOf", ()), *each.get("oneOf", ()), *each.get("allOf", ())]
            waiting.append(root.get("$defs", {}).get(each.get("$ref", "").rpartition("/")[2]))
    return list(found.values())


def from_text(schema: dict[str, Any], texts: Mapping[str, str]) -> dict[str, Any]:
    """Parameters as a person types them: text stays text where the flow takes text, and is JSON elsewhere."""
    params: dict[str, Any] = dict(texts)
    for name, text in texts.items():
        if not takes_text(schema, schema.get("properties", {}).get(name)):
            with suppress(ValueError):
                from_json(text, allow_inf_nan=False)
                params[name] = decode_exactly(text)
    _fit_numbers(schema, [schema], params, "params")
    return params


def takes_text(schema: dict[str, Any], parameter: Any) -> bool:
    return any("string" in each.get("type", "") for each in _options(schema, [parameter]))
