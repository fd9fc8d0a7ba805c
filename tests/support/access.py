"""Holds each route to its row of the access table: every role, in the right department and in another."""

from collections.abc import Callable
from typing import Any, NamedTuple

ROLES = "admin", "operator", "viewer", "integration"
READERS = {"admin", "operator", "viewer"}
REPORTERS = {"admin", "operator", "integration"}
OPERATORS = {"admin", "operator"}
ADMINS = {"admin"}
OURS, THEIRS = "finance", "sales"


class Rule(NamedTuple):
    """`prepare(system, name)` makes what the call needs, in the department OURS and under that unique name.

    It returns the path, the body and any headers. With `lists`, a caller of another department is answered, but
    without that name in the reply; without it, refused. `shared` routes belong to no department.
    `counts` names the reply's field that is 1 for OURS and 0 for another department.
    """

    route: str
    roles: set[str]
    prepare: Callable[..., Any]
    lists: bool = False
    shared: bool = False
    counts: str | None = None


def fixed(path, body=None):
    async def prepare(system, name):
        return path.format(name=name), body

    return prepare
