"""Tells a retry from the other retries of its subjob that this worker holds."""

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
            retry.announced, earlier = False, self._latest.get(retry.id)
            retry.replaced = earlier is not None and earlier.asked >= retry.asked
            if not retry.replaced:
                self._latest[retry.id] = retry
                if earlier:
                    # Under one run, the outcome of the retry that took more attempts would stand.
                    earlier.replaced, retry.run = True, max(retry.run, earlier.run + 1)
