"""The process that `forking.py` forks. Its arguments are a connection to the tests, and the modules to import."""

import importlib
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from anabranch.services.cli.main import main


def _serve(tests):
    """Returns in each fork, with what it was started with. However the tests end, it then kills the forks and exits."""
    statuses = {}
    try:
        while True:
            match tests.recv():
                case "start", *started_with:
                    if not (pid := os.fork()):
                        tests.close()
                        return started_with
                    statuses[pid] = None
                    tests.send(pid)
                case "poll", pid:
                    if statuses[pid] is None and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                        statuses[pid] = os.waitstatus_to_exitcode(ended[1])
                    tests.send(statuses[pid])
                case "signal", pid, number:
                    if statuses[pid] is None:
                        os.kill(pid, number)
                    tests.send(None)
    except (EOFError, ConnectionError):
        for pid in (pid for pid, status in statuses.items() if status is None):
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        sys.exit()


def _become(arguments, variables, folder, output, errors):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[1:] = arguments
    for stream, file in (sys.stdout, output), (sys.stderr, errors):
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(descriptor, stream.fileno())
        os.close(descriptor)


if __name__ == "__main__":
    for module in sys.argv[2:]:
        importlib.import_module(module)
    _become(*_serve(Connection(int(sys.argv[1]))))
    main()
