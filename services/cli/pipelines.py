"""`anabranch pipelines`."""

from types import SimpleNamespace
from typing import Annotated, Any, Literal, cast

import typer

from ...schemas.errors import InvalidError, TooLargeError
from .remote import AsJson, Text, api, first, given, group, print_json, print_table, printable, read_text

commands = group("Register tasks, and look after pipelines.")

Number = Annotated[int | None, typer.Option(help="With --step.")]
_COUNTS = ["waiting", "running", "done", "error"]


@commands.command("list")
async def list_pipelines(as_json: AsJson = False) -> None:
    """List the pipelines and their counts."""
    known = await api().pipelines()
    rows = known if as_json else [SimpleNamespace(**dict(each), **each.counts) for each in known]
    print_table(rows, ["name", "enabled", "manual", *_COUNTS], as_json=as_json)


@commands.command()
async def show(name: str, as_json: AsJson = False) -> None:
    """Show a pipeline's steps and its blocked keys."""
    pipeline, blocked = await api().pipeline(name), await api().blocked_keys(name)
    if as_json:
        return print_json(dict(pipeline) | {"blocked": blocked})
    steps = [SimpleNamespace(step=step, **counts) for step, counts in pipeline.counts_by_step.items()]
    print_table(steps, ["step", *_COUNTS])
    for each in blocked:
        line = f"Key {each.key} is blocked by task {each.task.id}, with {each.waiting} behind it: {each.task.error}"
        print(printable(line))
    return None


@commands.command()
async def add(
    name: str,
    file: Annotated[
        typer.FileBinaryRead, typer.Argument(help='JSON Lines of {"id", "key", "params"}, or - for standard input.')
    ],
    replace_by_key: Annotated[bool, typer.Option("--replace-by-key")] = False,
    portion: Annotated[int, typer.Option(help="Tasks per request.")] = 2000,
    as_json: AsJson = False,
) -> None:
    """Register tasks from a file. A file with a bad line registers nothing."""
    import msgspec

    from ...schemas.pipelines.models import NewTask, check_params_size
    from ...schemas.values.encoding import format_validation_error

    content = read_text(file).encode()
    if content.lstrip().startswith(b"["):
        raise InvalidError(f"nothing was added: {file.name} is an array: put each task on a line of its own")
    lines = {number: line for number, line in enumerate(content.splitlines(), 1) if line.strip()}
    for number, line in lines.items():
        try:
            NewTask.model_validate_json(line)
            fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
            check_params_size("`params`", bytes(fields.get("params", b"")))
        except (ValueError, TooLargeError) as error:
            cause = format_validation_error(error)
            raise InvalidError(printable(f"nothing was added: line {number} of {file.name}: {cause}")) from None
    if not (tasks := lines.values()):
        raise InvalidError(f"{file.name} has no tasks")
    done = await api().register_tasks(name, tasks, replace_by_key=replace_by_key, portion=portion)
    summary = f"{done.added} added, {done.duplicates} known already, {done.superseded} superseded."
    print_json(done) if as_json else print(summary)


@commands.command()
async def tasks(
    name: str, status: Text = None, step: Text = None, key: Text = None, limit: int = 50, as_json: AsJson = False
) -> None:
    """List tasks, the newest first."""
    found = await first(api().tasks(name, status=cast(Any, status), step=step, key=key, limit=min(limit, 1000)), limit)
    print_table(found, ["id", "key", "status", "step", "updated_at", "error"], as_json=as_json)


@commands.command()
async def task(name: str, task_id: str, as_json: AsJson = False) -> None:
    """Show a task's history. With --json it has each input, result and message."""
    found = await api().task(name, task_id)
    print_json(found) if as_json else print_table(found.history, ["at", "event", "step", "attempt", "by", "error"])


def _add_action(action: Literal["retry", "skip", "delete"], about: str) -> None:
    @commands.command(action, help=about)
    async def _(
        name: str,
        ids: Annotated[list[str] | None, typer.Argument(help="Tasks, unless a filter is given.")] = None,
        status: Text = None,
        step: Text = None,
        key: Text = None,
        at_step: Annotated[str | None, typer.Option(help="For a retry: the step to go on at.")] = None,
        as_json: AsJson = False,
    ) -> None:
        wanted: Any = {"status": status, "step": step, "key": key} if status or step or key else None
        result = await api().change_tasks(name, action, ids=ids or None, filter=wanted, step=at_step)
        refused = "".join(f" {count} left alone: {why}." for why, count in result.refused.items())
        print_json(result) if as_json else print(f"{result.changed} of {result.matched} changed.{refused}")


_add_action("retry", "Try tasks again now, with their errors forgotten.")
_add_action("skip", "End tasks without running them, and let their keys go on.")
_add_action("delete", "Delete tasks and their history.")


@commands.command("set")
async def change(
    name: str,
    enabled: Annotated[bool | None, typer.Option("--enabled/--disabled")] = None,
    manual: Annotated[bool | None, typer.Option("--manual/--automatic")] = None,
    fetch_size: int | None = None,
    step: Text = None,
    threads: Number = None,
    batch_size: Number = None,
    max_run_time: Annotated[float | None, typer.Option(help="With --step; seconds.")] = None,
    max_errors: Number = None,
    as_json: AsJson = False,
) -> None:
    """Change settings without a deployment."""
    wanted = given(enabled=enabled, manual=manual, fetch_size=fetch_size)
    if limits := given(threads=threads, batch_size=batch_size, max_run_time=max_run_time, max_errors=max_errors):
        if not step:
            raise InvalidError("say which --step")
        wanted["steps"] = {step: limits}
    pipeline = await api().change_pipeline(name, **wanted)
    columns = ["name", "threads", "batch_size", "max_run_time", "max_errors"]
    print_json(pipeline) if as_json else print_table(pipeline.steps, columns)


@commands.command()
async def run(
    name: Annotated[str | None, typer.Argument(help="[default: all that are enabled and have tasks]")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a pipeline, and print the run's job. There is none if a run is in progress."""
    from ...schemas.pipelines.models import RunStarted

    runs = [RunStarted(pipeline=name, id=await api().run_pipeline(name))] if name else await api().run_pipelines()
    print_table(runs, ["pipeline", "id"], as_json=as_json)
