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
STATE = """
    id, priority, created, updated, available, expires, queue, status, attempts, value_bytes, abandoned, settled,
    holder, read_lock, write_lock, tags, history, result
"""
"""What `resources` and its views have in common. A later release may add a column to only some of them."""
CONTENTS = "lateral (select value, reference from anabranch.resource_values where id = new.id offset 0) as its"
"""The value and the reference of each row of `new`. Put it after `new` and a comma.

A plain join is quadratic in a queue that the statistics do not know yet.
"""
SIZE = "value_bytes + coalesce(octet_length(result), 0)"
TAKEABLE = """
    read_lock is null and coalesce(available, 0) <= (select anabranch.clock())
    and coalesce(expires, 9223372036854775807) > (select anabranch.clock())
"""

# Resources that were added or taken together share their times.
_time = lru_cache(maxsize=256)(to_time)
_Sent: Any = defstruct("Resource", list(Resource.__annotations__), gc=False)


def those(ids: str = "$2") -> str:
    """The condition for the rows of queue $1 with these ids. It may miss one that another transaction is changing.

    With `id = any(..)`, a plan that was made while the table was small reads the whole queue, however it grows.
    """
    return f"ctid = any(array(select found.ctid from unnest({ids}::bigint[]) as wanted, {_lookup('ctid')}))"


def whole_of(ids: str) -> str:
    """A table of the resources of queue $1 with these ids, with all of `COLUMNS`."""
    return f"""(
        with given as materialized (select distinct unnest({ids}::bigint[]) as wanted)
        select found.* from given, {_lookup(STATE)} union all
        select {STATE} from anabranch.held_resources where queue = $1 and (id in (select wanted from given)) is true
    ) as new, {CONTENTS}"""


def id_by_reference(reference: str) -> str:
    """A subquery for the id of the resource of queue $1 with that reference. The order decides which index it reads."""
    return f"""(
        select id from (
            select queue, reference, id from anabranch.resource_values
            where (queue, reference) >= ($1, {reference}) and reference is not null order by queue, reference limit 1
        ) as nearest where (queue, reference) = ($1, {reference})
    )"""


def _lookup(columns: str) -> str:
    return f"lateral (select {columns} from anabranch.resources where queue = $1 and id = wanted offset 0) as found"


DELETE = f"""
    with gone as (delete from anabranch.resources where {those()} returning id)
    delete from anabranch.resource_values where id = any(array(select id from gone))
"""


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
    """The condition for the rows of a table named `new` that are in queue $1 and pass the filter."""
    terms = ["queue = $1", *filters(wanted, arguments).values()]
    terms += [f"status = '{wanted.status}'"] if wanted.status else []
    terms += [f"id = {id_by_reference(arguments.add(wanted.reference))}"] if wanted.reference else []
    if wanted.reference_contains:
        part = arguments.add(wanted.reference_contains)
        terms.append(f"strpos(lower((select reference from {CONTENTS})), lower({part})) > 0")
    if wanted.abandoned is not None:
        terms.append("abandoned and status = 'error'" if wanted.abandoned else "not abandoned")
    return all_of(terms)


def all_of(terms: Iterable[str]) -> str:
    return " and ".join(terms)
