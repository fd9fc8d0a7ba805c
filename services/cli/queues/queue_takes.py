"""`anabranch queues take`, and what is done with its lease."""

from typing import Annotated, Any, cast

import typer

from ..remote import AsJson, Commands, api, given, parse_json, print_json
from .queue_options import Status, Tags, print_resources

commands = Commands()

Held = Annotated[list[str] | None, typer.Argument(help="Ids of resources. [default: all that the take holds]")]
Length = Annotated[int | None, typer.Option(help="The lease's length. -1 never ends.")]


def print_changed(verb: str, ids: list[str], *, as_json: bool) -> None:
    print_json({"ids": ids}) if as_json else print(f"{verb} {len(ids):,}.")


@commands.command()
async def take(
    queue: str,
    count: int = 1,
    rule: Annotated[str, typer.Option(help="at_most, exactly or all.")] = "at_most",
    sort: Annotated[str, typer.Option(help="priority, created_at or updated_at; `-` first descends.")] = "-priority",
    status: Status = "new",
    tag: Tags = None,
    min_priority: int | None = None,
    max_priority: int | None = None,
    created_from: str | None = None,
    created_to: str | None = None,
    updated_from: str | None = None,
    updated_to: str | None = None,
    timeout_ms: Annotated[int, typer.Option(help="0 does not wait, and -1 waits for ever.")] = 0,
    set_status: Annotated[str, typer.Option(help="A status, or `null` to leave it as it is.")] = "in_progress",
    lock_read: Annotated[bool, typer.Option("--lock-read", help="Hide them from other takes.")] = False,
    lock_write: Annotated[bool, typer.Option("--lock-write", help="Stop others from changing them.")] = False,
    lease_ms: Length = None,
    as_json: AsJson = False,
) -> None:
    """Take resources, and print them with the lease. Nothing extends it but `extend`."""
    request = given(count=count, rule=rule, sort=sort, status=status, tags=tag, timeout_ms=timeout_ms)
    request |= given(min_priority=min_priority, created_from=created_from, updated_from=updated_from)
    request |= given(max_priority=max_priority, created_to=created_to, updated_to=updated_to)
    request |= given(lock_read=lock_read, lock_write=lock_write, lease_ms=lease_ms)
    taken = await api().take_resources(
        queue, set_status=cast(Any, None if set_status == "null" else set_status), **request
    )
    print_resources(taken, taken.items, as_json=as_json)
    if taken.lease and not as_json:
        print(f"Lease: {taken.lease}")


@commands.command()
async def finish(
    queue: str,
    lease: str,
    ids: Held = None,
    error: Annotated[bool, typer.Option("--error", help="End them as `error`, not as `processed`.")] = False,
    result: Annotated[str, typer.Option(help="As JSON.")] = "null",
    as_json: AsJson = False,
) -> None:
    """Finish resources of a take."""
    done = await api().finish_resources(
        queue, lease, ids, status="error" if error else "processed", result=parse_json(result, "--result")
    )
    print_changed("Finished", done, as_json=as_json)


@commands.command()
async def extend(queue: str, lease: str, lease_ms: Length = None, as_json: AsJson = False) -> None:
    """Start a lease's time again."""
    extended = await api().extend_lease(queue, lease, lease_ms)
    print_json(extended) if as_json else print(f"The lease ends: {extended.lease_expires_at or 'never'}")


@commands.command()
async def give_back(queue: str, lease: str, ids: Held = None, as_json: AsJson = False) -> None:
    """Return resources of a take to the status that they were taken from."""
    print_changed("Gave back", await api().give_back_resources(queue, lease, ids), as_json=as_json)


@commands.command()
async def unlock(queue: str, lease: str, ids: Held = None, as_json: AsJson = False) -> None:
    """Lift a take's locks, and leave the status as it is."""
    print_changed("Unlocked", await api().unlock_resources(queue, lease, ids), as_json=as_json)
