"""Who took or edited a resource, and what became of it.

Only a take and an edit write an entry, in the statement that makes the change. Each entry also notes the state that it
found, so a finish and the end of a lease need write nothing.
"""

from ...schemas.errors import ResourceNotFoundError
from ...schemas.queues.models import ResourceEvent
from ...schemas.values.encoding import to_time
from ..database import Database
from .queues import StoredQueue
from .resource_rows import id_number

_KEPT = 20
_STATE = "case when abandoned then 'abandoned' else status::text end"
_READ = f"select created, updated, {_STATE}, history from anabranch.resource_states where queue = $1 and id = $2"
_FOUND = {"new": "became new", "abandoned": "abandoned by its taker", "error": "ended in error"}


def noted(what: str, by: str) -> str:
    """The `history` with one more entry. Both arguments are SQL, and neither's value may hold a tab."""
    entry = f"concat_ws(E'\\t', updated, {_STATE}, (select anabranch.clock()), {what}::text, {by}::text)"
    return f"array_append(history[cardinality(history) - {_KEPT - 2}:], {entry})"


async def history(database: Database, queue: StoredQueue, resource_id: str) -> list[ResourceEvent]:
    """The oldest first."""
    if not (rows := await database.fetch(_READ, queue.id, id_number(resource_id))):
        raise ResourceNotFoundError(resource_id)
    created, updated, state, entries = rows[0]
    events, last = [ResourceEvent(at=to_time(created), event="added", by=None)], created
    for changed, found, *own in [*(entry.split("\t") for entry in entries or ()), (updated, state)]:
        if int(changed) > last:
            events.append(ResourceEvent(at=to_time(int(changed)), event=_FOUND.get(found) or found, by=None))
        if own:
            events.append(ResourceEvent(at=to_time(last := int(own[0])), event=own[1], by=own[2]))
    return events
