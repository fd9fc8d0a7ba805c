"""Which alert sends what, and when. A sender holds a lease and no connection while it waits for its destination."""

from collections.abc import Collection
from typing import NamedTuple

from pydantic_core import from_json

from ...schemas.alerts import DIGEST_NOTICES, Notice
from ...schemas.values.encoding import SECOND
from ..database import Database, Row
from .alerts import StoredAlert, stored_alert

LEASE_SECONDS = 60
_FIRST_PAUSE, _LONGEST_PAUSE = 5 * SECOND, 300 * SECOND

_CLAIM = f"""
    update anabranch.alerts set next_send = anabranch.clock() + {LEASE_SECONDS * SECOND} where id = any(array(
        select id from anabranch.alerts as known
        where next_send <= anabranch.clock() and id <> all($1)
            and exists (select from anabranch.alert_notices where alert = known.id)
        for no key update skip locked
    ))
    returning *
"""
_COUNTS = "select kind, count(*), max(id) from anabranch.alert_notices where alert = $1 group by 1"
_END = (
    f"select * from anabranch.alert_notices where alert = $1 and id <= $2 order by id {{}} limit {DIGEST_NOTICES // 2}"
)
# The first tell how it began, and the last how things stand.
_SPELT_OUT = f"select notice from (({_END.format('')}) union ({_END.format('desc')})) as ends order by id"
# The pause doubles for as long as there is more to send each time that it ends.
_PAUSE = f"""
    case when sent + 2 * pause > anabranch.clock() then least(2 * pause, {_LONGEST_PAUSE}) else {_FIRST_PAUSE} end
"""
_SENT = f"""
    with sent as (delete from anabranch.alert_notices where alert = $1 and id <= $2)
    update anabranch.alerts
    set sent = anabranch.clock(), pause = {_PAUSE}, next_send = anabranch.clock() + {_PAUSE}, failures = 0, fault = null
    where id = $1
"""
_FAILED = f"""
    update anabranch.alerts
    set failures = failures + 1, fault = $2,
        next_send = anabranch.clock() + least(2 ^ least(failures, 6), 60) * {SECOND}
    where id = $1
"""


class Digest(NamedTuple):
    """All that waits for one alert."""

    alert: StoredAlert
    notices: list[Notice]
    counts: dict[str, int]
    last: int


async def claim(database: Database, busy: Collection[int]) -> list[Row]:
    """Leases the alerts that have something to send and may send it, except for those that are `busy`."""
    return await database.fetch(_CLAIM, list(busy))


async def read_digest(database: Database, claimed: Row) -> Digest | None:
    if not (kinds := await database.fetch(_COUNTS, claimed["id"])):
        return None
    last = max(row["max"] for row in kinds)
    notices = [Notice(*from_json(row[0])[:4]) for row in await database.fetch(_SPELT_OUT, claimed["id"], last)]
    counts = {row["kind"]: row["count"] for row in kinds}
    return Digest(stored_alert(claimed), notices, counts, last) if notices else None


async def note_sent(database: Database, digest: Digest) -> None:
    await database.fetch(_SENT, digest.alert.id, digest.last)


async def note_failure(database: Database, alert: int, fault: str) -> None:
    await database.fetch(_FAILED, alert, fault.encode())
