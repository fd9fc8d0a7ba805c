"""`anabranch records`."""

from typing import Annotated

import typer

from .remote import AsJson, api, print_json, print_table, printable


async def records(
    channel: str,
    key: str,
    history: Annotated[bool, typer.Option("--history", help="Every message that is kept.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what became of a key's latest message at each receiver."""
    trail = await api().records(channel, key, history=history)
    if as_json:
        return print_json(trail)
    print_table(trail.items, ["receiver", "status", "latest", "at", "flow", "job_id", "error"])
    for receiver, why in trail.unread.items():
        print(printable(f"There may be a later message for {receiver}: {why}."))
    return print("Older messages are left out.") if trail.more else None
