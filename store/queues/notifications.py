"""Tells waiting takes which queue changed, and roughly how, so that only those it may concern look again."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from ...schemas.queues.requests import NewResource, TakeRequest
from ..database import Connection, Database, NotifyChannel, NotifyListener

_CHANNEL: NotifyChannel = "anabranch_resources"
_PAYLOAD_BYTES = 7900  # PostgreSQL refuses 8000.
_CAME_DUE = """
    select anabranch.clock(), array(
        select distinct queue from anabranch.resources
        where status = 'new' and available > $1 and available <= anabranch.clock()
    )
"""


class News(NamedTuple):
    """None stands for anything: any queue, any change, any tags."""

    queue: int | None = None
    added_priorities: tuple[int, int] | None = None
    added_tags: frozenset[str] | None = None

    def concerns(self, take: TakeRequest) -> bool:
        if self.added_priorities is None:
            return True
        lowest, highest = self.added_priorities
        return (
            take.status == "new"
            and (not take.tags or self.added_tags is None or not self.added_tags.isdisjoint(take.tags))
            and (take.min_priority is None or take.min_priority <= highest)
            and (take.max_priority is None or take.max_priority >= lowest)
        )


async def announce(connection: Connection, queue: int, added: Sequence[NewResource] = ()) -> None:
    news = News(queue)
    if priorities := [each.priority for each in added]:
        news = News(queue, (min(priorities), max(priorities)), frozenset(tag for each in added for tag in each.tags))
    if len(payload := msgspec.json.encode(news)) > _PAYLOAD_BYTES:
        payload = msgspec.json.encode(news._replace(added_tags=None))
    await connection.execute("select pg_notify($1, $2)", _CHANNEL, payload.decode())


async def came_due(database: Database, since: int) -> tuple[int, list[int]]:
    """The time now, and the queues in which a resource's `available_at` has come since then."""
    [row] = await database.fetch(_CAME_DUE, since)
    return row[0], row[1]


class NewsFeed(NotifyListener):
    """Hands on each announcement, and news of anything whenever it connects, since some may have been missed."""

    def __init__(self, database: Database, receive: Callable[[News], None]) -> None:
        super().__init__(database, _CHANNEL)
        self._receive = receive

    def hear(self, payload: str) -> None:
        self._receive(msgspec.json.decode(payload, type=News) if payload else News())
