"""Which task goes next: the urgent first, and of each key or other `line` one at a time."""

import asyncio
import heapq
import itertools
from collections import deque
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from .breaker import FailureHistory


class KeyedWork:
    __slots__ = "alone", "attempt", "displaced", "failures", "hold", "key", "urgency"

    def __init__(self, key: bytes | None, urgency: int = 0) -> None:
        self.key, self.urgency = key, urgency
        self.attempt = self.displaced = 0
        self.alone = False
        """It was in a batch that failed, and shares no other."""
        self.failures: FailureHistory | None = None
        self.hold: asyncio.Future[None] | None = None
        """An urgent task keeps its key and does not begin until this is done."""

    @property
    def line(self) -> Hashable:
        """What a task whose key is missing or empty waits in line under. It must not change."""
        return id(self) if self.key is None else self.key

    @property
    def work(self) -> object:
        """It is equal for two tasks if one only repeats the other."""
        return self

    def precedes(self, other: "KeyedWork") -> bool:
        """Whether the other is meant to write over it."""
        return False

    @property
    def tried(self) -> bool:
        return self.failures is not None and self.failures.tried


Item = TypeVar("Item", bound=KeyedWork)


class KeyScheduler(Generic[Item]):
    """A task holds its key from when it is ready until `release`, through any number of attempts."""

    def __init__(self) -> None:
        self._ready: deque[Item] = deque()
        self._passed: deque[Item] = deque()
        """Ready tasks that `pop_probe` has passed over. They come before the other ready ones."""
        self._urgent: list[tuple[int, int, Item]] = []
        self._order = itertools.count()
        self._lines: dict[Hashable, deque[Item] | Item] = {}
        """For each key in hand, its task or, if others wait behind that, all of them."""

    def __len__(self) -> int:
        return len(self._ready) + len(self._passed) + len(self._urgent)

    def add(self, tasks: list[Item]) -> None:
        lines, ready = self._lines, self._ready
        for task in tasks:
            key = task.key or task.line
            if (line := lines.setdefault(key, task)) is not task:
                if not isinstance(line, deque):
                    line = lines[key] = deque([line])
                if task.urgency:
                    self._cut_in(line, task)
                else:
                    line.append(task)
            elif task.urgency:
                self._enqueue(task)
            else:
                ready.append(task)

    def pop(self) -> Item | None:
        while self._urgent or self._ready or self._passed:
            task = heapq.heappop(self._urgent)[2] if self._urgent else (self._passed or self._ready).popleft()
            if not task.displaced:
                return task
            task.displaced -= 1
        return None

    def pop_probe(self, *, newest: bool) -> Item | None:
        """A task that has not failed, if there is one, since it tells the most about the target."""
        while self._ready and not self._urgent:
            task = self._ready.pop() if newest else self._ready.popleft()
            if task.displaced:
                task.displaced -= 1
            elif task.tried:
                self._passed.append(task)
            else:
                return task
        return self.pop()

    def put_back(self, task: Item, *, newest: bool) -> None:
        """Undoes `pop_probe`."""
        if task.tried:
            self._passed.appendleft(task)
        elif newest and not task.urgency:
            self._ready.append(task)
        else:
            self.put_first(task)

    def behind(self, task: Item) -> Iterable[Item]:
        """A task that holds its key, and all that wait for it."""
        line = self._lines[task.key or task.line]
        return line if isinstance(line, deque) else [line]

    def put_first(self, task: Item) -> None:
        if task.urgency and task.failures is None:
            heapq.heappush(self._urgent, (-task.urgency, -next(self._order), task))
        else:
            self._ready.appendleft(task)

    def put_last(self, task: Item) -> None:
        self._ready.append(task)

    def release(self, task: Item) -> None:
        line = self._lines[key := task.key or task.line]
        if isinstance(line, deque) and len(line) > 1:
            line.popleft()
            self._enqueue(line[0])
        else:
            del self._lines[key]

    def _cut_in(self, line: deque[Item], task: Item) -> None:
        """An urgent task goes before every ordinary one of its key that has not begun."""
        first = 1 if len(line) > 1 and line[1].urgency else 0  # The head may have begun, and gone back in line.
        others = itertools.islice(enumerate(line), first, None)
        waiting = (n for n, other in others if not (other.urgency or other.attempt or other.failures))
        line.insert(place := next(waiting, len(line)), task)
        if place == 0:
            line[1].displaced += 1
            self._enqueue(task)

    def _enqueue(self, task: Item) -> None:
        if task.urgency:
            heapq.heappush(self._urgent, (-task.urgency, next(self._order), task))
        else:
            self._ready.append(task)
