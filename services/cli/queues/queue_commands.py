"""`anabranch queues`: the queues themselves, and their resources one by one."""

from types import SimpleNamespace
from typing import Annotated, Any, cast

import typer

from ..remote import AsJson, api, given, group, parse_json, print_json, print_row, print_table
from ..sharing import sharing_commands
from . import queue_files, queue_takes
from .queue_options import Ids, Status, Tags, print_resources

commands = group("Manage resource queues.")
commands.add_typer(queue_files.commands)
commands.add_typer(queue_takes.commands)
commands.add_typer(sharing_commands("queues"))

_SETTINGS = ["name", "department", "max_attempts", "lease_ms", "retention_seconds", "description"]
Lease = Annotated[str | None, typer.Option(help="The take that has the write lock, if there is one.")]


@commands.command("list")
async def list_queues(as_json: AsJson = False) -> None:
    """List the queues."""
    print_table(await api().queues(), _SETTINGS, as_json=as_json)


@commands.command("set")
async def set_queue(
    queue: str,
    department: str | None = None,
    description: str | None = None,
    max_attempts: Annotated[int | None, typer.Option(help="Takes before a resource is abandoned.")] = None,
    lease_ms: Annotated[int | None, typer.Option(help="For takes that give none. -1 never ends.")] = None,
    retention_seconds: Annotated[int | None, typer.Option(help="For finished resources. -1 keeps them.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a queue, or change the settings that are given."""
    changes = given(department=department, description=description, max_attempts=max_attempts, lease_ms=lease_ms)
    if retention_seconds is not None:
        changes["retention_seconds"] = None if retention_seconds == -1 else retention_seconds
    known = {each.name: each.model_dump(exclude={"name", "created_at"}) for each in await api().queues()}
    saved = await api().put_queue(queue, **known.get(queue, {}) | changes)
    print_row(saved, _SETTINGS, as_json=as_json)


@commands.command()
async def show(queue: str, as_json: AsJson = False) -> None:
    """Count a queue's resources by status."""
    state = await api().queue(queue)
    row: dict[str, Any] = {"name": state.name, "available": state.available, **state.counts}
    print_json(state) if as_json else print_table([SimpleNamespace(**row)], list(row))


@commands.command()
async def delete(
    queue: str, force: Annotated[bool, typer.Option("--force", help="Even with unfinished resources.")] = False
) -> None:
    """Delete a queue and its resources."""
    await api().delete_queue(queue, force=force)


@commands.command()
async def resources(
    queue: str,
    status: Status = None,
    tag: Tags = None,
    reference: str | None = None,
    reference_contains: str | None = None,
    abandoned: Annotated[bool, typer.Option("--abandoned", help="Only those whose taker failed.")] = False,
    limit: int = 100,
    cursor: str | None = None,
    as_json: AsJson = False,
) -> None:
    """List resources, in the order they were added."""
    query = given(status=status, tags=tag, reference=reference, limit=limit, cursor=cursor)
    query |= given(reference_contains=reference_contains, abandoned=abandoned or None)
    page = await api().resource_page(queue, decimals=True, **query)
    print_resources(page, page.items, as_json=as_json)
    if page.next and not as_json:
        print(f"There are more: --cursor {page.next}")


@commands.command()
async def get(queue: str, resource_id: str, as_json: AsJson = False) -> None:
    """Show one resource."""
    resource = await api().resource(queue, resource_id)
    print_resources(resource, [resource], as_json=as_json)


@commands.command()
async def edit(
    queue: str,
    resource_id: str,
    value: Annotated[str | None, typer.Option(help="As JSON.")] = None,
    status: Annotated[str | None, typer.Option(help="new, processed or error.")] = None,
    priority: int | None = None,
    tag: Annotated[list[str] | None, typer.Option(help="Replaces the tags; may be repeated.")] = None,
    available_at: str | None = None,
    expires_at: str | None = None,
    lease: Lease = None,
    as_json: AsJson = False,
) -> None:
    """Change a resource. `--status new` hands a finished one out again."""
    changes = given(status=status, priority=priority, tags=tag, available_at=available_at, expires_at=expires_at)
    changes |= {} if value is None else {"value": parse_json(value, "--value")}
    resource = await api().edit_resource(queue, resource_id, lease=lease, **changes)
    print_resources(resource, [resource], as_json=as_json)


@commands.command()
async def change(
    queue: str,
    action: Annotated[str, typer.Argument(help="new, processed, error, priority or delete.")],
    ids: Ids,
    priority: int | None = None,
    as_json: AsJson = False,
) -> None:
    """Give several resources a status or a priority, or delete them."""
    done = await api().change_resources(queue, cast(Any, action), ids, priority=priority)
    print_row(done, ["changed", "refused"], as_json=as_json)


@commands.command()
async def history(queue: str, resource_id: str, as_json: AsJson = False) -> None:
    """Show who took or edited a resource, and what followed."""
    print_table(await api().resource_history(queue, resource_id), ["at", "event", "by"], as_json=as_json)


@commands.command()
async def remove(queue: str, resource_id: str, lease: Lease = None) -> None:
    """Delete one resource."""
    await api().delete_resource(queue, resource_id, lease=lease)


@commands.command()
async def break_locks(queue: str, ids: Ids, as_json: AsJson = False) -> None:
    """Lift every take's locks from those resources."""
    queue_takes.print_changed("Unlocked", await api().break_locks(queue, ids), as_json=as_json)
