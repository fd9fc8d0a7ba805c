"""What handlers and clients saw, in one file that every process appends to. Its order is the order of events."""

import os
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

VARIABLE = "FAULTS_LEDGER"
VERSION = "FAULTS_VERSION"
"""The variable that tells a worker which version of the app it is."""
DEADLINE = 86_400
"""A version adds its number to this deadline, so that its flows are registered anew."""
OBSERVED = "theirs"
"""An existing topic, and its channel, its consumer group and that group's receiver."""
RECEIVERS = {"people": ["archive", "crm", "erp"], "audit": ["auditor"], "brief": ["absentee"], "renewed": ["mirror"]}
PAGE = 6
"""How many messages the flow `paged` sends between two checkpoints."""
TRIGGER_SECONDS = 2
TRIGGERS = {"every-moment": {"missed": "all", "overlap": "allow"}, "latest-moment": {}}


class Ledger:
    def __init__(self, file: str | Path) -> None:
        self._descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def note(self, kind: str, *fields: object) -> None:
        """One unbuffered write, so an entry survives `kill -9`. The break before it ends any that was cut short."""
        os.write(self._descriptor, b"\n" + to_json((kind, time.time(), *fields)))


def read_ledger(file: Path) -> defaultdict[str, list[list[Any]]]:
    """The entries by kind, each beginning with its time.

    A handler may be frozen between reading the time and writing its entry, so none is dated before a thaw above it.
    """
    entries: defaultdict[str, list[list[Any]]] = defaultdict(list)
    with file.open("rb") as lines:
        for line in lines:
            if line.rstrip().endswith(b"]"):
                kind, *fields = from_json(line)
                if kind == "handled" and entries["thawed"]:
                    fields[0] = max(fields[0], entries["thawed"][-1][0])
                entries[kind].append(fields)
    return entries
