"""`anabranch flows`."""

from typing import Annotated, Any

import typer

from .remote import AsJson, Settings, api, group, if_found, json_text, parse_settings, print_fields, print_table

commands = group("Manage flows and their states.")
Key = Annotated[str | None, typer.Option(help="The value of the flow's `concurrency_key`.")]


@commands.command("list")
async def list_flows(as_json: AsJson = False) -> None:
    """List the flows, each in its active version."""
    columns = ["name", "version", "department", "max_attempts", "concurrency", "concurrency_key", "url"]
    print_table(await api().flows(), columns, as_json=as_json)


@commands.command()
async def show(name: str, as_json: AsJson = False) -> None:
    """Show a flow's active version."""
    print_fields(await api().flow(name), as_json=as_json)


@commands.command("set")
async def set_flow(name: str, settings: Settings, as_json: AsJson = False) -> None:
    """Register a flow of an ESB or an HTTP robot, or change some of its settings, as a new version."""
    known = await if_found(api().flow(name))
    present = known.model_dump(mode="json", exclude={"name", "version", "active"}) if known else {}
    print_fields(await api().put_flow(name, **present | parse_settings(settings)), as_json=as_json)


@commands.command()
async def remove(name: str) -> None:
    """Remove a flow. The jobs that wait for it end as aborted, and those that run are left to end."""
    await api().remove_flow(name)


@commands.command()
async def state(name: str, key: Key = None, as_json: AsJson = False) -> None:
    """Show a flow's state, for one key or for all."""
    if key is not None:
        return print_fields(await api().flow_state(name, key=key), as_json=as_json)
    found: list[Any] = await api().flow_states(name)
    if not as_json:
        found = [each.model_copy(update={"value": json_text(each.value)}) for each in found]
    return print_table(found, ["key", "version", "changed_at", "changed_by", "value"], as_json=as_json)


@commands.command("set-state")
async def set_state(
    name: str,
    values: Annotated[list[str] | None, typer.Argument(help="Each `field=text`, or `field:=JSON`.")] = None,
    key: Key = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the fields that are not given.")] = False,
    as_json: AsJson = False,
) -> None:
    """Set fields of a flow's state. Jobs that have read the earlier state no longer save theirs."""
    if not (values or clear):
        raise typer.BadParameter("give the fields to set, or --clear")
    present = await api().flow_state(name, key=key)
    value = ({} if clear else present.value) | parse_settings(values or ())
    changed = await api().put_flow_state(name, value, key=key, version=present.version)
    print_fields(changed, as_json=as_json)
