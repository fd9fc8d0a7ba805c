"""What the doctor asks of a connection to PostgreSQL."""

import asyncio
import contextlib

from ...schemas.access import PLATFORM
from ...schemas.triggers.models import DatabaseTrigger
from ..alerts import alerts
from ..database import Database, NotifyListener, notify
from ..registry import flows, receivers
from ..triggers.trigger_rows import read_trigger

_HINT_SECONDS = 3


async def version(database: Database) -> str:
    return await database.fetchval("select current_setting('server_version')")


async def unsafe_settings(database: Database) -> list[str]:
    """Those with which a crash of the server loses committed work."""
    query = "select name from pg_settings where name in ('fsync', 'synchronous_commit') and setting = 'off'"
    return [row[0] for row in await database.fetch(query)]


async def secrets_in_use(database: Database) -> dict[str, str]:
    """The name of each, and one thing that needs it."""
    targets = {f"flow {each.name}": each.auth for each in await flows.all_active(database)}
    targets |= {f"receiver {each.name}": each.spec.auth for each in await receivers.current(database)}
    users = {auth.secret: user for user, auth in targets.items() if auth}
    for trigger in map(read_trigger, await database.fetch("select * from anabranch.triggers where type = 'database'")):
        if isinstance(trigger.spec, DatabaseTrigger):
            users[trigger.spec.secret] = f"trigger {trigger.name}"
    return users | {alert.secret: f"alert {alert.name}" for alert in await alerts.all_alerts(database, PLATFORM)}


async def notifications_arrive(database: Database) -> bool:
    """Sends a notification, which at most makes a robot look for jobs, and listens for it."""
    heard = asyncio.Queue[None]()

    class Listener(NotifyListener):
        def hear(self, payload: str) -> None:
            heard.put_nowait(None)

    listening = asyncio.create_task(Listener(database, "anabranch_ready").listen())
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HINT_SECONDS):
                await heard.get()  # It wakes once as it connects.
                async with database.connection() as connection:  # It may have no schema yet.
                    await notify(connection, "anabranch_ready")
                await heard.get()
                return True
        return False
    finally:
        listening.cancel()
        await asyncio.gather(listening, return_exceptions=True)
