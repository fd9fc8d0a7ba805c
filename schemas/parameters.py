"""A job's parameters, and its flow's JSON Schema for them."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from pydantic_core import from_json
from referencing import Registry
from referencing.exceptions import Unresolvable

from .errors import InvalidError
from .flows import Flow, FlowSpec
from .values import clip, encode


def check_schema(spec: FlowSpec) -> None:
    try:
        Draft202012Validator.check_schema(spec.parameters)
    except (SchemaError, RecursionError, OverflowError) as error:
        raise InvalidError(f"`parameters` is not a JSON Schema: {clip(str(error).splitlines()[0], 500)}") from None


def check_params(flow: Flow, params: dict[str, Any]) -> None:
    try:
        problem = next(iter(_validator(encode(flow.parameters)).iter_errors(params)), None)
    except (Unresolvable, RecursionError, ArithmeticError, ValueError) as error:
        raise InvalidError(
            f"the `parameters` of flow {flow.name!r} cannot be applied: {clip(str(error), 200)}"
        ) from None
    if problem:
        where = "".join(f".{step}" for step in problem.absolute_path)
        raise InvalidError(f"params{where} of flow {flow.name!r}: {clip(problem.message, 500)}")


def with_defaults(spec: FlowSpec, params: dict[str, Any]) -> dict[str, Any]:
    properties: dict[str, Any] = spec.parameters.get("properties", {})
    declared = {name: each for name, each in properties.items() if not isinstance(each, bool)}
    return {name: each["default"] for name, each in declared.items() if "default" in each} | params


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> Validator:
    # An empty registry: the default one fetches any URL that a schema refers to.
    return Draft202012Validator(from_json(schema), registry=Registry())


def from_text(schema: dict[str, Any], texts: Mapping[str, str]) -> dict[str, Any]:
    """Parameters as a person types them: text stays text where the flow takes text, and is JSON elsewhere."""
    params: dict[str, Any] = dict(texts)
    for name, text in texts.items():
        if not takes_text(schema, schema.get("properties", {}).get(name)):
            with suppress(ValueError):
                params[name] = from_json(text, allow_inf_nan=False)
    return params


def takes_text(schema: dict[str, Any], parameter: Any) -> bool:
    if not hasattr(parameter, "get"):
        return False
    options: list[Any] = [parameter, *parameter.get("anyOf", ())]
    named = [each["$ref"].rpartition("/")[2] for each in options if hasattr(each, "get") and "$ref" in each]
    options += [schema.get("$defs", {}).get(name) for name in named]
    return any("string" in each.get("type", "") for each in options if hasattr(each, "get"))
