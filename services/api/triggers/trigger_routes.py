"""Routes for triggers."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body, Query

from ....schemas.limits import Name
from ....schemas.paging import Page
from ....schemas.triggers import occurrences
from ....schemas.triggers.models import (
    Backfilled,
    BackfillRequest,
    Firing,
    FiringQuery,
    RunRequest,
    Trigger,
    TriggerChange,
    TriggerQuery,
    TriggerSpec,
    TriggerSwitch,
)
from ....schemas.triggers.time_rule import Preview, PreviewRequest
from ....schemas.values.encoding import SECOND, to_micros
from ....store.calendars import calendars
from ....store.triggers import backfills, firings, manual_firings, parameter_migration, trigger_reads, trigger_writes
from ...triggers.sources import SOURCES
from ..bodies import ExactRoute
from ..permissions import Once, Operator, Paged, Reader
from ..state import State

router = APIRouter(route_class=ExactRoute, tags=["triggers"])


@router.get("/triggers")
async def list_triggers(state: State, caller: Reader, query: Annotated[TriggerQuery, Query()]) -> Page[Trigger]:
    return query.page(await trigger_reads.list_triggers(state.database, caller, query), lambda trigger: trigger.name)


@router.post("/triggers/preview")
async def preview(state: State, caller: Reader, request: PreviewRequest) -> Preview:
    """A time rule in words, and its next firings. Nothing is saved."""
    calendar = await calendars.days(state.database, caller, request.calendar) if request.calendar else None
    return await asyncio.to_thread(occurrences.preview, request, calendar, await state.database.now() // SECOND)


@router.put("/triggers/{name}")
async def put_trigger(state: State, caller: Operator, name: Name, spec: Annotated[TriggerSpec, Body()]) -> Trigger:
    """Creates or replaces a trigger. Only an admin chooses the topic or the table that one reads."""
    if spec.polled:
        SOURCES[spec.type].check(state.platform, name, spec)
    return await trigger_writes.put(
        state.database, caller, name, spec, lambda polled: SOURCES[polled.type].first_cursor(state.platform, polled)
    )


@router.get("/triggers/{name}")
async def read_trigger(state: State, caller: Reader, name: Name) -> Trigger:
    return await trigger_reads.read(state.database, caller, name)


@router.patch("/triggers/{name}")
async def switch_trigger(state: State, caller: Operator, name: Name, switch: TriggerSwitch) -> Trigger:
    """Disabling it also drops the moments that wait, a backfill's among them."""
    return await trigger_writes.switch(state.database, caller, name, enabled=switch.enabled)


@router.delete("/triggers/{name}", status_code=204)
async def delete_trigger(state: State, caller: Operator, name: Name) -> None:
    """The jobs that it started stay."""
    await trigger_writes.delete(state.database, caller, name)


@router.get("/triggers/{name}/firings")
async def list_firings(
    state: State, caller: Reader, name: Name, query: Annotated[FiringQuery, Query()]
) -> Page[Firing]:
    """The newest first."""
    found = await firings.list_firings(state.database, await trigger_reads.find(state.database, caller, name), query)
    return query.page(found, lambda firing: to_micros(firing.scheduled_at))


@router.post("/triggers/{name}/run")
async def run_trigger(
    state: State, caller: Operator, key: Once, name: Name, request: Annotated[RunRequest | None, Body()] = None
) -> Firing:
    """Fires it once now, even if it is disabled, whatever its rule, its calendar and its `overlap` say."""
    return await manual_firings.run_now(state.database, caller, name, request or RunRequest(), key)


@router.post("/triggers/{name}/firings/{id}/retry")
async def retry_firing(state: State, caller: Operator, name: Name, id: str) -> Firing:
    """Runs a `failed` firing again, for the same moment, record or job, with the trigger's present settings."""
    return await manual_firings.run_again(state.database, caller, name, id)


@router.post("/triggers/{name}/backfill")
async def backfill(state: State, caller: Operator, key: Once, name: Name, request: BackfillRequest) -> Backfilled:
    """Fires the past moments of a range that have not fired, one after another."""
    return await backfills.backfill(state.database, caller, name, request, key)


@router.get("/triggers/{name}/changes")
async def list_changes(state: State, caller: Reader, name: Name, paging: Paged) -> Page[TriggerChange]:
    """What new versions of its flow did to its parameters, the newest first."""
    trigger = await trigger_reads.find(state.database, caller, name)
    before = paging.number(2**63 - 1)
    changes = await parameter_migration.changes_before(state.database, trigger, before, paging.limit + 1)
    return paging.page(changes, lambda change: change.id)
