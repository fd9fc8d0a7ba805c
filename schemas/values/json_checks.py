"""Refuses JSON that some parser along its way would not take."""

from typing import Any

from pydantic_core import from_json

from ..errors import InvalidError
from ..limits import JSON_DEPTH


def check_json(content: bytes, what: str, depth: int = JSON_DEPTH) -> Any:
    """Returns the parsed value. Raises InvalidError if it is not JSON, or is nested too deeply."""
    too_deep = InvalidError(f"{what} is nested deeper than the limit of {depth} levels")
    try:
        level: list[Any] = [parsed := from_json(content, allow_inf_nan=False)]
    except ValueError as error:
        raise too_deep if "recursion" in str(error) else InvalidError(f"{what} is not JSON: {error}") from None
    if content.count(b"[") + content.count(b"{") <= depth:
        return parsed
    for _ in range(depth):
        level = [child for each in level for child in _children(each) if type(child) in (dict, list)]
    if level:
        raise too_deep
    return parsed


def is_json(content: bytes) -> bool:
    try:
        from_json(content, allow_inf_nan=False)
    except ValueError:
        return False
    return True


def _children(value: Any) -> Any:
    return value.values() if hasattr(value, "values") else value if hasattr(value, "append") else ()
