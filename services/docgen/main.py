"""The files of `docs/reference/`, and the SDK's stubs, made from the code. `make reference` writes them."""

import json
import sys
from pathlib import Path

from ...schemas.kafka.asyncapi import asyncapi, json_schemas
from ..api.main import create_api
from .option_types import OPTIONS_STUB, options_stub
from .pages import commands_page, errors_page, settings_page
from .sdk_reference import STUB, blocking_stub, sdk_page


def reference_files() -> dict[str, str]:
    documents = json_schemas() | {"asyncapi.json": asyncapi(), "openapi.json": create_api().openapi()}
    files = {name: f"{json.dumps(document, indent=1)}\n" for name, document in documents.items()}
    pages = {"settings": settings_page, "commands": commands_page, "errors": errors_page, "sdk": sdk_page}
    return files | {f"{name}.md": page() for name, page in pages.items()}


if __name__ == "__main__":
    STUB.write_text(blocking_stub(), encoding="utf-8")
    OPTIONS_STUB.write_text(options_stub(), encoding="utf-8")
    for name, text in reference_files().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
