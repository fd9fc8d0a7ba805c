"""Orders a retry among the other deliveries of its subjob that this worker holds."""

from collections import defaultdict
from weakref import WeakValueDictionary

from ....schemas.jobs.ids import JobId
from ..execution.executor import Executor
from .delivery import Delivery


class PendingRetries:
    """For one assignment of partitions."""

    def __init__(self) -> None:
        self._latest = WeakValueDictionary[JobId, Delivery]()

    def admit(self, retries: list[Delivery]) -> None:
        """Of a subjob's retries, only the latest is attempted from now on.

        A relay sends a second copy of one if it dies before it commits.
        """
        for retry in retries:
            retry.announced = retry.replaced = False
            earlier = self._latest.get(retry.id)
            if earlier and earlier.asked >= retry.asked:
                _replace(retry)
                continue
            self._latest[retry.id] = retry
            if earlier:
                _replace(earlier)
                # Under one run, the outcome of the retry that took more attempts would stand.
                retry.run = max(retry.run, earlier.run + 1)


def hold_behind_calls(retries: list[Delivery], executor: Executor[Delivery]) -> None:
    """No key keeps a retry without one from running beside its subjob's previous call, which might then write last."""
    if keyless := [each for each in retries if each.key is None]:
        running = defaultdict[JobId, list[Delivery]](list)
        for each in executor.running:
            running[each.id].append(each)
        for retry in keyless:
            if retry.id in running:
                retry.hold = executor.after(running[retry.id])


def _replace(retry: Delivery) -> None:
    """It is settled at once, or the partition's next owner could get it without the one that took its place."""
    retry.replaced = True
    retry.window.settle([retry.offset])
