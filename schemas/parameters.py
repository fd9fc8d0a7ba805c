"""Checks a job's parameters against its flow's JSON Schema."""

from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.protocols import Validator
from pydantic_core import from_json
from referencing import Registry

from .errors import InvalidError
from .flows import Flow
from .values import clip, encode


def check_params(flow: Flow, params: dict[str, Any]) -> None:
    for problem in _validator(encode(flow.parameters)).iter_errors(params):
        where = "".join(f".{step}" for step in problem.absolute_path)
        raise InvalidError(f"params{where} of flow {flow.name!r}: {clip(problem.message, 500)}")


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> Validator:
    # An empty registry: the default one fetches any URL that a schema refers to.
    return Draft202012Validator(from_json(schema), registry=Registry())
