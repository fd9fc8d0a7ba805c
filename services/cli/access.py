"""`anabranch users`, `tokens` and `audit`."""

import sys
from typing import Annotated, Any

import typer

from .remote import AsJson, api, first, group, if_found, print_json, print_table

users, tokens = group("Manage users."), group("Manage API tokens.")


@users.command("list")
async def list_users(as_json: AsJson = False) -> None:
    """List the users."""
    print_table(await api().users(), ["name", "role", "departments"], as_json=as_json)


@users.command("show")
async def show_user(name: str, as_json: AsJson = False) -> None:
    """Show a user."""
    print_table([await api().user(name)], ["name", "role", "departments"], as_json=as_json)


@users.command("set")
async def set_user(
    name: str,
    role: Annotated[str, typer.Option(help="admin, operator, viewer or integration.")],
    department: Annotated[list[str] | None, typer.Option(help="May be repeated. [default: as before]")] = None,
    as_json: AsJson = False,
) -> None:
    """Create or change a user."""
    if not department and (known := await if_found(api().user(name))):
        department = known.departments
    spec: dict[str, Any] = {"role": role} | ({"departments": department} if department else {})
    print_table([await api().put_user(name, **spec)], ["name", "role", "departments"], as_json=as_json)


@users.command("password")
async def set_password(name: str) -> None:
    """Set a user's password for the console. It is asked for, or read from standard input."""
    hidden = sys.stdin.isatty()
    password = typer.prompt("Password", hide_input=True, confirmation_prompt=True) if hidden else input()
    await api().set_password(name, password)


@users.command("delete")
async def delete_user(name: str) -> None:
    """Delete a user, and every token of theirs."""
    await api().delete_user(name)


@tokens.command("list")
async def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens, without their secrets."""
    print_table(await api().tokens(), ["id", "user", "created_at", "expires_at", "note"], as_json=as_json)


@tokens.command("create")
async def create_token(
    user: str,
    note: Annotated[str | None, typer.Option(help="What it is for.")] = None,
    valid_for: Annotated[float | None, typer.Option(help="Seconds until it expires.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token for a user. It is shown this once."""
    token = await api().create_token(user, note=note, valid_for=valid_for)
    print_json(token) if as_json else print(token.token)


@tokens.command("revoke")
async def revoke_token(token_id: str) -> None:
    """Revoke a token by its id."""
    await api().revoke_token(token_id)


async def audit(
    user: str | None = None,
    text: Annotated[str | None, typer.Option(help="A part of the path or of the subject.")] = None,
    refused: Annotated[bool, typer.Option("--refused", help="Only what was refused.")] = False,
    since: Annotated[str | None, typer.Option(help="A time with its offset.")] = None,
    until: str | None = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    as_json: AsJson = False,
) -> None:
    """List the audit record, the newest first."""
    found = await first(api().audit(user=user, text=text, refused=refused or None, since=since, until=until), limit)
    print_table(found, ["at", "user", "method", "path", "subject", "status"], as_json=as_json)
