"""The SDK's reference page and the stub of its blocking classes, both made from the SDK's own source."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from itertools import pairwise, takewhile
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

from ...schemas.errors import PermanentError, Skip, Unavailable
from ...sdk import App, BlockingClient, Call, Client, Job, Message, Source, Task
from ...sdk.jobs.client_calls import Changes
from ...sdk.pipelines.definition import PipelineDefinition
from ...sdk.queues.take import Take
from ...sdk.testing import Called, Memory, Published, deliver, run_flow, run_task
from .option_types import options_section

STUB = Path(inspect.getfile(BlockingClient)).with_suffix(".pyi")

DOCUMENTED: list[Any] = [
    App,
    PipelineDefinition,
    Job,
    Message,
    Source,
    Task,
    Call,
    PermanentError,
    Unavailable,
    Skip,
    Client,
    BlockingClient,
    Take,
    Changes,
    run_flow,
    deliver,
    run_task,
    Memory,
    Called,
    Published,
]
_INTERNAL = {
    "App.flows",
    "App.receivers",
    "PipelineDefinition.steps",
    "PipelineDefinition.check",
    "Source.close",
    "Source.forgotten",
    "Take.held",
}
"""The worker and the client use these, and users do not."""

_STUB_START = '''"""The blocking classes, for type checkers. `make reference` generates this file."""

import asyncio
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from typing import Any, Self
{imports}

class Blocking:
    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None: ...
    def __enter__(self) -> Any: ...
    def __exit__(self, *exception: object) -> Any: ...
'''
_CONTEXT_MANAGER = "def __enter__(self) -> Self: ...\ndef __exit__(self, *_: object) -> None: ..."


class Member(NamedTuple):
    """A method or an attribute, as its source declares it."""

    name: str
    forms: list[ast.stmt]
    """One declaration, or a method's overloads."""
    doc: str
    module: str


def members(owner: type, *special: str) -> Iterator[Member]:
    """The public methods and annotated attributes of a class and its bases, and the `special` methods."""
    for base in (each for each in owner.__mro__ if each.__module__.startswith("anabranch.")):
        overloads: list[ast.stmt] = []
        for node, following in pairwise([*_definition(base).body, ast.Pass()]):
            if isinstance(node, ast.AnnAssign):
                name, forms = ast.unparse(node.target), [ast.AnnAssign(node.target, node.annotation, None, 1)]
                doc = ast.get_docstring(ast.Module([following], []))
            elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                continue
            elif "overload" in _decorators(node):
                overloads.append(node)
                continue
            else:
                name, forms, doc, overloads = node.name, overloads or [node], ast.get_docstring(node), []
            if name in special or not (name.startswith("_") or f"{owner.__name__}.{name}" in _INTERNAL):
                yield Member(name, list(forms), doc or "", base.__module__)


def sdk_page() -> str:
    lines = ["# Python SDK", "", "Import these names from `anabranch.sdk`, unless a section says otherwise."]
    lines.append("The exceptions are listed under [errors](errors.md), and the fields of replies in `openapi.json`.")
    for each in DOCUMENTED:
        lines += ["", f"## `{each.__name__}`", ""]
        if inspect.isfunction(each):
            lines += ["```python", _signature(_definition(each)), "```", ""]
        lines.append(inspect.getdoc(each) or "")
        if each.__module__ == run_flow.__module__:
            lines += ["", f"Import it from `{each.__module__}`."]
        if inspect.isfunction(each):
            continue
        for member in members(each, *["__init__"] * (each in (Client, Unavailable))):
            lines += ["", f"### `{each.__name__}.{member.name}`", ""]
            lines += ["```python", *map(_signature, member.forms), "```"]
            lines += ["", member.doc] if member.doc else []
    return "\n".join([*lines, *options_section()]) + "\n"


def blocking_stub() -> str:
    """What `Blocking` makes of each async class, for a type checker."""
    classes, imports = list[str](), set[str]()
    for owner in Client, Take, Source, Changes:
        body = ast.parse(_CONTEXT_MANAGER).body if owner in (Client, Changes) else []
        own = [*members(BlockingClient, "__init__")] if owner is Client else []
        for member in {member.name: member for member in (*members(owner, "__anext__"), *reversed(own))}.values():
            for form in member.forms:
                body.append(_blocking(form, member.doc))
                imports |= _imports(body[-1], member.module)
        doc = (inspect.getdoc(BlockingClient) if owner is Client else None) or f"`{owner.__name__}` for plain code."
        body.insert(0, _docstring(doc, 1))
        classes.append(ast.unparse(ast.ClassDef(f"Blocking{owner.__name__}", [], [], body, [])))
    imports -= {"from typing import Any"}
    return "\n".join([_STUB_START.format(imports="\n".join(sorted(imports))), "\n\n".join(classes), ""])


def _blocking(node: ast.stmt, doc: str) -> ast.stmt:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return node
    name, returns = node.name, ast.unparse(node.returns or ast.Constant(None))
    outer, _, inner = returns.removesuffix("]").partition("[")
    if "asynccontextmanager" in _decorators(node):
        returns = f"AbstractContextManager[Blocking{inner}, None]"
    elif outer in ("AsyncGenerator", "AsyncIterator"):
        returns = f"Generator[{inner}]"
    elif outer == "Coroutine":
        returns = inner.removeprefix("Any, Any, ")
    elif outer == Changes.__name__:
        returns = f"Blocking{outer}"
    elif name == "__anext__":
        name, returns = "__iter__", f"Iterator[{returns}]"
    decorator = "@overload\n" if "overload" in _decorators(node) else ""
    stub: Any = ast.parse(f"{decorator}def {name}({_arguments(node)}) -> {returns}: ...").body[0]
    stub.body[:0] = [_docstring(doc, 2)] if doc else []
    return stub


def _imports(node: ast.stmt, module: str) -> set[str]:
    """The stub's imports for the names that a declaration takes from its module."""
    source = sys.modules[module]
    lines = {
        alias.asname or alias.name: (resolve_name("." * each.level + (each.module or ""), source.__package__), alias)
        for each in ast.parse(inspect.getsource(source)).body
        if isinstance(each, ast.ImportFrom)
        for alias in each.names
    }
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} & vars(source).keys()
    origins = [lines.get(name, (module, ast.alias(name))) for name in names]
    return {f"from {_relative(origin)} import {ast.unparse(alias)}" for origin, alias in origins}


def _relative(module: str) -> str:
    """A module's name as the stub must import it."""
    here, there = BlockingClient.__module__.split(".")[:-1], module.split(".")
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(here, there, strict=False))))
    return "." * (len(here) - shared + 1) + ".".join(there[shared:]) if shared else module


def _signature(node: ast.stmt) -> str:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return ast.unparse(node)
    returns = ast.unparse(node.returns or ast.Constant(None))
    if "property" in _decorators(node):
        return f"{node.name}: {returns}"
    start = "@asynccontextmanager\n" * ("asynccontextmanager" in _decorators(node))
    start += "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    return f"{start} {node.name}({_arguments(node).removeprefix('self').removeprefix(', ')}) -> {returns}"


def _arguments(node: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    """With `...` for a default that is a private name."""
    return re.sub(r"=_[A-Z_]+", "=...", ast.unparse(node.args))


def _decorators(node: ast.FunctionDef | ast.AsyncFunctionDef) -> list[str]:
    return [ast.unparse(each) for each in node.decorator_list]


def _docstring(text: str, depth: int) -> ast.stmt:
    margin = "    " * depth
    return ast.Expr(ast.Constant(indent(text, margin).lstrip() + (f"\n{margin}" if "\n" in text else "")))


def _definition(thing: Any) -> Any:
    return ast.parse(inspect.getsource(thing)).body[0]
