"""The commands that share a trigger or a queue."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from .remote import AsJson, Commands, api, print_table

if TYPE_CHECKING:
    from ...schemas.sharing import Shareable

Role = Annotated[str, typer.Option(help="`manager` edits, deletes and shares; `user` only sees.")]


def sharing_commands(kind: "Shareable") -> Commands:
    commands = Commands()

    @commands.command()
    async def collaborators(name: str, as_json: AsJson = False) -> None:
        """List who it is shared with."""
        print_table(await api().collaborators(kind, name), ["user", "role"], as_json=as_json)

    @commands.command()
    async def share(name: str, user: str, role: Role = "user", as_json: AsJson = False) -> None:
        """Give a user a role of their own on it."""
        unchecked: Any = role  # The API says what is wrong with it.
        print_table([await api().share(kind, name, user, unchecked)], ["user", "role"], as_json=as_json)

    @commands.command()
    async def unshare(name: str, user: str) -> None:
        """Take a collaborator's role away."""
        await api().unshare(kind, name, user)

    return commands
