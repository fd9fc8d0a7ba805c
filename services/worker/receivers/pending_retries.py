"""Tells a retry from the other retries of its subjob that this worker holds."""

from weakref import WeakValueDictionary

from ....schemas.jobs.ids import JobId
from .delivery import Delivery


class PendingRetries:
    """For one assignment of partitions."""

    def __init__(self) -> None:
        self._latest = WeakValueDictionary[JobId, Delivery]()

    def admit(self, deliveries: list[Delivery]) -> list[Delivery]:
        """Leaves out and settles the second copy of a retry, which a relay sends if it dies before it commits."""
        copies = set[Delivery]()
        for retry in [each for each in deliveries if each.urgency]:
            retry.earlier = earlier = self._latest.get(retry.id)
            if earlier and earlier.asked >= retry.asked:
                copies.add(retry)
                retry.window.settle([retry.offset])
            else:
                self._latest[retry.id] = retry
                retry.outrank_earlier()
        return [each for each in deliveries if each not in copies] if copies else deliveries
