"""The files of `docs/reference/`, made from the code. `make reference` writes them."""

import json
import sys
from pathlib import Path

from ..schemas.contract import asyncapi, json_schemas
from .api.main import create_api
from .reference_pages import commands_page, errors_page, settings_page


def reference_files() -> dict[str, str]:
    documents = json_schemas() | {"asyncapi.json": asyncapi(), "openapi.json": create_api().openapi()}
    files = {name: f"{json.dumps(document, indent=1)}\n" for name, document in documents.items()}
    return files | {"settings.md": settings_page(), "commands.md": commands_page(), "errors.md": errors_page()}


if __name__ == "__main__":
    for name, text in reference_files().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
