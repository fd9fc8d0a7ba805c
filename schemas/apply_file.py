"""The file that `anabranch apply` takes: YAML, checked whole, with the line of every fault."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from .alerts import AlertSpec
from .calendars.models import CalendarSpec
from .errors import InvalidError
from .limits import check_name
from .queues.models import QueueSettings
from .registry.models import Auth, ChannelSpec, FlowSpec, ReceiverSpec, Url
from .triggers.models import TRIGGER_SPEC, TRIGGER_TYPES
from .values.encoding import clip
from .values.exact import refuse_rounding


class EsbFlow(FlowSpec):
    """A robot's flow is registered by its worker, which would undo what a file said."""

    url: Url  # pyright: ignore[reportIncompatibleVariableOverride, reportGeneralTypeIssues]


_MODELS: dict[str, type[BaseModel]] = {
    "calendars": CalendarSpec,
    "queues": QueueSettings,
    "flows": EsbFlow,
    "channels": ChannelSpec,
    "receivers": ReceiverSpec,
    "alerts": AlertSpec,
}
SECTIONS: dict[str, TypeAdapter[Any]] = {name: TypeAdapter(model) for name, model in _MODELS.items()} | {
    "triggers": TRIGGER_SPEC
}
"""In the order in which they are applied: a trigger names the others."""


class Entry(NamedTuple):
    section: str
    name: str
    line: int
    spec: BaseModel

    @property
    def title(self) -> str:
        return f"{self.section.removesuffix('s')} {self.name}"


class _Loader(yaml.SafeLoader):
    """Scalars as YAML 1.2 reads them. By 1.1, `17:30` is 1050, the country `NO` is false and `010` is 8."""

    yaml_implicit_resolvers: Any = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys: set[str] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in keys:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                key.tag = "tag:yaml.org,2002:str"
                keys.add(key.value)
        # A merge rewrites the node, whose own keys would then look doubled if it is merged in turn.
        return super().construct_mapping(yaml.MappingNode(node.tag, list(node.value), node.start_mark), deep)

    def construct_fraction(self, node: yaml.ScalarNode) -> float:
        try:
            return refuse_rounding(node.value)
        except ValueError as error:
            raise yaml.MarkedYAMLError(problem=str(error), problem_mark=node.start_mark) from None


_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_fraction)

for _tag, _pattern in {
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(?:0|[1-9][0-9]*)",
    "float": r"[-+]?(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?",
    "null": "~|null|Null|NULL|",
    "merge": "<<",
}.items():
    _resolver = f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$")
    _Loader.yaml_implicit_resolvers.setdefault(None, []).append(_resolver)


def read_manifest(text: str, file: str) -> list[Entry]:
    root, data = _parse(text, file)
    entries, faults = list[Entry](), list[tuple[int, str]]()

    def fault(path: Sequence[object], problem: str) -> None:
        faults.append((_line(root, path), problem))

    for section, named in data.items():
        if section not in SECTIONS:
            fault([section], _unknown(section, SECTIONS))
        elif named is not None and not hasattr(named, "items"):
            fault([section], f"`{section}` must map each name to its settings")
    for section, adapter in SECTIONS.items():
        for name, settings in data[section].items() if hasattr(data.get(section), "items") else ():
            try:
                check_name(section.removesuffix("s"), name)
                spec = adapter.validate_python({} if settings is None else settings)
                entries.append(Entry(section, name, _line(root, [section, name]), spec))
            except ValidationError as error:
                for problem in error.errors(include_url=False, include_input=False):
                    path, words = _explain(section, problem)
                    fault([section, name, *path], f"{section}.{name}: {words}")
            except InvalidError as error:
                fault([section, name], str(error))
    if faults:
        raise InvalidError("\n".join(f"{file}, line {line}: {clip(words, 500)}" for line, words in sorted(faults)[:20]))
    return entries


def _parse(text: str, file: str) -> tuple[yaml.Node, dict[str, Any]]:
    try:
        loader: Any = _Loader(text)
        root = loader.get_single_node()
        data = root and loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        words = ", ".join(filter(None, (error.context, error.problem)))
        hint = " (put quotes around a value that begins with *)" if "alias" in words else ""
        raise InvalidError(f"{file}{line}: {words}{hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidError(f"{file} is not YAML: {error}") from None
    if not hasattr(data, "items"):
        raise InvalidError(f"{file} must have one or more of the sections {', '.join(SECTIONS)}")
    return root, data


def _explain(section: str, problem: Mapping[str, Any]) -> tuple[list[object], str]:
    path: list[object] = list(problem["loc"])
    if section == "triggers" and not path:
        return ["type"], f"`type` must be one of {', '.join(TRIGGER_TYPES)}"
    model = TRIGGER_TYPES[str(path.pop(0))] if section == "triggers" else _MODELS[section]
    if problem["type"] == "extra_forbidden":
        return path, _unknown(str(path[-1]), (Auth if len(path) > 1 else model).model_fields)
    where = f"{'.'.join(map(str, path))}: " if path else ""
    return path, where + problem["msg"].removeprefix("Value error, ")


def _unknown(key: str, known: Mapping[str, object]) -> str:
    close = get_close_matches(key.lower(), known, 1)
    return f"unknown key {key!r}: " + (f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}")


def _line(node: yaml.Node, path: Sequence[object]) -> int:
    """Of the deepest key of the path that the file has."""
    line = node.start_mark.line
    for step in path:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.value == step:
                line, node = key.start_mark.line, value
                break
    return line + 1
