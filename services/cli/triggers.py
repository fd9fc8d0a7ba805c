"""`anabranch triggers`."""

import sys
import time
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from ...schemas.errors import InvalidError
from .flow_params import PARAMS_HELP, parse_params
from .remote import (
    AsJson,
    Settings,
    Text,
    api,
    first,
    given,
    group,
    if_found,
    parse_settings,
    print_fields,
    print_json,
    print_row,
    print_table,
)
from .sharing import sharing_commands

if TYPE_CHECKING:
    from ...schemas.triggers.models import Firing

commands = group("Manage triggers.")
commands.add_typer(sharing_commands("triggers"))
Moment = Annotated[str, typer.Argument(help="As `2026-01-05 09:00`, in the trigger's zone unless it has an offset.")]


@commands.command("list")
async def list_triggers(
    kind: Annotated[str | None, typer.Option("--type", help="time, queue, event, database or job.")] = None,
    flow: Text = None,
    as_json: AsJson = False,
) -> None:
    """List the triggers."""
    found = await api().triggers(type=cast(Any, kind), flow=flow)
    print_table(found, ["name", "flow", "pipeline", "enabled", "health", "next_firing", "rule"], as_json=as_json)


@commands.command()
async def show(name: str, as_json: AsJson = False) -> None:
    """Show a trigger's settings and health."""
    print_fields(await api().trigger(name), as_json=as_json)


@commands.command("set")
async def set_trigger(name: str, settings: Settings, as_json: AsJson = False) -> None:
    """Create a trigger, or change some of its settings: `set nightly type=time flow=sync at=02:30`."""
    wanted = parse_settings(settings)
    present = known.settings if (known := await if_found(api().trigger(name))) else {}
    if wanted.keys() & {"cron", "every", "at"}:  # A new kind of rule takes the place of the old.
        stale = {"cron", "every", "at"} | (set[str]() if "at" in wanted else {"weekdays", "days"})
        present = {key: value for key, value in present.items() if key not in stale}
    print_fields(await api().put_trigger(name, **present | wanted), as_json=as_json)


@commands.command()
async def preview(
    rule: Annotated[str | None, typer.Argument(metavar="[CRON]", help="The same as --cron.")] = None,
    cron: Annotated[str | None, typer.Option(help="5 fields, or 6 with seconds first.")] = None,
    every: Annotated[str | None, typer.Option(help="Such as `15 minutes`.")] = None,
    at: Annotated[list[str] | None, typer.Option(help="A time of day; may be repeated.")] = None,
    weekday: Annotated[list[str] | None, typer.Option(help="With --at, such as `mon-fri`; may be repeated.")] = None,
    day: Annotated[list[str] | None, typer.Option(help="With --at: of the month, or `last`; may be repeated.")] = None,
    timezone: Annotated[str, typer.Option(help="An IANA name.")] = "UTC",
    calendar: Text = None,
    on_day_off: Annotated[str | None, typer.Option(help="skip, next or previous.")] = None,
    working_day: Annotated[str | None, typer.Option(help="The Nth of the month, or `last`.")] = None,
    start: Text = None,
    end: Text = None,
    after: Annotated[str | None, typer.Option(help="[default: now]")] = None,
    count: int = 5,
    as_json: AsJson = False,
) -> None:
    """Print a time rule in words, and its next firings. Without a calendar it needs no server."""
    from pydantic import ValidationError

    from ...schemas.triggers import occurrences
    from ...schemas.triggers.time_rule import PreviewRequest
    from ...schemas.values.encoding import format_validation_error

    asked = given(cron=cron or rule, every=every, at=at, weekdays=weekday, days=day, timezone=timezone, count=count)
    asked |= given(calendar=calendar, on_day_off=on_day_off, working_day=working_day, start=start, end=end, after=after)
    if calendar:
        shown = await api().preview(**asked)
    else:
        try:
            shown = occurrences.preview(PreviewRequest(**asked), None, int(time.time()))
        except ValidationError as error:
            raise InvalidError(format_validation_error(error)) from None
    if as_json:
        return print_json(shown)
    print(shown.description, *(f"{each:%a} {each.isoformat(' ')}" for each in shown.times), sep="\n")
    for warning in shown.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return None


@commands.command()
async def enable(name: str, as_json: AsJson = False) -> None:
    """Let a trigger fire again. A time trigger does not catch up."""
    print_fields(await api().enable_trigger(name), as_json=as_json)


@commands.command()
async def disable(name: str, as_json: AsJson = False) -> None:
    """Stop a trigger from firing, and drop its moments that wait."""
    print_fields(await api().enable_trigger(name, False), as_json=as_json)


@commands.command()
async def delete(name: str) -> None:
    """Delete a trigger. The jobs that it started stay."""
    await api().delete_trigger(name)


@commands.command()
async def firings(
    name: str, result: Text = None, limit: Annotated[int, typer.Option(min=1)] = 50, as_json: AsJson = False
) -> None:
    """List a trigger's firings, the newest first."""
    found = await first(api().firings(name, result=cast(Any, result)), limit)
    print_table(found, ["id", "scheduled_at", "result", "job_ids", "detail"], as_json=as_json)


@commands.command()
async def run(
    name: str,
    params: Annotated[list[str] | None, typer.Argument(help=PARAMS_HELP)] = None,
    job: Annotated[str | None, typer.Option(help="For a job trigger: the job to follow. [default: the latest]")] = None,
    as_json: AsJson = False,
) -> None:
    """Fire a trigger once now, and exit 1 unless that starts a job."""
    more = await parse_params((await api().trigger(name)).flow, params) if params else {}
    _print_firing(await api().run_trigger(name, more, job_id=job), as_json=as_json)


@commands.command()
async def retry(name: str, firing_id: str, as_json: AsJson = False) -> None:
    """Run a failed firing again with the trigger's present settings, and exit 1 unless that starts a job."""
    _print_firing(await api().retry_firing(name, firing_id), as_json=as_json)


def _print_firing(firing: "Firing", *, as_json: bool) -> None:
    print_row(firing, ["id", "result", "job_ids", "detail"], as_json=as_json)
    if firing.result != "started":
        raise typer.Exit(1)


@commands.command()
async def backfill(name: str, start: Moment, end: Moment, as_json: AsJson = False) -> None:
    """Fire the past moments from START to END that have not fired, one after another."""
    done = await api().backfill(name, start, end)
    print_json(done) if as_json else print(f"{done.queued} moments will fire; {done.already} had or were about to.")


@commands.command()
async def changes(name: str, as_json: AsJson = False) -> None:
    """List what new versions of its flow did to a trigger's parameters."""
    found = await api().trigger_changes(name)
    rows = [SimpleNamespace(**dict(change), **dict(each)) for change in found for each in change.changes]
    print_table(found if as_json else rows, ["at", "to_version", "parameter", "change", "old", "new"], as_json=as_json)
