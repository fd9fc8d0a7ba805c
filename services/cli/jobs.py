"""`anabranch jobs`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .flow_params import PARAMS_HELP, parse_params
from .remote import AsJson, Text, api, first, group, print_json, print_table, printable, read_text

if TYPE_CHECKING:
    from ...schemas.jobs.models import JobInfo

commands = group("Start, follow and mend jobs.")

_EXPLAIN_SECONDS = 2

Wait = Annotated[bool, typer.Option("--wait", help="Show progress until it ends, and exit 1 unless it ends well.")]


@commands.command("list")
async def list_jobs(
    status: Text = None,
    flow: Text = None,
    kind: Annotated[
        str | None, typer.Option(help="main, source or receiver. [default: main, unless a filter implies others]")
    ] = None,
    root: Text = None,
    parent: Text = None,
    receiver: Text = None,
    key: Annotated[str | None, typer.Option(help="The message's key.")] = None,
    launch: Text = None,
    department: Text = None,
    since: Annotated[str | None, typer.Option(help="As in 2026-01-31T08:00:00Z.")] = None,
    until: Text = None,
    min_duration: Annotated[float | None, typer.Option(help="Seconds; finds hung jobs.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs, the newest first."""
    kind = kind or (None if root or parent or receiver or key or launch else "main")
    filters: dict[str, Any] = {"status": status, "flow": flow, "kind": kind, "root_id": root, "parent_id": parent}
    filters |= {"receiver": receiver, "key": key, "launch": launch, "department": department}
    filters |= {"since": since, "until": until, "min_duration": min_duration, "limit": min(limit, 1000)}
    found = await first(api().jobs(**filters), limit)
    print_table(found, ["id", "name", "status", "created_at", "duration", "error"], as_json=as_json)


@commands.command()
async def show(
    job_id: str,
    logs: Annotated[bool, typer.Option("--logs", help="Print its job log and its execution log.")] = False,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Draw a job and what is below it."""
    if not logs:
        return await show_job(job_id, wait=wait, as_json=as_json)
    entries = sorted([*await api().job_log(job_id), *await api().execution_log(job_id)], key=lambda e: e.at)
    return print_table(entries, ["at", "by", "level", "text"], as_json=as_json)


@commands.command()
async def start(
    flow: str,
    params: Annotated[list[str] | None, typer.Argument(help=PARAMS_HELP)] = None,
    priority: Annotated[int, typer.Option(min=0, max=9)] = 5,
    robot: Text = None,
    robots: Annotated[str | None, typer.Option("--group")] = None,
    idempotency_key: Text = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Start a main job."""
    values = await parse_params(flow, params or ())
    job = await api().start(flow, values, idempotency_key=idempotency_key, priority=priority, robot=robot, group=robots)
    await show_started(job, wait=wait, as_json=as_json)


@commands.command()
async def retry(
    job_id: str,
    force: Annotated[
        bool, typer.Option("--force", help="Also overtaken messages, and jobs that were just retried.")
    ] = False,
    rerun: Annotated[bool, typer.Option("--rerun", help="Run its own code again, even if that did not fail.")] = False,
    failed_only: Annotated[bool, typer.Option("--failed-only", help="Refuse if it is not failed any more.")] = False,
    payload: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(help="For a receiver subjob: a file with its mended payload, or - for input."),
    ] = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Run what failed in a job again."""
    text = read_text(payload) if payload else None
    job = await api().retry(job_id, force=force, rerun=rerun, failed_only=failed_only, text=text)
    if not as_json:
        refused = "".join(f" Refused {n}: {code}." for code, n in job.refused.items())
        resolved = f" Resolved {job.newly_resolved} earlier failures." if job.newly_resolved else ""
        print(f"Retried {job.retried}.{refused}{resolved}")
    if wait:
        await show_job(job_id, wait=True, as_json=as_json)
    elif as_json:
        print_json(job)


@commands.command()
async def resolve(
    job_id: str,
    comment: Annotated[str, typer.Option("--comment", "-m", help="Why the failures no longer count.")],
    as_json: AsJson = False,
) -> None:
    """Make the failures of a job, and of all below it, stop counting."""
    result = await api().resolve(job_id, comment)
    print_json(result) if as_json else print(f"Resolved {result.resolved}.")


@commands.command()
async def abort(job_id: str, as_json: AsJson = False) -> None:
    """Stop a job and all that is below it."""
    await api().abort(job_id)
    await show_job(job_id, wait=False, as_json=as_json)


@commands.command()
async def watch(
    root: Annotated[str | None, typer.Argument(help="Only this main job's tree.")] = None,
    flow: Text = None,
    kind: Text = None,
    status: Text = None,
    as_json: AsJson = False,
) -> None:
    """Print each status change as it happens."""
    filters: dict[str, Any] = {"kind": kind, "status": status}
    async with api().subscribe(root_id=root, flow=flow, **filters) as changes:
        typer.echo("Watching. Stop with Ctrl-C.", err=True)
        async for each in changes:
            if as_json:
                print_json(each)
            else:
                line = f"{each.at.astimezone():%H:%M:%S}  {each.job_id}  {each.name}  {each.status}"
                print(printable(line), flush=True)


async def show_started(job: "JobInfo", *, wait: bool, as_json: bool) -> None:
    if wait:
        await show_job(job.id, wait=True, as_json=as_json)
    else:
        print_json(job) if as_json else print(job.id)


async def show_job(job_id: str, *, wait: bool, as_json: bool) -> None:
    from rich.console import Console
    from rich.live import Live

    from .drawing import draw

    job, console = await api().job(job_id), Console(highlight=False)
    if wait and console.is_terminal and not as_json:
        with Live(console=console, transient=True) as live:
            while not job.final:
                live.update(await draw(api(), job))
                job = await api().job(job_id, wait=0.5)
    elif wait:
        told = set[str]()
        while not (job := await api().job(job_id, wait=_EXPLAIN_SECONDS)).final:
            for cause in sorted(set(job.causes) - told):
                print(f"Still waiting: {printable(cause)}", file=sys.stderr, flush=True)
            told.update(job.causes)
    print_json(job) if as_json else console.print(await draw(api(), job))
    if wait and job.status not in ("done", "skipped"):
        raise typer.Exit(1)
