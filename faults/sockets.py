"""Drops the TCP connections of a child process, as a failing network would. It needs Linux 5.6."""

import ctypes
import os
import socket
from contextlib import suppress

import psutil

_PIDFD_GETFD = 438  # The same on every architecture. Python has no wrapper for it.
_libc = ctypes.CDLL(None, use_errno=True)


def cut_connections(pid: int) -> int:
    """Returns how many it dropped. Both ends see the connection end, whatever was on its way."""
    try:
        connections, process = psutil.Process(pid).net_connections("tcp"), os.pidfd_open(pid)
    except (psutil.Error, ProcessLookupError):
        return 0
    dropped = 0
    try:
        for connection in connections:
            if connection.status == psutil.CONN_ESTABLISHED:
                copy = _libc.syscall(_PIDFD_GETFD, process, connection.fd, 0)
                if copy < 0 and isinstance(error := OSError(ctypes.get_errno(), "pidfd_getfd"), PermissionError):
                    raise error
                # The child may have closed it, and have given its number to something else.
                with suppress(OSError, ValueError), socket.socket(fileno=copy) as shared:
                    if shared.getpeername() == connection.raddr:
                        shared.shutdown(socket.SHUT_RDWR)
                        dropped += 1
    finally:
        os.close(process)
    return dropped
