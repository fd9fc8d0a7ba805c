"""The commands that share a trigger or a queue."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from .remote import AsJson, asynchronous, connect, print_table

if TYPE_CHECKING:
    from ...schemas.sharing import Shareable

Role = Annotated[str, typer.Option(help="`manager` edits, deletes and shares; `user` only sees.")]


def sharing_commands(kind: "Shareable") -> typer.Typer:
    @asynchronous
    async def collaborators(name: str, as_json: AsJson = False) -> None:
        """List who it is shared with."""
        async with connect() as client:
            print_table(await client.collaborators(kind, name), ["user", "role"], as_json=as_json)

    @asynchronous
    async def share(name: str, user: str, role: Role = "user", as_json: AsJson = False) -> None:
        """Give a user a role of their own on it."""
        unchecked: Any = role  # The API says what is wrong with it.
        async with connect() as client:
            print_table([await client.share(kind, name, user, unchecked)], ["user", "role"], as_json=as_json)

    @asynchronous
    async def unshare(name: str, user: str) -> None:
        """Take a collaborator's role away."""
        async with connect() as client:
            await client.unshare(kind, name, user)

    commands = typer.Typer()
    for command in collaborators, share, unshare:
        commands.command()(command)
    return commands
