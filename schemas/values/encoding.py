"""How users' values become bytes and times become numbers, and back."""

from datetime import UTC, datetime, timedelta
from typing import Any, cast

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from ..limits import ERROR_CHARACTERS, RESULT_BYTES
from .exact import encode_exactly

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = 1_000_000
_SHALLOW_BYTES = 300
"""JSON that is no longer cannot be too deep to read."""


def to_time(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=micros)


def to_micros(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1)


def encode(value: Any) -> bytes:
    """JSON that any parser takes, with NaN as the string "NaN". Users' values go through `encode_exactly` instead."""
    return to_json(value, inf_nan_mode="strings")


def decode_nestable(encoded: bytes) -> Any:
    """Raises ValueError for JSON so deep that it could not be read back from inside an event or a reply."""
    return from_json(b"[[[[[%b]]]]]" % encoded)[0][0][0][0][0]


def storable_result(value: Any) -> Any:
    """A handler's work is done by the time it returns, so a result that cannot be kept is described, not raised."""
    return None if value is None else from_json(encode_result(value))


def encode_result(value: Any) -> bytes:
    """The JSON of `storable_result`."""
    try:
        encoded = encode_exactly(value)
        if len(encoded) > RESULT_BYTES:
            return encode({"omitted": f"it is {len(encoded):,} bytes, and the limit is {RESULT_BYTES:,}"})
        if len(encoded) > _SHALLOW_BYTES:
            decode_nestable(encoded)
        return encoded
    except BaseException as error:  # Serialising runs the user's code, which may raise anything.
        return encode({"omitted": clip(f"it is not JSON: {text_of(error)}", 500)})


def clip(text: str, limit: int = ERROR_CHARACTERS) -> str:
    """Text that fits its limit and can be written as UTF-8."""
    if len(text) <= limit and type(text) is str and text.isascii():
        return text
    text = text if len(text) <= limit else f"{text[: limit - 1]}…"
    return text.encode(errors="backslashreplace").decode()


def text_of(error: BaseException) -> str:
    """`str(error)`, for an exception whose `__str__` may itself raise."""
    try:
        return clip(str.__str__(str(error)))
    except BaseException as failure:
        return f"(its text cannot be read: `__str__` raised {type(failure).__name__})"


def members(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, however deeply it nests, or else the exception alone."""
    found, waiting = list[BaseException](), [error]
    while waiting:
        if isinstance(each := waiting.pop(), BaseExceptionGroup):
            waiting += reversed(cast(BaseExceptionGroup[BaseException], each).exceptions)
        else:
            found.append(each)
    return found


def format_error(error: BaseException) -> str:
    """An exception's type and text, or those of a group's members. It never raises."""
    texts = ((type(each).__name__, text_of(each)) for each in members(error))
    return clip("; ".join(dict.fromkeys(f"{name}: {text}" if text else name for name, text in texts)))


def format_validation_error(error: Exception) -> str:
    """What pydantic found wrong and where, on one line, without the input. Any other refusal keeps its own text."""
    if not isinstance(error, ValidationError):
        return text_of(error)
    problems = error.errors(include_url=False, include_input=False)
    lines = [f"{'.'.join(map(str, each['loc']))}: {each['msg'].removeprefix('Value error, ')}" for each in problems[:5]]
    return clip("; ".join(clip(line.removeprefix(": "), 500) for line in lines))
