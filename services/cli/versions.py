"""`anabranch versions`, `anabranch robots` and `anabranch departments`."""

from types import SimpleNamespace
from typing import Annotated, Any, Literal

import typer

from ...schemas.errors import NotFoundError
from .remote import AsJson, Commands, api, group, print_fields, print_json, print_table

commands = group("See and choose the versions of flows, receivers and pipelines.")
robots = Commands(help="See the robots. With no command, list them.", rich_markup_mode=None)
departments = group("Manage departments.")

Kind = Literal["flow", "receiver", "pipeline"]


@commands.command()
async def show(kind: Kind, name: str, as_json: AsJson = False) -> None:
    """List the versions, and the live robots that have each."""
    rollout = await api().rollout(kind, name)
    if as_json:
        return print_json(rollout)
    print_table(rollout.versions, ["version", "active", "created_at", "robots"])
    print(f"Version {rollout.active} is active ({rollout.reason}).")
    if rollout.unconfirmed:
        print(f"Work waits for an operator to confirm it: anabranch versions activate {kind} {name} {rollout.active}")
    return None


@commands.command()
async def activate(
    kind: Kind,
    name: str,
    version: int,
    hold: Annotated[bool, typer.Option(help="Keep it active until a worker brings a new version.")] = True,
) -> None:
    """Make a version the active one, or confirm a fallback to it."""
    await api().activate(kind, name, version, hold=hold)


@robots.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_robots(as_json)


@robots.command("show")
async def show_robot(name: str, as_json: AsJson = False) -> None:
    """Show a robot's groups, what it has, and when it was last seen."""
    for robot in await api().robots():
        if robot.name == name:
            return print_fields(robot, as_json=as_json)
    raise NotFoundError(f"there is no robot {name!r}")


@robots.command("list")
async def list_robots(as_json: AsJson = False) -> None:
    """List the robots, with the version of each flow, receiver and pipeline that they have."""
    known = await api().robots()
    rows: list[Any] = [
        SimpleNamespace(
            name=each.name,
            alive=each.alive,
            jobs=each.jobs,
            flows=_with_versions(each.flows, each.versions),
            receivers=_with_versions(each.receivers, each.receiver_versions),
            pipelines=_with_versions(each.pipelines, each.pipeline_versions),
        )
        for each in known
    ]
    columns = ["name", "alive", "jobs", "flows", "receivers", "pipelines"]
    print_table(known if as_json else rows, columns, as_json=as_json)


@departments.command("list")
async def list_departments(as_json: AsJson = False) -> None:
    """List the departments."""
    print_table(await api().departments(), ["name"], as_json=as_json)


@departments.command()
async def add(name: str) -> None:
    """Create a department, unless it exists."""
    await api().put_department(name)


@departments.command()
async def move(kind: Literal[Kind, "channel"], name: str, department: str) -> None:
    """Give a flow, a receiver, a pipeline or a channel to another department."""
    await api().move(kind, name, department)


def _with_versions(names: list[str], versions: dict[str, int]) -> list[str]:
    return [f"{name} v{versions[name]}" if name in versions else name for name in names]
