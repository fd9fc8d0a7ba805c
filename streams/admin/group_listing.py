"""Whether consumer groups exist and have members, from the brokers' lists of groups.

Describing a group would tell more, but librdkafka can abort the process if that request fails on its way to the
group's coordinator. So only `group_members.py` describes one, in a process of its own.
"""

from collections.abc import Collection
from typing import Any

from confluent_kafka import KafkaException


def find_groups(admin: Any, names: Collection[str], seconds: float) -> dict[str, Any]:
    """Each group's listing, or None if there is no such group. Raises KafkaException if a broker may hide one."""
    listing, found = admin.list_consumer_groups(request_timeout=seconds).result(), dict[str, Any].fromkeys(names)
    for each in listing.valid:
        # While a group moves to another broker, both may list it.
        if each.group_id in found and each.state.name != "DEAD" and is_empty(found[each.group_id]):
            found[each.group_id] = each
    if listing.errors and not all(found.values()):
        raise KafkaException(listing.errors[0])
    return found


def is_empty(group: Any) -> bool:
    return group is None or group.state.name == "EMPTY"
