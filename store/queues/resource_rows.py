"""What the statements on resources share: columns, conditions, and the forms of ids."""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Any
from uuid import UUID

from msgspec import Raw, defstruct

from ...schemas.queues.models import Resource
from ...schemas.queues.requests import BOUNDS, Conditions, ResourceFilter
from ...schemas.values.encoding import to_micros, to_time
from ..database import Row
from ..sql import Arguments

COLUMNS = """
    id, value, tags, status, priority, reference, attempts, created, updated, available, expires, result, abandoned,
    read_lock is not null as lock_read, write_lock is not null as lock_write
"""
WHOLE = "anabranch.resource_states left join anabranch.resource_values using (queue, id)"
"""A table of every resource, with all of `COLUMNS`."""
DELETE = """
    with gone as (delete from anabranch.resource_values where queue = $1 and id = any($2))
    delete from anabranch.resources where queue = $1 and id = any($2)
"""
SIZE = "value_bytes + coalesce(octet_length(result), 0)"
TAKEABLE = """
    read_lock is null and coalesce(available, 0) <= (select anabranch.clock())
    and coalesce(expires, 9223372036854775807) > (select anabranch.clock())
"""

# Resources that were added or taken together share their times.
_time = lru_cache(maxsize=256)(to_time)
_Sent: Any = defstruct("Resource", list(Resource.__annotations__), gc=False)


def fields(row: Row | tuple[Any, ...]) -> tuple[Any, ...]:
    """The fields of a `Resource`, from `COLUMNS`. The value and the result stay the JSON that came."""
    number, value, tags, status, priority, reference, attempts, created, updated, available, expires, result = row[:12]
    return (
        str(number),
        Raw(value),
        tags,
        status,
        priority,
        reference,
        attempts,
        _time(created),
        _time(updated),
        None if available is None else _time(available),
        None if expires is None else _time(expires),
        result and Raw(result),
        *row[12:15],
    )


def resource_to_send(row: Row) -> Resource:
    """It has a `Resource`'s attributes and its JSON, and is much quicker to make and to write."""
    return _Sent(*fields(row))


def read_resource(row: Row) -> Resource:
    return Resource(*fields(row))


def to_column(value: Any) -> Any:
    return to_micros(value) if isinstance(value, datetime) else value


def id_number(text: str) -> int:
    """What is no id of ours becomes 0, which no resource has."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 and text[0] != "0" else 0


def lease_uuid(text: str | None) -> UUID:
    """What is no lease of ours becomes one that no take has."""
    try:
        return UUID(text or "")
    except ValueError:
        return UUID(int=0)


def filters(conditions: Conditions, arguments: Arguments) -> dict[str, str]:
    """The SQL for each column that the conditions narrow, except for the status."""
    found = {"tags": f"tags && {arguments.add(conditions.tags)}::text[]"} if conditions.tags else {}
    for column, names in BOUNDS.items():
        bounds = zip((">=", "<="), (to_column(getattr(conditions, name)) for name in names), strict=True)
        if terms := [f"{column} {sign} {arguments.add(bound)}" for sign, bound in bounds if bound is not None]:
            found[column] = all_of(terms)
    return found


def matching(wanted: ResourceFilter, arguments: Arguments) -> str:
    terms = ["true", *filters(wanted, arguments).values()]
    terms += [f"status = '{wanted.status}'"] if wanted.status else []
    terms += [f"reference = {arguments.add(wanted.reference)}"] if wanted.reference else []
    if wanted.reference_contains:
        terms.append(f"strpos(lower(reference), lower({arguments.add(wanted.reference_contains)})) > 0")
    if wanted.abandoned is not None:
        terms.append("abandoned and status = 'error'" if wanted.abandoned else "not abandoned")
    return all_of(terms)


def all_of(terms: Iterable[str]) -> str:
    return " and ".join(terms)
