"""`anabranch calendars`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...schemas.errors import InvalidError
from .remote import AsJson, api, given, group, print_row, print_table, printable, with_flags

if TYPE_CHECKING:
    from ...schemas.calendars.models import Calendar

commands = group("Manage work calendars.")
Dates = Annotated[list[str] | None, typer.Option(metavar="DATE", help="May be repeated.")]
_COLUMNS = "name", "start", "end", "template", "country", "working_day_count"


def _print(calendar: "Calendar", *, as_json: bool) -> None:
    print_row(calendar, _COLUMNS, as_json=as_json)
    for warning in () if as_json else calendar.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)


@commands.command("list")
async def list_calendars(as_json: AsJson = False) -> None:
    """List the calendars."""
    print_table(await api().calendars(), [*_COLUMNS, "warnings"], as_json=as_json)


@commands.command("set")
async def set_calendar(
    name: str,
    start: Annotated[str, typer.Option(help="Its first day, as 2026-01-01.")],
    end: Annotated[str, typer.Option(help="Its last day.")],
    template: Annotated[str | None, typer.Option(help="five_day, six_day or blank.")] = None,
    country: Annotated[str | None, typer.Option(help="A code such as DE: its holidays and worked weekends.")] = None,
    region: Annotated[str | None, typer.Option(help="A state or province, by its code.")] = None,
    department: str | None = None,
    description: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Create a calendar or replace its settings. Dates that were set off or working stay."""
    settings = given(template=template, country=country, region=region, department=department, description=description)
    _print(await api().put_calendar(name, start=start, end=end, **settings), as_json=as_json)


@commands.command()
async def show(name: str, as_json: AsJson = False) -> None:
    """Show a calendar, and the days off of each month."""
    from itertools import groupby

    _print(calendar := await api().calendar(name), as_json=as_json)
    for month, days in () if as_json else groupby(calendar.days_off, lambda day: f"{day:%Y-%m}"):
        print(f"{month} off:", *(day.day for day in days))


@commands.command()
async def mark(
    name: str, off: Dates = None, working: Dates = None, reset: Dates = None, as_json: AsJson = False
) -> None:
    """Set dates off or working, or reset them to what the template says."""
    _print(await api().mark_days(name, **given(off=off, working=working, reset=reset)), as_json=as_json)


@commands.command("import")
async def import_file(
    name: str,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    date_order: Annotated[str | None, typer.Option(help="dmy or mdy, for dates such as 01/05/2026.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of a text file. [default: UTF-8]")] = None,
    sheet: Annotated[str | None, typer.Option(help="Of a workbook that has several.")] = None,
    column: Annotated[str | None, typer.Option(help="The column that gives each row's kind.")] = None,
    off: Annotated[list[str] | None, typer.Option(help="A kind or name that is a day off; may be repeated.")] = None,
    working: Annotated[list[str] | None, typer.Option(help="One that is a working day; may be repeated.")] = None,
    every_kind: Annotated[bool, typer.Option("--every-kind", help="Dates of every kind are days off.")] = False,
    range_end: Annotated[str | None, typer.Option(help="included or excluded: a range's last date.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
    as_json: AsJson = False,
) -> None:
    """Set the dates of a CSV, XLSX, ICS, JSON or XML file, and show which days change."""
    options = given(date_order=date_order, encoding=encoding, sheet=sheet, column=column, off=off, working=working)
    options |= given(range_end=range_end, every_kind=every_kind or None, dry_run=dry_run or None)
    try:
        done = await api().import_calendar(name, file.read_bytes(), **options)
    except InvalidError as error:
        raise InvalidError(with_flags(error, ["column", "off", "working", "every_kind", "range_end"])) from None
    _print(done, as_json=as_json)
    if as_json:
        return
    outside = f", {done.outside} of them outside its range" if done.outside else ""
    print(f"{'Would set' if dry_run else 'Set'} {done.imported} dates{outside}.")
    print("Turning off:", *done.turned_off or ["none"])
    print("Turning working:", *done.turned_working or ["none"])
    for each in done.unused:
        print(f"Not used: {printable(each)}")


@commands.command()
async def delete(name: str) -> None:
    """Delete a calendar that no trigger uses."""
    await api().delete_calendar(name)
