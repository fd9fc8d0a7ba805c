"""The types of `sdk/options.py`, written out as a stub and as a section of the SDK's reference page."""

import json
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from ...sdk import options

OPTIONS_STUB = Path(options.__file__).with_suffix(".pyi")

_STUB_START = '''"""The SDK's options, for type checkers. `make reference` generates this file."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from typing import Any, Literal, Required

from pydantic import BaseModel
from typing_extensions import TypedDict

REQUEST_MODELS: dict[Any, type[BaseModel]]'''


def options_stub() -> str:
    lines = [_STUB_START]
    for kind in options.REQUEST_MODELS:
        lines += ["", f"class {kind.__name__}(TypedDict, total=False):"]
        lines += [f"    {key}: {_as_source(hint)}" for key, hint in kind.__annotations__.items()]
    return "\n".join(lines) + "\n"


def options_section() -> Iterator[str]:
    yield from ("", "## Options", "", f"These `TypedDict`s are in `{options.__name__}`. An argument such as")
    yield "`**options: Unpack[StartOptions]` takes the keys of that type as keyword arguments."
    for kind, model in options.REQUEST_MODELS.items():
        yield from ("", f"### `{kind.__name__}`", "", "| Key | Type | Default | Meaning |", "| --- | --- | --- | --- |")
        for key, hint in kind.__annotations__.items():
            field, shown = model.model_fields[key], _as_source(hint).replace("|", r"\|")
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
            yield f"| `{key}` | `{shown}` | {default} | {field.description or ''} |"


def _as_source(hint: Any) -> str:
    """A type as a program would write it. Its `repr` has modules' names, and differs between versions of Python."""
    origin, arguments = get_origin(hint), map(_as_source, get_args(hint))
    if origin in (Union, UnionType):
        return " | ".join(arguments)
    if origin:
        return f"{origin.__name__}[{', '.join(arguments)}]"
    return {NoneType: "None", Ellipsis: "..."}.get(hint) or getattr(hint, "__name__", repr(hint))
