"""Pages for work calendars."""

from calendar import Calendar, month_name
from functools import cache
from typing import Annotated

from fastapi import Query, Request, Response, UploadFile

from ...schemas.calendars.import_kinds import ChoiceNeededError
from ...schemas.calendars.models import Imported, ImportOptions
from ...schemas.limits import Name
from ...schemas.values.encoding import to_time
from ..api.permissions import Paged, Reader
from ..api.state import State
from ..api.triggers import calendar_routes
from .rendering import pages, render

router = pages()


@router.get("/calendars")
async def calendar_list(state: State, caller: Reader, request: Request, paging: Paged) -> Response:
    page, year = await calendar_routes.list_calendars(state, caller, paging), to_time(await state.database.now()).year
    return render(request, "calendars", page=page, year=year, countries=_countries())


@router.get("/calendars/{name}")
async def calendar_page(state: State, caller: Reader, request: Request, name: Name, year: int = 0) -> Response:
    calendar = await calendar_routes.read_calendar(state, caller, name)
    today = to_time(await state.database.now()).date()
    year = min(max(year or today.year, calendar.start.year), calendar.end.year)
    return render(
        request,
        "calendar",
        calendar=calendar,
        year=year,
        today=today,
        months={(month, month_name[month]): list(Calendar().itermonthdates(year, month)) for month in range(1, 13)},
        days_off=set(calendar.days_off),
        countries=_countries(),
        marked={*calendar.extra_days_off, *calendar.extra_working_days},
    )


@router.post("/calendars/{name}/preview")
async def preview_file(
    state: State,
    caller: Reader,
    request: Request,
    name: Name,
    file: UploadFile,
    options: Annotated[ImportOptions, Query()],
) -> Response:
    async def attempt(**changes: object) -> Imported | ChoiceNeededError:
        await file.seek(0)
        try:
            tried = options.model_copy(update={"dry_run": True, **changes})
            return await calendar_routes.import_calendar(state, caller, name, file, tried)
        except ChoiceNeededError as choice:
            return choice

    caller.require("operate")
    found = await attempt()
    # The choice stays on offer after it has been made.
    unchosen = await attempt(off=[], working=[]) if options.off or options.working else found
    choice = next((each for each in (found, unchosen) if isinstance(each, ChoiceNeededError)), None)
    return render(request, "calendar_preview", found=None if found is choice else found, choice=choice, options=options)


@cache
def _countries() -> dict[str, list[str]]:
    """Each country's code, with its regions."""
    import holidays  # Slow to import.

    return holidays.list_supported_countries(include_aliases=False)
