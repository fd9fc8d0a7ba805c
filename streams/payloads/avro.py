"""Makes values fit an Avro schema. JSON has no bytes, decimals or times, so those may come as text."""

# pyright: basic

import json
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

import fastavro
from pydantic import ConfigDict, TypeAdapter

from ...schemas.errors import InvalidError

_ANY = TypeAdapter(Any)
_BYTES = TypeAdapter(bytes, config=ConfigDict(val_json_bytes="base64"))
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "decimal": Decimal,
    "date": date.fromisoformat,
    **dict.fromkeys(["time-millis", "time-micros"], time.fromisoformat),
    **{f"{zone}timestamp-{unit}": datetime.fromisoformat for zone in ("", "local-") for unit in ("millis", "micros")},
    **dict.fromkeys(["bytes", "fixed"], lambda text: _BYTES.validate_json(json.dumps(text))),
}


def converter(client: Any, schema: Any) -> Callable[[Any], Any]:
    """It raises InvalidError for a field that the schema lacks, which Avro would drop without a word."""
    named: dict[str, Any] = {}
    parsed = _parse(client, schema, named, set())
    return lambda value: _fit(_ANY.dump_python(value), parsed, named)


def _parse(client: Any, schema: Any, named: dict[str, Any], seen: set[str]) -> Any:
    for reference in schema.references or ():
        if reference.name not in seen:
            seen.add(reference.name)
            _parse(client, client.get_version(reference.subject, reference.version).schema, named, seen)
    return fastavro.parse_schema(json.loads(schema.schema_str), named)


def _fit(value: Any, schema: Any, named: dict[str, Any]) -> Any:
    if isinstance(schema, list):
        return _fit_union(value, schema, named)
    if isinstance(schema, str):
        schema = named.get(schema) or {"type": schema}
    kind, value = schema["type"], value.value if isinstance(value, Enum) else value
    if kind == "record" and isinstance(value, Mapping):
        fields = {field["name"]: field["type"] for field in schema["fields"]}
        if unknown := value.keys() - fields.keys():
            raise InvalidError(f"{schema['name']} has no field {min(map(repr, unknown))}")
        return {name: _fit(each, fields[name], named) for name, each in value.items()}
    if kind == "map" and isinstance(value, Mapping):
        return {name: _fit(each, schema["values"], named) for name, each in value.items()}
    if kind == "array" and isinstance(value, list | tuple):
        return [_fit(each, schema["items"], named) for each in value]
    logical = schema.get("logicalType")
    if logical == "decimal" and type(value) in (int, float):
        return Decimal(str(value))
    if kind in ("float", "double") and (isinstance(value, Decimal) or value in ("NaN", "Infinity", "-Infinity")):
        return float(value)
    if isinstance(value, str) and (read := _FROM_TEXT.get(logical or "") or _FROM_TEXT.get(kind)):
        value = read(value)
    if logical in ("timestamp-millis", "timestamp-micros") and isinstance(value, datetime) and not value.tzinfo:
        # fastavro would take it in the time zone of whichever process writes it.
        raise InvalidError(f"the time {value.isoformat()} needs an offset, such as Z or +02:00, or a `tzinfo`")
    return value


def _fit_union(value: Any, branches: list[Any], named: dict[str, Any]) -> Any:
    """The first branch that takes it. Text stays text if a branch allows that."""
    if value is None or (isinstance(value, str) and "string" in branches):
        return value
    refusal: Exception | None = None
    for branch in branches:
        try:
            fitted = _fit(value, branch, named)
        except (ValueError, ArithmeticError) as error:
            refusal = error
            continue
        if fastavro.validate(fitted, _with_names(branch, named), raise_errors=False):
            return fitted
    raise refusal or InvalidError(f"no branch of a union takes a {type(value).__name__} like this")


def _with_names(schema: Any, named: dict[str, Any]) -> Any:
    """A part of a parsed schema, in the form in which fastavro takes a whole one."""
    whole = named.get(schema) or {"type": schema} if isinstance(schema, str) else schema
    return whole | {"__fastavro_parsed": True, "__named_schemas": named}
