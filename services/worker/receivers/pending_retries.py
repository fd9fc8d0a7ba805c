"""Lets a subjob's latest retry take the place of its other retries that this worker holds."""

from weakref import WeakValueDictionary

from ....schemas.jobs.ids import JobId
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


def _replace(retry: Delivery) -> None:
    """It is settled at once, or the partition's next owner could get it without the one that took its place."""
    retry.replaced = True
    retry.window.settle([retry.offset])
