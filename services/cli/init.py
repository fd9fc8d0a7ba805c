"""`anabranch init`."""

from pathlib import Path
from typing import Annotated

import typer

from ...schemas.errors import SetupError

_STARTER = Path(__file__).with_name("starter")


def init(folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path()) -> None:
    """Write a starter app and its tests."""
    files = {folder / template.stem: template for template in sorted(_STARTER.iterdir())}
    if taken := [str(file) for file in files if file.exists()]:
        raise SetupError(f"{' and '.join(taken)} would be overwritten: choose another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, template in files.items():
            file.write_bytes(template.read_bytes())
    except OSError as error:
        raise SetupError(f"cannot write to {folder}: {error.strerror}") from None
    print(f"Wrote {' and '.join(map(str, files))}. Next: anabranch dev {folder / 'app.py'}")
