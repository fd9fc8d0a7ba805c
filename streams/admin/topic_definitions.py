"""`topics.yaml`, with the overrides of ANABRANCH_TOPICS."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import yaml
from pydantic import BaseModel, PositiveInt, ValidationError

from ...schemas.errors import SetupError
from ...schemas.values.encoding import format_validation_error
from ...store.registry.receivers import Registration
from ..cluster import Cluster

_FILE = Path(__file__).parents[2] / "topics.yaml"
_TEMPLATES = "data", "retry"


class Topic(BaseModel, extra="forbid"):
    partitions: PositiveInt | None = None
    config: dict[str, str | int | bool | float] = {}


class Definitions(BaseModel, extra="forbid"):
    replication: int = 0
    topics: dict[str, Topic] = {}


def definitions(cluster: Cluster) -> Definitions:
    return _read(cluster.settings.topics)


def wanted_topics(cluster: Cluster, receivers: Iterable[Registration]) -> dict[str, str]:
    """The shared topics and those of these receivers, with their keys in the file. An existing topic is not ours."""
    wanted = {cluster.name(key): key for key in definitions(cluster).topics if key not in _TEMPLATES}
    for each in receivers:
        wanted |= {} if each.topic else {cluster.data(each.channel): "data"}
        wanted |= {} if each.spec.group else {cluster.retry(each.name): "retry"}
    return wanted


@cache
def _read(overrides: str) -> Definitions:
    known = Definitions.model_validate(yaml.safe_load(_FILE.read_text()))
    try:
        changes = Definitions.model_validate(yaml.safe_load(overrides) or {})
    except (ValidationError, yaml.YAMLError) as error:
        cause = format_validation_error(error)
        raise SetupError(f"ANABRANCH_TOPICS must have the shape of topics.yaml: {cause}") from None
    if "replication" in changes.model_fields_set:
        if changes.replication < 1:
            raise SetupError("ANABRANCH_TOPICS: replication must be 1 or more")
        known.replication = changes.replication
    for key, change in changes.topics.items():
        if key not in known.topics:
            raise SetupError(f"ANABRANCH_TOPICS names {key!r}, and the topics are {', '.join(known.topics)}")
        if key == "retry" and change.partitions:
            raise SetupError("ANABRANCH_TOPICS: a retry topic has as many partitions as its channel, so set `data`")
        topic = known.topics[key]
        topic.partitions, topic.config = change.partitions or topic.partitions, topic.config | change.config
    return known
