"""Reads the headers with which Kafka Connect, Spring Kafka and others say what a dead letter is about."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ..kafka.records import Headers
from ..values.encoding import clip

CONNECT_GROUP_PREFIX = "connect-"
"""A sink's group has this before the connector's name, unless it is overridden."""
ADVICE = (
    "In Kafka Connect, set errors.deadletterqueue.context.headers.enable=true. "
    "Any other consumer can write the headers anabranch-topic, anabranch-partition and anabranch-offset"
)


class Named(NamedTuple):
    topic: str
    partition: int
    offset: int


class Letter(NamedTuple):
    records: list[Named]
    """One that failed again on a retry topic names each place where it has been."""
    groups: set[str]
    connector: str | None
    text: str


def _decimal(value: bytes) -> int | None:
    return int(value) if value.isdigit() and len(value) < 16 else None


def _binary(value: bytes) -> int | None:
    """Java's int or long."""
    return int.from_bytes(value) if len(value) in (4, 8) else None


# What comes before `topic`, `partition` and `offset`, and how the numbers are written.
_PLACES: dict[str, Callable[[bytes], int | None]] = {
    "__connect.errors.": _decimal,
    "kafka_dlt-original-": _binary,
    "kafka_original-": _binary,  # Spring's retry topics
    "anabranch-": _decimal,
}
_GROUPS = "kafka_dlt-original-consumer-group", "anabranch-group"
# The headers that may hold the class of the failure, best first, and the one that holds its message.
_FAILURES = (
    (["__connect.errors.exception.class.name"], "__connect.errors.exception.message"),
    (["kafka_dlt-exception-cause-fqcn", "kafka_dlt-exception-fqcn"], "kafka_dlt-exception-message"),
    (["kafka_dlt-key-exception-fqcn"], "kafka_dlt-key-exception-message"),
    (["kafka_exception-cause-fqcn", "kafka_exception-fqcn"], "kafka_exception-message"),
    (list[str](), "anabranch-reason"),
)


def usual_topics(topic: str) -> list[str]:
    """Spring Kafka's names for a topic's dead letters. Its first failure usually creates that topic."""
    return [f"{topic}-dlt", f"{topic}.DLT"]


def read_letter(headers: Headers) -> Letter:
    """A header that cannot be read names nothing."""
    values: defaultdict[str, list[bytes]] = defaultdict(list)
    for name, value in headers:
        if value is not None:
            values[name].append(value)

    def texts(name: str) -> list[str]:
        return [value.decode(errors="backslashreplace") for value in values[name]]

    records: list[Named] = []
    for prefix, number in _PLACES.items():
        partitions, offsets = (map(number, values[prefix + field]) for field in ("partition", "offset"))
        for topic, partition, offset in zip(texts(f"{prefix}topic"), partitions, offsets, strict=False):
            if partition is not None and offset is not None:
                records.append(Named(topic, partition, offset))
    text = ""
    for kinds, message in _FAILURES:
        kind = next((found[-1:] for found in map(texts, kinds) if found), list[str]())
        text = text or ": ".join(kind + texts(message)[-1:])
    groups = {group for name in _GROUPS for group in texts(name)}
    return Letter(records, groups, next(reversed(texts("__connect.errors.connector.name")), None), clip(text))


def is_of_another_group(letter: Letter, group: str, exists: Callable[[str], bool]) -> bool:
    """Connect names the connector. If no group is named after that, it has an overridden one, which may be this."""
    if letter.groups and group in letter.groups:
        return False
    if letter.connector is None:
        return bool(letter.groups)
    usual = CONNECT_GROUP_PREFIX + letter.connector
    return usual != group and (group.startswith(CONNECT_GROUP_PREFIX) or exists(usual))
