"""Finds a user's app."""

import importlib
import sys
import traceback
from pathlib import Path

from ...schemas.errors import SetupError
from ...sdk.app import App


def load_app(reference: str) -> App:
    """Takes `module:name` or `file.py:name`. The name may be left out for `app`, or for a module's only App."""
    location, _, name = reference.partition(":")
    folder = Path.cwd()
    if location.endswith(".py"):
        file = Path(location).resolve()
        if not file.is_file():
            raise SetupError(f"there is no file {location}")
        folder, location = file.parent, file.stem
        if location in sys.modules:
            raise SetupError(f"{file.name} has the name of a module that is already loaded: rename it")
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(location)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{location}.".startswith(f"{error.name}."):
            raise SetupError(f"there is no module {location!r} in {folder} or on Python's path") from None
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        raise SetupError(f"{reference} failed to import: mend the error above, or install what it needs") from None
    apps = {key: value for key, value in vars(module).items() if isinstance(value, App)}
    if app := apps.get(name or (next(iter(apps)) if len(apps) == 1 else "app")):
        app.check()
        return app
    example = f"{reference.partition(':')[0]}:NAME"
    found = f"choose one of {', '.join(apps)}, as in {example}" if apps else "add `app = App()`"
    raise SetupError(f"{location} has no App named {name or 'app'!r}: {found}")
