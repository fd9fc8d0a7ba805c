"""Lets a batch try its failed tasks again itself, when their backoff is about as short as a trip to the database."""

import asyncio
from collections import deque
from time import monotonic

from ....schemas.backoff import backoff
from ....schemas.pipelines.models import StepSpec
from ....store.pipelines.task_claims import ClaimedTask
from ....store.pipelines.task_outcomes import ATTEMPTS_PER_LEASE, TaskOutcome

SHORT_BACKOFF_SECONDS = 0.1
_WINDOW_SECONDS = 0.25
"""How long after its start a batch may begin another pass. It keeps its thread, and its outcomes, while it waits."""


class QuickRetries:
    """Between two passes of a batch, only the event loop uses it. During one, the handler's thread adds to it."""

    def __init__(self, step: StepSpec) -> None:
        self._step = step
        self._until = monotonic() + _WINDOW_SECONDS if step.backoff <= SHORT_BACKOFF_SECONDS and not step.channel else 0
        self._lines: dict[int, list[ClaimedTask]] = {}
        """By its number: a task that has failed, and those of its key that stand behind it."""
        self._dues: dict[int, float] = {}

    @property
    def pending(self) -> bool:
        """The batch's outcomes should not be saved yet, since saving a failure gives its task back."""
        return bool(self._lines) and monotonic() < self._until

    def add(self, line: list[ClaimedTask]) -> None:
        """The line's first task has failed. The rest may be appended until the pass ends."""
        task = line[0]
        if self._until and task.errors + 1 < self._step.max_errors and task.retries + 1 < ATTEMPTS_PER_LEASE:
            self._lines[task.number] = line

    async def next_pass(self, unsaved: deque[TaskOutcome]) -> list[ClaimedTask]:
        """Waits for the tasks that are due first, and marks their failures as `retried`. The others will go back."""
        now, shared = monotonic(), dict[int, float]()
        for number in self._lines.keys() - self._dues.keys():
            failures = self._lines[number][0].errors + 1
            self._dues[number] = shared.setdefault(failures, now + backoff(self._step.backoff, failures))
        if (first := max(min(self._dues.values(), default=self._until), now)) >= self._until:
            return []
        await asyncio.sleep(first - now)
        now = max(first, monotonic())
        due = {number: self._lines.pop(number) for number, at in self._dues.items() if at <= now}
        self._dues = {number: at for number, at in self._dues.items() if at > now}
        tasks: list[ClaimedTask] = []
        # One whose failure was saved meanwhile is no longer this batch's.
        for index, outcome in enumerate(list(unsaved)):
            if outcome.status == "failed" and outcome.number in due:
                unsaved[index] = outcome._replace(status="retried")
                task, *behind = due[outcome.number]
                tasks += task._replace(errors=task.errors + 1, retries=task.retries + 1), *behind
        return tasks
