"""A flow's parameters, a resource's value and a payload as the fields of a form."""

import re
from typing import Any, NamedTuple

from ...schemas.jobs.parameters import takes_text
from ...schemas.values.encoding import encode
from .export import as_text, members

_VALUE_FIELDS = 50
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
"""What an input would drop or hide."""


class Field(NamedTuple):
    name: str
    kind: str
    """`text` is sent as a string, and `json` as it is typed."""
    value: str
    default: str
    options: list[str]
    required: bool
    about: str
    type: str = "text"
    """Of the HTML input."""


def parameter_fields(schema: dict[str, Any], values: dict[str, Any]) -> list[Field] | None:
    """None if fields cannot say it all, and the parameters must be typed as JSON."""
    properties: dict[str, Any] = schema.get("properties", {})
    if not properties and schema.get("additionalProperties") is not False:
        return None
    fields: list[Field] = []
    for name, declared in properties.items():
        about: dict[str, Any] = {} if isinstance(declared, bool) else declared
        about = schema.get("$defs", {}).get(about.get("$ref", "").rpartition("/")[2], {}) | about
        text = takes_text(schema, declared)
        if text and name in values and not (type(values[name]) is str and values[name] and values[name].isprintable()):
            return None
        options = [True, False] if about.get("type") == "boolean" else about.get("enum", [])
        value = _show(values[name], text) if name in values else ""
        default = _show(about["default"], text) if "default" in about else ""
        note = about.get("description") or about.get("format") or about.get("type") or ""
        required, choices = name in schema.get("required", ()), [_show(option, text) for option in options]
        picker = "date" if about.get("format") == "date" and re.fullmatch(r"(\d{4}-\d\d-\d\d)?", value) else "text"
        fields.append(Field(name, "text" if text else "json", value, default, choices, required, str(note), picker))
    return fields if values.keys() <= properties.keys() else None


def value_fields(value: Any) -> list[Field] | None:
    """A field for each member of a resource's value. None if it must be typed as JSON."""
    fields: list[Field] = []
    for name, raw in (members(value) or {}).items():
        is_text = raw.startswith(b'"')
        if not name or _CONTROL.search(text := as_text(raw) if is_text else raw.decode()):
            return None
        fields.append(Field(name, "string" if is_text else "json", text, "", [], not is_text, ""))
    return fields if 0 < len(fields) <= _VALUE_FIELDS else None


def as_editable(payload: bytes) -> str | None:
    """None for bytes that a text field would not give back as they were."""
    try:
        return None if b"\0" in payload else payload.decode()
    except UnicodeDecodeError:
        return None


def _show(value: Any, plain: bool) -> str:
    return value if plain and isinstance(value, str) else encode(value).decode()
