"""Databases as earlier migrations left them."""

import contextlib
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from anabranch.store import migrate, migrations
from anabranch.store.database import connect


@contextlib.asynccontextmanager
async def database_before(postgres, number):
    async with connect(await postgres.create_database("template0")) as database:
        with TemporaryDirectory() as folder, patch.object(migrate, "files", lambda _: Path(folder)):
            for file in files(migrations).iterdir():
                if file.name.endswith(".sql") and file.name < number:
                    Path(folder, file.name).write_text(file.read_text())
            await migrate.migrate(database)
        yield database
