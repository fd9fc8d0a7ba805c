"""What waiting takes are told."""

import asyncio

from support.system import until

from anabranch.schemas.queues.requests import NewResource
from anabranch.store.queues.notifications import News, NewsFeed, announce


async def test_an_add_is_heard_with_its_queue_and_tags_so_that_other_takes_sleep_on(database):
    heard = []
    listening = asyncio.create_task(NewsFeed(database, heard.append).listen())
    await until(lambda: heard)
    async with database.transaction() as connection:
        await announce(connection, 7, [NewResource(value=1, tags=["red"], priority=3)])
    await until(lambda: len(heard) == 2)
    listening.cancel()
    assert heard == [News(), News(7, (3, 3), frozenset({"red"}))]
