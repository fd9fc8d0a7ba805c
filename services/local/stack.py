"""Kafka and PostgreSQL together, with their data in one folder."""

import fcntl
import os
import secrets
import tempfile
import time
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from pydantic import BaseModel, Field

from ...schemas.errors import SetupError
from .kafka import start_kafka
from .orphan_killer import GRACE_SECONDS
from .postgres import USER, postgres_ready, start_postgres
from .processes import Processes, Server, free_ports
from .toolchain import ensure_toolchain


class _Remembered(BaseModel):
    """What stays the same from one start to the next, so that clients reconnect by themselves."""

    ports: list[int]
    password: str = Field(default_factory=secrets.token_hex)
    token: str = Field(default_factory=secrets.token_hex)


@dataclass(frozen=True)
class Stack:
    folder: Path
    kafka: str
    database: str
    token: str
    processes: Processes
    postgres: Server
    brokers: list[Server]


@contextmanager
def local_stack(folder: Path | None = None, brokers: int = 1) -> Generator[Stack]:
    """Runs the stack for the length of the block. Without a folder, its data is thrown away afterwards."""
    tools = ensure_toolchain()
    keep_data = folder is not None
    folder = folder.resolve() if folder else Path(tempfile.mkdtemp(prefix="anabranch-"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(folder.iterdir()):  # It will hold a token and secrets. One with other files in it is not ours to hide.
        (folder / ".gitignore").write_text("*\n")
    with (folder / "lock").open("w") as lock:
        _acquire(lock, folder)
        with Processes(holding=[lock.fileno()], removing=[] if keep_data else [folder]) as processes:
            (folder / "env").unlink(missing_ok=True)  # It says "ready", and a killed run leaves it.
            file = folder / "stack.json"
            state = _Remembered(ports=[0] * (1 + 2 * brokers))
            if file.exists():
                state = _Remembered.model_validate_json(file.read_bytes())
            state.ports = database_port, *kafka_ports = free_ports(*state.ports)
            write_private(file, state.model_dump_json())

            kafka = start_kafka(tools, processes, folder, kafka_ports, keep_data=keep_data)
            postgres = Server(
                partial(start_postgres, tools, processes, folder, database_port, state.password),
                partial(postgres_ready, tools, database_port),
            )
            for server in postgres, *kafka:
                server.wait()
            database = f"postgresql://{USER}:{state.password}@127.0.0.1:{database_port}/postgres"
            bootstrap = ",".join(f"127.0.0.1:{port}" for port in kafka_ports[::2])
            yield Stack(folder, bootstrap, database, state.token, processes, postgres, kafka)


def write_private(file: Path, text: str) -> None:
    """Writes a file that only its owner can read, and that appears whole or not at all."""
    descriptor, draft = tempfile.mkstemp(dir=file.parent)
    with os.fdopen(descriptor, "w") as stream:
        stream.write(text)
    Path(draft).replace(file)


def _acquire(lock: IO[str], folder: Path) -> None:
    # The orphan killer of a killed run holds the lock until that run's servers are gone.
    deadline = time.monotonic() + GRACE_SECONDS + 1
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise SetupError(f"another Anabranch is using {folder}: stop it, or choose another --dir") from None
            time.sleep(0.1)
