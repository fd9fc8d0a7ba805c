"""How a trigger's parameters follow its flow from one version to another."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from ..jobs.parameters import takes_value

Schema = dict[str, Any]
_DEPTH = 8


class ParameterChange(BaseModel):
    parameter: str
    change: Literal["removed", "retyped", "added", "restored"]
    old: Any = None
    new: Any = None


class SetAside(BaseModel):
    """A value that a version had no place for."""

    parameter: str
    types: list[str] | None
    value: Any = None


class Values(NamedTuple):
    params: dict[str, Any]
    set_aside: list[SetAside]
    defaulted: list[str]
    """The parameters whose values a version's defaults supplied."""


def follow_values(values: Values, old: Schema, new: Schema) -> tuple[Values, list[ParameterChange], list[str]]:
    """Like `follow`, but what is dropped is set aside, and returns when its name and type do.

    It also returns the parameters that lose a value which somebody chose.
    """
    params, found = follow(values.params, old, new)
    changes = {each.parameter: each for each in found}
    dropped = [each.parameter for each in found if each.change != "added"]
    set_aside = [SetAside(parameter=name, types=_place(old, name), value=values.params[name]) for name in dropped]
    for each in values.set_aside:
        name = each.parameter
        if each.types not in (_place(old, name), _place(new, name)):
            set_aside.append(each)
        elif each.types != _place(old, name) and (name in (*dropped, *values.defaulted) or name not in values.params):
            params[name] = each.value
            changes[name] = ParameterChange(
                parameter=name, change="restored", old=values.params.get(name), new=each.value
            )
    defaulted = [name for name in values.defaulted if name not in changes]
    defaulted += [name for name, each in changes.items() if name in params and each.change != "restored"]
    lost = [name for name in dropped if name not in values.defaulted]
    return Values(params, set_aside, defaulted), list(changes.values()), lost


def follow(params: dict[str, Any], old: Schema, new: Schema) -> tuple[dict[str, Any], list[ParameterChange]]:
    """The parameters for the new JSON Schema. A rename is one name removed and another added.

    A value stays if its type was only widened, or if the new type takes it.
    """
    before, after = _properties(old), _properties(new)
    kept, changes = dict(params), list[ParameterChange]()

    def take_default(name: str) -> Any:
        kept.pop(name, None)
        if "default" in after[name]:
            kept[name] = after[name]["default"]
        return kept.get(name)

    for name, value in params.items():
        if name not in after:
            if name in before or new.get("additionalProperties") is False:
                changes.append(ParameterChange(parameter=name, change="removed", old=kept.pop(name)))
        elif name in before and not _stays(name, value, old, new):
            changes.append(ParameterChange(parameter=name, change="retyped", old=value, new=take_default(name)))
    if any(each.change == "removed" for each in changes):
        for name in [name for name in after if name not in before and name not in params]:
            changes.append(ParameterChange(parameter=name, change="added", new=take_default(name)))
    return kept, changes


def _stays(name: str, value: Any, old: Schema, new: Schema) -> bool:
    before, after = (_types(_properties(each)[name], each) for each in (old, new))
    # As a time, the text "20240101" would be read as so many seconds.
    is_reread = isinstance(value, str) and value.replace(".", "").isdigit() and "string None" not in after
    return before <= after or (takes_value(new, name, value) and not is_reread)


def _place(schema: Schema, name: str) -> list[str] | None:
    """The types of a parameter, none if it is allowed without being declared, and None if it is not allowed."""
    if name in (properties := _properties(schema)):
        return sorted(_types(properties[name], schema))
    return None if schema.get("additionalProperties") is False else []


def _properties(schema: Schema) -> dict[str, Schema]:
    return {name: _as_schema(each) for name, each in _as_schema(schema.get("properties")).items()}


def _as_schema(value: Any) -> Schema:
    return value if hasattr(value, "keys") else {}


def _types(schema: Schema, root: Schema, seen: frozenset[str] = frozenset()) -> frozenset[str]:
    """The kinds of value that it takes. Defaults, bounds and titles are no part of a type."""
    if isinstance(reference := schema.get("$ref"), str):
        if reference in seen or len(seen) >= _DEPTH:
            return frozenset({reference})
        target = root
        for step in reference.split("/")[1:]:
            target = _as_schema(target.get(step))
        return _types(target, root, seen | {reference})
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return frozenset(kind for option in options for kind in _types(_as_schema(option), root, seen))
    named = schema.get("type", "any")
    detail = {
        "string": schema.get("format"),
        "array": sorted(_types(_as_schema(schema["items"]), root, seen)) if schema.get("items") else None,
    }
    return frozenset(f"{kind} {detail.get(kind)}" for kind in ([named] if isinstance(named, str) else named))
