"""Starts `anabranch` as a fork of a process that has already imported what that command imports.

Those imports are most of what a start costs, and the tests start hundreds. A fork is a process of its own, with its own
arguments, variables, folder and exit status. The tests of the wheel, the pods, upgrades and faults start it afresh.
"""

import atexit
import functools
import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Pipe
from pathlib import Path

from anabranch.services.local.deployment import COMMAND
from anabranch.services.local.processes import Child, Processes

_SERVER = Path(__file__).with_name("fork_server.py")
_IMPORTS = {
    "api": ["anabranch.services.api.main"],
    "rollup": ["anabranch.services.rollup"],
    "triggers": ["anabranch.services.triggers.main"],
    "dispatcher": ["anabranch.services.dispatcher.main"],
    "worker": ["anabranch.services.worker.main"],
    "client": ["anabranch.sdk.client", "aiohttp"],
}

_asking = threading.Lock()


class Fork:
    """As much of `subprocess.Popen` as the tests use. Its output and its errors are appended to these files."""

    def __init__(self, arguments, variables, output, errors):
        kind = arguments[1] if arguments[0] == "serve" else arguments[0]
        self._server, self.returncode = _server(kind if kind in _IMPORTS else "client"), None
        self.pid = self._ask("start", list(map(os.fspath, arguments)), dict(variables), Path.cwd(), output, errors)

    def poll(self):
        if self.returncode is None:
            self.returncode = self._ask("poll", self.pid)
        return self.returncode

    def wait(self, timeout=float("inf")):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("anabranch", timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        self._ask("signal", self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _ask(self, *request):
        with _asking:
            self._server.send(request)
            return self._server.recv()


class ForkingProcesses(Processes):
    def start(self, name, command, log, stop_signal=signal.SIGTERM, **options):
        # Only a new interpreter would read PYTHONPATH.
        if tuple(command[: len(COMMAND)]) != COMMAND or options["env"].get("PYTHONPATH") != os.getenv("PYTHONPATH"):
            return super().start(name, command, log, stop_signal, **options)
        fork = Fork(command[len(COMMAND) :], options["env"], log, log)
        self.children.append(child := Child(name, fork, log, stop_signal))
        return child


@functools.cache
def _server(kind):
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-P", _SERVER, str(theirs.fileno()), *_IMPORTS[kind]]
        quiet = dict.fromkeys(["stdin", "stdout"], subprocess.DEVNULL)
        server = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True, **quiet)
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours
