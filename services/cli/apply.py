"""`anabranch apply`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from ...schemas.errors import AnabranchError, InvalidError
from .remote import AsJson, api, if_found, json_text, print_json, printable, read_text

if TYPE_CHECKING:
    from ...schemas.apply_file import Entry

_KEPT_IF_LEFT_OUT = "department", "extra_days_off", "extra_working_days"


class _Change(NamedTuple):
    entry: "Entry"
    new: bool
    fields: dict[str, tuple[Any, Any]]
    """What each is now, and what it will be."""


async def apply(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A YAML file.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the difference.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at a terminal.")] = False,
    as_json: AsJson = False,
) -> None:
    """Set triggers, calendars, queues, ESB flows, channels, receivers and alerts from a file. The others stay."""
    from ...schemas.apply_file import read_manifest

    with file.open("rb") as opened:
        entries = read_manifest(read_text(opened), str(file))
    await _check_names(entries, file)
    changes = [change for entry in entries if (change := await _compare(entry))]
    _show(changes, len(entries), as_json=as_json)
    if dry_run or not changes:
        return
    if sys.stdin.isatty() and not yes:
        typer.confirm("Apply?", abort=True, err=True)
    for done, (entry, _, _) in enumerate(changes):
        try:
            put = getattr(api(), f"put_{entry.section.removesuffix('s')}")
            await put(entry.name, **entry.spec.model_dump(mode="json", exclude_unset=True))
        except AnabranchError as error:
            progress = f"{done} of {len(changes)} changes were applied before it"
            raise InvalidError(f"{file}, line {entry.line}: {entry.title}: {error}; {progress}") from None
    if not as_json:
        print("Applied.")


async def _present(kind: str, name: str) -> dict[str, Any] | None:
    known = await if_found(getattr(api(), kind)(name))
    return known and known.model_dump(mode="json")


async def _check_names(entries: list["Entry"], file: Path) -> None:
    """Whatever a trigger or an alert names must be in the file or on the server."""
    known = {entry.title for entry in entries}
    for entry in entries:
        if entry.section == "alerts" and getattr(entry.spec, "department", None):
            continue  # Its flow may be only the name of some jobs.
        for field in "flow", "after", "pipeline", "queue", "calendar":
            kind = "flow" if field == "after" else field
            if (name := getattr(entry.spec, field, None)) and f"{kind} {name}" not in known:
                if not await _present(kind, name):
                    raise InvalidError(f"{file}, line {entry.line}: {entry.title}: there is no {kind} {name!r}")
                known.add(f"{kind} {name}")


async def _compare(entry: "Entry") -> _Change | None:
    present = await _present(entry.section.removesuffix("s"), entry.name)
    wanted = entry.spec.model_dump(mode="json", exclude_unset=present is None)
    if present is None:
        return _Change(entry, True, {field: (None, value) for field, value in wanted.items()})
    if entry.section == "receivers" and not present["observed"]:
        present["group"] = None  # That one is ours, and no setting.
    # An alert that names no flow and no department covers them all.
    kept = () if entry.section == "alerts" and not wanted["flow"] else _KEPT_IF_LEFT_OUT
    fields = {
        field: (present.get(field), value)
        for field, value in wanted.items()
        if json_text(present.get(field)) != json_text(value)
        and (field not in kept or (field in entry.spec.model_fields_set and value is not None))
    }
    return _Change(entry, False, fields) if fields else None


def _show(changes: list[_Change], total: int, *, as_json: bool) -> None:
    if as_json:
        items = [
            {"section": entry.section, "name": entry.name, "action": "create" if new else "change", "fields": fields}
            for entry, new, fields in changes
        ]
        return print_json({"items": items})
    for entry, new, fields in changes:
        print(f"{'+' if new else '~'} {entry.title}")
        for field, values in fields.items():
            before, after = (printable(json_text(each)) for each in values)
            print(f"    {field}: {after if new else f'{before} -> {after}'}")
    created = sum(change.new for change in changes)
    print(f"{created} to create, {len(changes) - created} to change, {total - len(changes)} unchanged.", flush=True)
    return None
