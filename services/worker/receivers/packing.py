"""Packs a receiver's good outcomes and its log lines into dense events."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from ....schemas.jobs.reports import SettledRow
from ....schemas.values.encoding import encode
from ....streams.event_writer import EncodedEvent
from .delivery import Route

DETAIL_BYTES = 1000
"""A longer result or reason gets an event of its own."""

_EVENT_BYTES = 200_000
_ROWS_PER_EVENT = 500

Line = tuple[Route, int, tuple[int, int, int, str, str]]
"""Its route, its attempt, and its entry in a `log.batch`."""


class Settled:
    """Outcomes that differ in no more than their messages, their times, and their results or reasons."""

    __slots__ = "details", "rows"

    def __init__(self) -> None:
        self.rows: list[SettledRow] = []
        self.details: dict[int, bytes] = {}
        """JSON, by the place in `rows`."""


SettledOutcomes = defaultdict[tuple[Route, int, int, Literal["done", "skipped"]], Settled]
"""By route, run, attempt and status."""


def address(route: Route, run: int, attempt: int) -> dict[str, Any]:
    root, source, _ = route.origin
    return {"root": root, "source": source, "receiver": route.receiver, "run": run, "attempt": attempt}


def pack_outcomes(outcomes: SettledOutcomes) -> Iterator[EncodedEvent]:
    """None of them may be of a retry."""
    for (route, run, attempt, status), settled in outcomes.items():
        shared = {"type": "receiver.batch", "status": status, "asked": 0, **address(route, run, attempt)}
        for first in range(0, len(settled.rows), _ROWS_PER_EVENT):
            rows = settled.rows[first : first + _ROWS_PER_EVENT]
            event = encode(shared | {"done": rows})
            if details := settled.details:
                pairs = [b"[%d,%b]" % (row[0], details[n]) for n, row in enumerate(rows, first) if n in details]
                field = b"results" if status == "done" else b"reasons"
                event = b'%b,"%b":[%b]}' % (event[:-1], field, b",".join(pairs))
            yield route.root, event


def pack_lines(lines: Iterable[Line]) -> Iterator[EncodedEvent]:
    groups: defaultdict[tuple[Route, int], list[Any]] = defaultdict(list)
    for route, attempt, line in lines:
        groups[route, attempt].append(line)
    for (route, attempt), entries in groups.items():
        shared = {"type": "log.batch", **address(route, 0, attempt)}
        most = max(_EVENT_BYTES // (60 + max([len(entry[4]) for entry in entries])), 1)
        for first in range(0, len(entries), most):
            yield route.root, encode(shared | {"lines": entries[first : first + most]})
