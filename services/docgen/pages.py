"""The reference pages for settings, for the command line and for errors."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import typer

from ...schemas.errors import ERRORS, AnabranchError
from ...schemas.settings import Settings, variable
from ..cli.main import cli


def settings_page() -> str:
    lines = ["# Settings", "", "Every service reads these variables.", "", "| Variable | Default | Meaning |"]
    lines.append("| --- | --- | --- |")
    for name, field in Settings.model_json_schema()["properties"].items():
        default = "" if field["default"] in (None, "") else f"`{json.dumps(field['default']).strip(chr(34))}`"
        choices = [f"`{choice}`" for kind in field.get("anyOf", [field]) for choice in kind.get("enum", ())]
        meaning = field["description"] + (f" One of {', '.join(choices)}." if choices else "")
        lines.append(f"| `{variable(name)}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


def commands_page() -> str:
    return "\n".join(["# Commands", *_commands(typer.main.get_command(cli), "anabranch")]) + "\n"


def errors_page() -> str:
    lines = ["# Errors", "", "The API answers a refusal with its `code`, and the client raises it as its class."]
    lines += ["", "| Code | HTTP | Class in `anabranch.sdk` | Meaning |", "| --- | --- | --- | --- |"]
    for error in sorted(set(ERRORS.values()) - {AnabranchError}, key=lambda error: (error.http_status, error.code)):
        meaning = " ".join((error.__doc__ or "").split())
        lines.append(f"| `{error.code}` | {error.http_status} | `{error.__name__}` | {meaning} |")
    return "\n".join(lines) + "\n"


def _commands(command: Any, path: str) -> Iterator[str]:
    for name, each in sorted(getattr(command, "commands", {}).items()):
        yield from _commands(each, f"{path} {name}")
    if hasattr(command, "commands"):
        return
    shown = [each for each in command.params if not getattr(each, "hidden", False)]
    arguments = [
        each.name.upper() if each.required else f"[{each.name.upper()}]"
        for each in shown
        if each.param_type_name == "argument"
    ]
    yield from ("", f"## `{' '.join([path, *arguments])}`", "", inspect.cleandoc(command.help or ""), "")
    for each in shown:
        flags = " / ".join([*each.opts, *each.secondary_opts])
        label = each.name.upper() if each.param_type_name == "argument" else flags
        if each.help or each.param_type_name == "option":
            yield f"- `{label}`" + (f": {each.help}" if each.help else "")
