"""Looks at Kafka for probes, metrics and the doctor. Every method blocks, and none changes anything."""

# confluent_kafka.admin documents these names but does not mark them as exported.
# pyright: reportPrivateImportUsage=false

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType

from ..store.receivers import Registration
from .cluster import Cluster
from .positions import Offsets, Positions

_SECONDS = 3


class Inspector(Positions):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster, _SECONDS)

    def configs(self, topics: Iterable[str]) -> dict[str, dict[str, str]]:
        resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
        admin: Any = AdminClient(self._cluster.client_config())
        asked: dict[Any, Any] = admin.describe_configs(resources, request_timeout=_SECONDS) if resources else {}
        with self._asking():
            return {
                resource.name: {name: entry.value for name, entry in answer.result().items()}
                for resource, answer in asked.items()
            }

    def lags(self, receivers: Sequence[Registration], rolled_up: Mapping[int, int]) -> tuple[dict[str, int], int]:
        """How many records each receiver has yet to commit, and how many the rollup has."""
        cluster, events = self._cluster, self._cluster.name("events")
        topics = [events, *(topic for each in receivers for topic in cluster.starts(each))]
        firsts, ends = self.firsts(topics), self.ends(topics)

        def lag(read: Offsets, of: Collection[str]) -> int:
            return sum(max(end - max(firsts.get(at, 0), read.get(at, 0)), 0) for at, end in ends.items() if at[0] in of)

        lags = {each.name: lag(self.committed(each), cluster.starts(each)) for each in receivers}
        return lags, lag({(events, partition): offset for partition, offset in rolled_up.items()}, [events])
