"""`anabranch receivers` and `anabranch rejected`."""

from typing import Annotated, Any

import typer

from ...schemas.errors import NotFoundError
from .jobs import Wait, show_started
from .remote import (
    AsJson,
    Settings,
    api,
    first,
    given,
    group,
    if_found,
    parse_settings,
    print_fields,
    print_table,
    read_text,
)

commands = group("Manage receivers, and replay messages to them.")
rejected = group("See, replay and discard the Kafka records that could not be understood.")


@commands.command("list")
async def list_receivers(as_json: AsJson = False) -> None:
    """List the receivers."""
    columns = ["name", "channel", "department", "paused", "rate_limit", "url", "breaker"]
    print_table(await api().receivers(), columns, as_json=as_json)


@commands.command()
async def show(name: str, as_json: AsJson = False) -> None:
    """Show a receiver's settings and state."""
    print_fields(await api().receiver(name), as_json=as_json)


@commands.command("set")
async def set_receiver(name: str, settings: Settings, as_json: AsJson = False) -> None:
    """Register a receiver, or change some of its settings: `set crm channel=people url=https://crm.example/in`."""
    # As it was registered, since what a receiver shows has an operator's rate limit in it.
    rollout = await if_found(api().rollout("receiver", name))
    present = next(each.spec for each in rollout.versions if each.active) if rollout else {}
    if "channel" not in (wanted := present | parse_settings(settings)):
        raise typer.BadParameter("a new receiver needs `channel=NAME`")
    print_fields(await api().put_receiver(name, **wanted), as_json=as_json)


@commands.command()
async def pause(name: str) -> None:
    """Stop handing a receiver messages. They wait for it."""
    await api().change_receiver(name, paused=True)


@commands.command()
async def resume(name: str) -> None:
    """Let a paused receiver go on."""
    await api().change_receiver(name, paused=False)


@commands.command()
async def limit(
    name: str,
    rate: Annotated[float | None, typer.Argument(help="Messages per second. [default: as registered]")] = None,
) -> None:
    """Override a receiver's rate limit, or go back to the registered one."""
    await api().change_receiver(name, rate_limit=rate)


@commands.command()
async def retire(name: str) -> None:
    """Retire a receiver. Whatever waits for it ends as aborted."""
    await api().retire_receiver(name)


@commands.command()
async def replay(
    name: str,
    job: Annotated[str | None, typer.Option(help="The main job or source whose messages to send.")] = None,
    since: Annotated[str | None, typer.Option(help="In place of a job, as in 2026-01-31T08:00:00Z.")] = None,
    until: Annotated[str | None, typer.Option(help="[default: now]")] = None,
    force: Annotated[bool, typer.Option("--force", help="Also those that a later message has overtaken.")] = False,
    idempotency_key: str | None = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Send past messages from Kafka to this receiver alone, as a job of its own."""
    started = await api().replay(
        name, job_id=job, since=since, until=until, force=force, idempotency_key=idempotency_key
    )
    await show_started(started, wait=wait, as_json=as_json)


@rejected.command("list")
async def list_rejected(most: Annotated[int, typer.Option("--limit", min=1)] = 50, as_json: AsJson = False) -> None:
    """List the rejected records, the newest first."""
    found = await first(api().rejected(), most)
    print_table(found, ["id", "at", "topic", "partition", "offset", "reason"], as_json=as_json)


@rejected.command("show")
async def show_rejected(record_id: str, as_json: AsJson = False) -> None:
    """Show a rejected record, with its key, its headers and its value."""
    async for record in api().rejected():
        if record.id == record_id:
            return print_fields(record, as_json=as_json)
    raise NotFoundError(f"there is no rejected record {record_id!r}")


@rejected.command("replay")
async def replay_rejected(
    record_id: str,
    value: Annotated[
        typer.FileBinaryRead | None, typer.Option(help="A file with its mended value, or - for input.")
    ] = None,
    header: Annotated[list[str] | None, typer.Option(help="NAME=VALUE, to add or replace; may be repeated.")] = None,
) -> None:
    """Put a rejected record back on its topic."""
    mending: dict[str, Any] = given(value=value and read_text(value), headers=parse_settings(header or ()))
    await api().replay_rejected(record_id, **mending)


@rejected.command()
async def discard(record_id: str) -> None:
    """Delete a rejected record."""
    await api().discard_rejected(record_id)
