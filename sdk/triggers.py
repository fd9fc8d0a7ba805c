"""The client's calls for triggers and calendars."""

from collections.abc import AsyncGenerator, Sequence
from datetime import date, datetime
from typing import Any

from ..schemas.calendars import Calendar, CalendarSummary, Imported
from ..schemas.sharing import Collaborator, Shareable, SharedRole
from ..schemas.timing import Preview
from ..schemas.triggers import Backfilled, Firing, Trigger, TriggerChange
from .transport import Transport

Dates = Sequence[date | str]


class TriggerCalls(Transport):
    async def put_trigger(self, name: str, /, **settings: Any) -> Trigger:
        """Creates or replaces a trigger. `type` is `time`, `queue`, `event` or `database`."""
        return await self._ask(Trigger, "PUT", "triggers", name, body=settings)

    async def trigger(self, name: str) -> Trigger:
        return await self._ask(Trigger, "GET", "triggers", name)

    async def triggers(self, *, type: str | None = None, flow: str | None = None) -> list[Trigger]:
        return await self._all(Trigger, "triggers", type=type, flow=flow)

    async def enable_trigger(self, name: str, enabled: bool = True) -> Trigger:
        return await self._ask(Trigger, "PATCH", "triggers", name, body={"enabled": enabled})

    async def delete_trigger(self, name: str) -> None:
        await self._call("DELETE", "triggers", name)

    async def preview(self, **rule: Any) -> Preview:
        """A time rule in words, and its next `count` firings strictly after `after`."""
        return await self._ask(Preview, "POST", "triggers", "preview", body=rule)

    def firings(self, name: str, *, result: str | None = None) -> AsyncGenerator[Firing]:
        """The newest first."""
        return self._each(Firing, "triggers", name, "firings", result=result)

    async def backfill(self, name: str, start: datetime | str, end: datetime | str) -> Backfilled:
        """Fires the past moments of that range that have not fired, one after another."""
        return await self._ask(Backfilled, "POST", "triggers", name, "backfill", body={"start": start, "end": end})

    async def trigger_changes(self, name: str) -> list[TriggerChange]:
        """What new versions of its flow did to its parameters, the newest first."""
        return await self._all(TriggerChange, "triggers", name, "changes")

    async def collaborators(self, kind: Shareable, name: str) -> list[Collaborator]:
        return await self._all(Collaborator, kind, name, "collaborators")

    async def share(self, kind: Shareable, name: str, user: str, role: SharedRole) -> Collaborator:
        """Gives a user a role of their own on one of the `triggers` or `queues`."""
        return await self._ask(Collaborator, "PUT", kind, name, "collaborators", user, body={"role": role})

    async def unshare(self, kind: Shareable, name: str, user: str) -> None:
        await self._call("DELETE", kind, name, "collaborators", user)

    async def put_calendar(self, name: str, /, *, start: date | str, end: date | str, **settings: Any) -> Calendar:
        """Creates a calendar or changes its settings. Dates that were set off or working stay."""
        return await self._ask(Calendar, "PUT", "calendars", name, body={"start": start, "end": end, **settings})

    async def calendar(self, name: str) -> Calendar:
        return await self._ask(Calendar, "GET", "calendars", name)

    async def calendars(self) -> list[CalendarSummary]:
        return await self._all(CalendarSummary, "calendars")

    async def mark_days(self, name: str, *, off: Dates = (), working: Dates = (), reset: Dates = ()) -> Calendar:
        body = {"off": off, "working": working, "reset": reset}
        return await self._ask(Calendar, "PATCH", "calendars", name, "days", body=body)

    async def import_calendar(self, name: str, content: bytes, **options: str | None) -> Imported:
        """Sets the dates of a file. The options are `date_order` (`dmy` or `mdy`), `encoding` and `sheet`."""
        import aiohttp

        form = aiohttp.FormData()
        form.add_field("file", content, filename="calendar")
        return await self._ask(Imported, "POST", "calendars", name, "import", body=form, query=options)

    async def delete_calendar(self, name: str) -> None:
        await self._call("DELETE", "calendars", name)
