"""Who is in consumer groups, asked from a process of its own.

librdkafka aborts its process if an admin request fails on its way to a group's coordinator, and no other request tells
which topics a group's members have been assigned.
"""

import pickle
import subprocess
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException

from ...schemas.errors import UnreachableError
from ..cluster import TIMEOUT_SECONDS, Cluster
from .topics import admin_client

_PROGRAM = f"import {__name__} as module; module.answer_parent()"


class Members(NamedTuple):
    size: int
    topics: set[str]


def read_members(cluster: Cluster, groups: list[str]) -> dict[str, Members]:
    """Of those groups that exist. It blocks, and raises UnreachableError if Kafka does not answer."""
    if not groups:
        return {}
    command, question = [sys.executable, "-P", "-c", _PROGRAM], pickle.dumps((cluster, groups))
    with suppress(subprocess.SubprocessError):
        child = subprocess.run(command, input=question, stdout=subprocess.PIPE, timeout=4 * TIMEOUT_SECONDS, check=True)
        if isinstance(answer := pickle.loads(child.stdout), str):
            raise UnreachableError(answer)
        return answer
    raise cluster.unreachable("it did not describe its consumer groups")


def answer_parent() -> None:
    try:
        answer = _describe(*pickle.load(sys.stdin.buffer))
    except UnreachableError as error:
        answer = str(error)
    pickle.dump(answer, sys.stdout.buffer)


def _describe(cluster: Cluster, groups: list[str]) -> dict[str, Members]:
    found: dict[str, Members] = {}
    with admin_client(cluster) as admin:
        answers: dict[str, Any] = admin.describe_consumer_groups(groups, request_timeout=TIMEOUT_SECONDS)
        for name, answer in answers.items():
            try:
                members = answer.result().members
            except KafkaException as error:
                if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                    raise
            else:
                topics = {each.topic for member in members for each in member.assignment.topic_partitions}
                found[name] = Members(len(members), topics)
    return found
