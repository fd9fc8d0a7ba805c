"""The files of `docs/reference/`, made from the code. `make reference` writes them."""

import json
import sys
from pathlib import Path

from ..schemas.contract import asyncapi, json_schemas
from ..schemas.settings import Settings, variable
from .api.main import create_api


def reference_files() -> dict[str, str]:
    documents = json_schemas() | {"asyncapi.json": asyncapi(), "openapi.json": create_api().openapi()}
    files = {name: f"{json.dumps(document, indent=1)}\n" for name, document in documents.items()}
    return files | {"settings.md": _settings_page()}


def _settings_page() -> str:
    lines = ["# Settings", "", "Every service reads these variables.", "", "| Variable | Default | Meaning |"]
    lines.append("| --- | --- | --- |")
    for name, field in Settings.model_json_schema()["properties"].items():
        default = "" if field["default"] in (None, "") else f"`{json.dumps(field['default']).strip(chr(34))}`"
        choices = [f"`{choice}`" for kind in field.get("anyOf", [field]) for choice in kind.get("enum", ())]
        meaning = field["description"] + (f" One of {', '.join(choices)}." if choices else "")
        lines.append(f"| `{variable(name)}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for name, text in reference_files().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
