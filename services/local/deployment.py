"""Every service, and a worker, as processes on the local stack."""

import asyncio
import os
import sys
import time
from collections.abc import Collection, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...schemas.errors import SetupError
from ...schemas.settings import Settings
from ..platform import migrate_all
from .processes import Child, Processes, free_ports
from .stack import local_stack, write_private

SERVICES = "api", "rollup", "dispatcher", "triggers"
COMMAND = sys.executable, "-P", "-m", "anabranch.services.cli.main"


@dataclass(frozen=True)
class Deployment:
    folder: Path
    variables: dict[str, str]
    processes: Processes

    @property
    def link(self) -> str:
        return f"{self.variables['ANABRANCH_URL']}/sign-in#token={self.variables['ANABRANCH_TOKEN']}"

    def launch(self, name: str, *arguments: str, quiet: bool = False) -> Child:
        ready = self._ready_file(name)
        ready.unlink(missing_ok=True)
        environment = os.environ | self.variables | {"ANABRANCH_READY_FILE": str(ready)}
        environment.setdefault("ANABRANCH_SECRETS", str(self.folder / "secrets"))
        log = self.folder / f"{name}.log" if quiet else None
        return self.processes.start(name, [*COMMAND, *arguments], log, env=environment)

    def wait_for(self, child: Child) -> None:
        child.wait_until(self._ready_file(child.name).exists)

    def watch(self) -> None:
        """Runs until a process ends, and raises the reason."""
        while True:
            for child in self.processes.children:
                child.check()
            time.sleep(0.5)

    def _ready_file(self, name: str) -> Path:
        return self.folder / f"{name}.ready"


@contextmanager
def deploy(
    folder: Path | None, app: str | None, port: int = 0, without: Collection[str] = (), *, quiet: bool = False
) -> Generator[Deployment]:
    """With `quiet`, each service logs to a file in the folder and not to the terminal."""
    if unknown := set(without) - set(SERVICES):
        raise SetupError(f"--without takes {', '.join(SERVICES)}, not {', '.join(sorted(unknown))}")
    with local_stack(folder) as stack:
        [free] = free_ports(port)
        if port and free != port and "api" not in without:
            raise SetupError(f"port {port} is taken: choose another --port, or 0 for any")
        url = f"http://127.0.0.1:{port or free}"
        values = {"url": url, "token": stack.token, "kafka": stack.kafka, "database": stack.database}
        variables = {f"ANABRANCH_{name.upper()}": value for name, value in values.items()}
        deployment = Deployment(stack.folder, variables, stack.processes)
        (stack.folder / "secrets").mkdir(exist_ok=True)
        asyncio.run(migrate_all(Settings(kafka=stack.kafka, database=stack.database)))

        commands = {name: ["serve", name] for name in SERVICES if name not in without}
        if "api" in commands:
            commands["api"] += ["--port", str(free)]
        if app:
            commands["worker"] = ["worker", app, "--dev"]
        for child in [deployment.launch(name, *command, quiet=quiet) for name, command in commands.items()]:
            deployment.wait_for(child)
        write_private(stack.folder / "env", "".join(f"{name}={value}\n" for name, value in variables.items()))
        try:
            yield deployment
        finally:
            (stack.folder / "env").unlink(missing_ok=True)
