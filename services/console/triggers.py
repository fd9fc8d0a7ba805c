"""Pages for triggers and work calendars."""

from calendar import Calendar, month_name
from typing import Any, get_args
from zoneinfo import available_timezones

from fastapi import Request, Response

from ...schemas.calendars import DateOrder, Template
from ...schemas.limits import Name
from ...schemas.paging import Paging
from ...schemas.triggers import FiringQuery, Kind, TriggerQuery
from ...schemas.values import to_time
from ...store import collaborators
from ...store import triggers as stored
from ..api import calendars, queues, registry, triggers
from ..api.callers import Paged, Reader
from ..api.state import State
from .forms import parameter_fields
from .jobs import ALL
from .rendering import given, pages, render

router = pages()

_ZONES = sorted(available_timezones())


@router.get("/triggers")
async def trigger_list(state: State, caller: Reader, request: Request) -> Response:
    page = await triggers.list_triggers(state, caller, TriggerQuery.model_validate(given(request)))
    return render(request, "triggers", page=page, kinds=get_args(Kind))


@router.get("/trigger-form")
async def trigger_form(
    state: State,
    caller: Reader,
    request: Request,
    type: Kind = "time",
    edit: Name | None = None,
    flow: Name | None = None,
    pipeline: str = "",
) -> Response:
    settings: dict[str, Any] = {"type": type, "pipeline": pipeline}
    if edit:
        settings = (await triggers.read_trigger(state, caller, edit)).settings
    flows = (await registry.list_flows(state, caller, ALL)).items
    chosen = next((each for each in flows if each.name == (flow or settings.get("flow") or each.name)), None)
    params: dict[str, Any] = settings.get("params", {}) if chosen and chosen.name == settings.get("flow") else {}
    return render(
        request,
        "trigger_form",
        name=edit,
        settings=settings,
        flows=flows,
        flow=chosen,
        params=params,
        fields=chosen and parameter_fields(chosen.parameters, params),
        calendars=[each.name for each in (await calendars.list_calendars(state, caller, ALL)).items],
        queues=[each.name for each in (await queues.list_queues(state, caller, ALL)).items],
        zones=_ZONES,
    )


@router.get("/triggers/{name}")
async def trigger_page(state: State, caller: Reader, request: Request, name: Name) -> Response:
    firings = FiringQuery.model_validate({"limit": 25} | given(request))
    async with state.database.connection() as connection:
        shared = await collaborators.of(connection, "trigger", (await stored.find(connection, caller, name)).id)
    return render(
        request,
        "trigger",
        trigger=await triggers.read_trigger(state, caller, name),
        page=await triggers.list_firings(state, caller, name, firings),
        changes=(await triggers.list_changes(state, caller, name, Paging(limit=10))).items,
        collaborators=shared,
    )


@router.get("/calendars")
async def calendar_list(state: State, caller: Reader, request: Request, paging: Paged) -> Response:
    page, year = await calendars.list_calendars(state, caller, paging), to_time(await state.database.now()).year
    return render(request, "calendars", page=page, year=year, templates=get_args(Template))


@router.get("/calendars/{name}")
async def calendar_page(state: State, caller: Reader, request: Request, name: Name, year: int = 0) -> Response:
    calendar, today = await calendars.read_calendar(state, caller, name), to_time(await state.database.now()).date()
    year = min(max(year or today.year, calendar.start.year), calendar.end.year)
    return render(
        request,
        "calendar",
        calendar=calendar,
        year=year,
        today=today,
        months={(month, month_name[month]): list(Calendar().itermonthdates(year, month)) for month in range(1, 13)},
        days_off=set(calendar.days_off),
        date_orders=get_args(DateOrder),
        marked={*calendar.extra_days_off, *calendar.extra_working_days},
        templates=get_args(Template),
    )
