"""A Kafka record or a table's row as a job's parameters."""

import json
from codecs import BOM_UTF8
from typing import Any

from pydantic_core import from_json

from ..errors import InvalidError
from ..limits import JSON_DEPTH, MESSAGE_BYTES
from ..registry.models import Flow
from ..values.exact import read_number
from .models import Watcher


def params_for(spec: Watcher, flow: Flow, content: bytes) -> dict[str, Any] | None:
    """None if the record does not match. The trigger's own parameters fill in what the record does not have."""
    record, problem = _parse(content.removeprefix(BOM_UTF8))
    if not spec.matches(record):
        if problem and content:
            raise InvalidError(f"`match` cannot be applied, since it is not JSON{problem}")
        return None
    if len(content) > MESSAGE_BYTES:
        raise InvalidError(f"it is larger than the limit of {MESSAGE_BYTES:,} bytes")
    if spec.parameter:
        return spec.params | {spec.parameter: _text(content) if problem else record}
    if not hasattr(record, "keys"):
        raise InvalidError(f"it is not a JSON object{problem}: set `parameter` to pass it whole")
    # A new field or column must not break a flow that has no use for it.
    closed = flow.parameters.get("additionalProperties") is False
    taken = flow.parameters.get("properties", {}) if closed else record
    return spec.params | {name: value for name, value in record.items() if name in taken}


def _parse(content: bytes) -> tuple[Any, str]:
    try:
        # It must still be readable when it is nested in a reply.
        from_json(b"[" * JSON_DEPTH + content + b"]" * JSON_DEPTH, allow_inf_nan=False)
        return json.loads(content, parse_float=_number), ""
    except (ValueError, ArithmeticError) as error:
        return None, f" ({str(error).partition(' at line')[0]})"


def _number(text: str) -> float | str:
    """A decimal that a float would round is passed as text."""
    return number if isinstance(number := read_number(text), float) else text


def _text(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise InvalidError("it is neither JSON nor UTF-8 text") from None
