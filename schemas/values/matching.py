"""`match`: which records fire an event trigger, and which messages a receiver is called with."""

from collections.abc import Collection
from itertools import islice
from typing import Annotated, Any, NamedTuple, cast

from pydantic import Field

from ..errors import PermanentError, Skip
from ..limits import Label
from .encoding import clip, encode

Match = Annotated[dict[Label, Any], Field(max_length=100)]
ABOUT_MATCH = "Fields, such as `order.state`, and the value that each must have, or a list of values that it may have."

_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}
_FIELDS_SHOWN = 20
_ADVICE = (
    ". Correct `match`, or list `{}` in the receiver's `skip_if_missing` if such messages are not for it, "
    "and then retry"
)


class _Missing(NamedTuple):
    """A path led to `holder`, which has no field of the next step's name."""

    steps: int
    holder: Any


def exclusion(match: Match, skip_if_missing: Collection[str] | None, record: Any) -> Skip | PermanentError | None:
    """How a receiver ends a message that does not match, or None if it matches.

    The parsed JSON must have every field, with its value. A list matches any of its members, or an equal list.

    A field that is missing, or whose type can never match, may be a mistake in `match`. To skip for that would make a
    tree `done` with nothing delivered, so it is an error unless another field rules the message out.

    A trigger has no `skip_if_missing`. Its topic may mix kinds of record, so an object may lack any field.
    """
    doubt: tuple[str, Any] | None = None
    for path, wanted in match.items():
        if _fits(value := _look_up(record, path), wanted):
            continue
        if type(value) is not _Missing:
            if _is_comparable(value, wanted):
                return Skip(f"`{path}` does not match")
        elif _may_lack(path, value, skip_if_missing):
            return Skip(f"it has no `{path}`")
        doubt = doubt or (path, value)
    if doubt is None:
        return None
    path, value = doubt
    if type(value) is not _Missing:
        return PermanentError(_differs(path, value, match[path]))
    advice = "" if skip_if_missing is None else _ADVICE.format(path)
    return PermanentError(_lacks(path, value) + advice)


def _may_lack(path: str, missing: _Missing, skip_if_missing: Collection[str] | None) -> bool:
    if skip_if_missing is None:
        return missing.holder is None or hasattr(missing.holder, "keys")
    return path in skip_if_missing or (missing.steps > 0 and missing.holder is None)


def match_in_words(match: Match) -> str:
    def values(wanted: Any) -> str:
        return " or ".join(encode(each).decode() for each in _members(wanted) or [wanted])

    return " and ".join(f"{path} is {values(wanted)}" for path, wanted in match.items())


def _look_up(record: Any, path: str) -> Any:
    value: Any = record
    for steps, step in enumerate(path.split(".")):
        if not hasattr(value, "keys") or step not in value:
            return _Missing(steps, value)
        value = value[step]
    return value


def _fits(value: Any, wanted: Any) -> bool:
    return type(value) is not _Missing and (
        _equal(value, wanted) or any(_equal(value, each) for each in _members(wanted))
    )


def _is_comparable(value: Any, wanted: Any) -> bool:
    """Null goes with every type. A list that shares a member with `wanted` may be meant to match by that member."""
    if value is None or not (kinds := _kinds(wanted)) or _kind(value) in kinds:
        return True
    return bool(_members(wanted)) and type(value) is list and not any(_fits(each, wanted) for each in _members(value))


def _kind(value: Any) -> str:
    return _KINDS.get(type(cast(object, value)), "null")


def _kinds(wanted: Any) -> set[str]:
    return {_kind(each) for each in _members(wanted) or [wanted] if each is not None}


def _lacks(path: str, missing: _Missing) -> str:
    holder = f"`{'.'.join(path.split('.')[: missing.steps])}`" if missing.steps else "it"
    if missing.holder is None:
        has = "it is a tombstone or null"
    elif not hasattr(missing.holder, "keys"):
        has = f"{holder} is {_kind(missing.holder)}"
    else:
        names = ", ".join(f"`{clip(name, 50)}`" for name in islice(missing.holder, _FIELDS_SHOWN))
        more = len(missing.holder) - _FIELDS_SHOWN
        has = f"{holder} has {names or 'no fields'}" + (f" and {more:,} more" if more > 0 else "")
    return f"`match` names `{path}`, which this message lacks: {has}"


def _differs(path: str, value: Any, wanted: Any) -> str:
    kinds = " or ".join(sorted(_kinds(wanted)))
    return (
        f"`{path}` is {_kind(value)} in this message, and `match` compares it with {kinds}. "
        "Give `match` a value of the message's type, in a list with the others if the field has several, and then retry"
    )


def _members(wanted: Any) -> list[Any]:
    return cast(list[Any], wanted) if isinstance(wanted, list) else []


def _equal(value: Any, wanted: Any) -> bool:
    """In JSON, `true` is not 1."""
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)
