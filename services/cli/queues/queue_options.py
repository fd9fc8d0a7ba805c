"""What the commands of `anabranch queues` have in common."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from ..remote import print_table

if TYPE_CHECKING:
    from ....schemas.queues.models import Resource

Status = Annotated[str | None, typer.Option(help="new, in_progress, processed or error.")]
Tags = Annotated[list[str] | None, typer.Option(help="Any of them matches; may be repeated.")]
Ids = Annotated[list[str], typer.Argument(help="Ids of resources.")]


def print_resources(reply: object, resources: Iterable["Resource"], *, as_json: bool) -> None:
    """Prints a table of the resources, or with `as_json` the reply that they came in."""
    from ....schemas.queues.import_export import exact_json

    if as_json:
        return print(exact_json(reply).decode())
    shown = [replace(each, value=exact_json(each.value).decode()) for each in resources]
    return print_table(shown, ["id", "status", "priority", "attempts", "reference", "tags", "value"])
