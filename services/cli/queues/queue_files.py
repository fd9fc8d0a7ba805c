"""`anabranch queues add` and `export`."""

import csv
import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, cast
from uuid import uuid4

import typer

from ....schemas.errors import AnabranchError, InvalidError
from ..remote import AsJson, Commands, api, print_json, print_table, printable, with_flags
from .queue_options import Status, Tags

if TYPE_CHECKING:
    from ....schemas.queues.import_export import FileResource

commands = Commands()


@commands.command()
async def add(
    queue: str,
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="CSV, XLSX or JSON Lines; `-` is standard input.")],
    reference: Annotated[str | None, typer.Option(help="A column that is unique, so no row is added twice.")] = None,
    plain: Annotated[bool, typer.Option("--plain", help="Every column is part of the value.")] = False,
    every_row: Annotated[bool, typer.Option("--every-row", help="No row is a total or a note.")] = False,
    skip_totals: Annotated[bool, typer.Option("--skip-totals", help="Leave out totals and notes.")] = False,
    lines: Annotated[bool, typer.Option("--lines", help="It is JSON Lines, whatever its name.")] = False,
    encoding: str = "utf-8-sig",
    separator: Annotated[str | None, typer.Option(help="`none` for one column. [default: detected]")] = None,
    sheet: Annotated[str | None, typer.Option(help="[default: the only one with data]")] = None,
    resume: Annotated[str | None, typer.Option(help="The key that an interrupted load printed.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be added.")] = False,
    rows: Annotated[bool, typer.Option("--rows", help="Print what became of each row.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add a resource for each row of a file. If any row is refused, none is added."""
    from ....schemas.queues.import_export import is_json_lines, read_resources
    from ....schemas.queues.requests import Reading

    reading = Reading.model_construct(
        lines=lines or is_json_lines(file.name),
        plain=plain,
        every_row=every_row,
        skip_totals=skip_totals,
        reference=reference,
        encoding=encoding,
        separator=separator,
        sheet=sheet,
    )
    try:
        resources, unused = read_resources(file.read(), reading)
    except InvalidError as error:
        cause = with_flags(error, Reading.model_fields)
        raise InvalidError(f"nothing was added from {printable(file.name)}: {cause}") from None
    if dry_run:
        added = await _count_new(queue, resources)
        if as_json:
            return print_json({"added": added, "duplicates": len(resources) - added, "unused": unused})
        for each in resources if rows else resources[:10]:
            print(f"row {each.row}: {printable(each.json.decode())}")
    else:
        results = await _load(queue, resources, resume or uuid4().hex)
        added = sum(each.result == "added" for each in results)
        if rows or as_json:
            columns = ["row", "result", "id", "reference"]
            print_table([vars(each) for each in results] if as_json else results, columns, as_json=as_json)
    known = f"{len(resources) - added:,} had a reference that the queue already has"
    summary = [f"{'Would add' if dry_run else 'Added'} {added:,}; {known}.", *(f"Not used: {each}" for each in unused)]
    return print(*map(printable, summary), sep="\n", file=sys.stderr if rows or as_json else sys.stdout)


async def _count_new(queue: str, resources: list["FileResource"]) -> int:
    """Only the references are sent, so that the file may be of any size."""
    from ....schemas.queues.import_export import exact_json
    from ....schemas.values.chunking import portions

    references = {each.reference for each in resources if each.reference}
    new = sum(not each.reference for each in resources)
    await api().resource_page(queue, limit=1)  # Refuses an unknown queue.
    for lines in filter(None, portions((exact_json({"value": 0, "reference": each}) for each in references), 10_000)):
        new += (await api().import_resources(queue, b"\n".join(lines), lines=True, dry_run=True)).added
    return new


async def _load(queue: str, resources: list["FileResource"], key: str) -> list[SimpleNamespace]:
    from rich.console import Console
    from rich.progress import Progress

    from ....schemas.queues.import_export import in_batches

    results: list[SimpleNamespace] = []
    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    try:
        with bar:
            task = bar.add_task("Adding", total=len(resources))
            for rows, body in in_batches(resources):
                added = await api().add_resources(queue, body, idempotency_key=f"{key}/{rows[0]}")
                for row, each in zip(rows, added, strict=True):
                    result = "duplicate" if each.duplicate else "added"
                    results.append(SimpleNamespace(row=row, result=result, id=each.id, reference=each.reference))
                bar.advance(task, len(rows))
    except BaseException as error:
        if results or not isinstance(error, AnabranchError) or error.http_status > 500:
            stopped = f"Stopped with {len(results):,} of {len(resources):,} rows confirmed"
            print(f"{stopped}. To add the rest and none twice, run it again with --resume {key}", file=sys.stderr)
        raise
    return results


@commands.command()
async def export(queue: str, status: Status = None, tag: Tags = None) -> None:
    """Write resources to standard output as CSV, which a spreadsheet opens and `add` reads."""
    from ....schemas.queues.import_export import EXPORTED, exported_row

    # A refusal leaves no header behind.
    await api().resource_page(queue, status=cast(Any, status), tags=tag, limit=1)
    # Excel reads UTF-8 only after a byte order mark.
    with open(sys.stdout.fileno(), "w", encoding="utf-8-sig", newline="", closefd=False) as output:
        # Quoted throughout, so that a spreadsheet that splits at semicolons finds no cell inside a cell.
        writer = csv.writer(output, quoting=csv.QUOTE_ALL)
        writer.writerow(EXPORTED)
        async for resource in api().resources(queue, decimals=True, status=cast(Any, status), tags=tag):
            writer.writerow(exported_row(resource))
