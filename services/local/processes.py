"""Child processes that never outlive the process that started them."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...schemas.errors import SetupError
from . import orphan_killer

STARTUP_SECONDS = 120
STOP_SECONDS = 30


@dataclass(frozen=True)
class Child:
    name: str
    process: subprocess.Popen[bytes]
    log: Path | None
    stop_signal: int

    def check(self) -> None:
        if self.process.poll() is not None:
            raise self._failure(f"exited with status {self.process.returncode}")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + STARTUP_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {STARTUP_SECONDS} s")
            time.sleep(0.05)

    def _failure(self, what: str) -> SetupError:
        if self.log is None:
            return SetupError(f"{self.name} {what}")
        lines = self.log.read_text(errors="replace").splitlines()
        # Kafka logs the cause, and then a long shutdown.
        causes = [line for line in lines[-1000:-20] if " ERROR " in line or line.startswith("Caused by")]
        tail = "\n".join(causes[-5:] + lines[-20:])
        return SetupError(f"{self.name} {what}. The end of {self.log}:\n{tail}")


class Server:
    """A child that can be started again in the same way."""

    def __init__(self, launch: Callable[[], Child], ready: Callable[[], bool]) -> None:
        self._launch, self.ready = launch, ready
        self.start()

    def start(self) -> None:
        self.child = self._launch()

    def wait(self) -> None:
        self.child.wait_until(self.ready)


class Processes:
    """Starts children, and on exit stops them, the last first.

    `orphan_killer.py` does that if this process is killed. It keeps the file descriptors in `holding` open
    until the children are gone, and then removes the folders in `removing`.
    """

    def __init__(self, holding: Sequence[int] = (), removing: Sequence[Path] = ()) -> None:
        self.children: list[Child] = []
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", orphan_killer.__file__, *removing],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=holding,
            start_new_session=True,
            bufsize=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            while self.children:
                self.stop(self.children[-1])
        finally:
            self._reaper.communicate()

    def start(
        self, name: str, command: Sequence[str], log: Path | None, stop_signal: int = signal.SIGTERM, **options: Any
    ) -> Child:
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600) if log else None
        try:
            process: subprocess.Popen[Any] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
            )
        finally:
            if output is not None:
                os.close(output)
        self._tell(f"+{process.pid} {int(stop_signal)}")
        self.children.append(child := Child(name, process, log, stop_signal))
        return child

    def run(self, name: str, command: Sequence[str], log: Path, **options: Any) -> None:
        child = self.start(name, command, log, **options)
        failed = child.process.wait()
        self.stop(child)
        if failed:
            child.check()

    def stop(self, child: Child) -> None:
        child.process.send_signal(child.stop_signal)
        try:
            child.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(child.process.pid, signal.SIGKILL)
            child.process.wait()
        self.children.remove(child)
        self._tell(f"-{child.process.pid}")

    def _tell(self, line: str) -> None:
        assert self._reaper.stdin
        self._reaper.stdin.write(f"{line}\n".encode())


def free_ports(*preferred: int) -> list[int]:
    """A distinct free loopback port for each argument: the one named if it is free, and otherwise (or for 0) any.

    A server takes seconds to listen. So each port is left with a closed connection, which keeps the system from handing
    it to anyone else for a minute, and does not hinder a server that sets SO_REUSEADDR, as they all do.
    """
    listeners: list[socket.socket] = []
    for port in preferred:
        try:
            listeners.append(socket.create_server(("127.0.0.1", port)))
        except OSError:
            listeners.append(socket.create_server(("127.0.0.1", 0)))
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        with listener, socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
    return ports
