"""The files of `docs/reference/`, made from the code. `make reference` writes them."""

import json
import sys
from pathlib import Path

from ..schemas.contract import asyncapi, json_schemas
from .api.main import create_api


def reference_files() -> dict[str, str]:
    documents = json_schemas() | {"asyncapi.json": asyncapi(), "openapi.json": create_api().openapi()}
    return {name: f"{json.dumps(document, indent=1)}\n" for name, document in documents.items()}


if __name__ == "__main__":
    for name, text in reference_files().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
