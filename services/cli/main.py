"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import os
import re
import shlex
import signal
import socket
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import typer

from ...schemas.defaults import DEFAULT_PORT
from ...schemas.errors import AnabranchError, InvalidError
from . import (
    access,
    alerts,
    apply,
    calendars,
    channels,
    flows,
    init,
    jobs,
    pipelines,
    receivers,
    records,
    triggers,
    versions,
)
from .queues import queue_commands
from .remote import Commands

cli = Commands(
    help="Know whether every record reached every system.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

cli.command()(init.init)
cli.add_typer(jobs.commands, name="jobs")
cli.add_typer(channels.commands, name="channels")
cli.command()(records.records)
cli.add_typer(pipelines.commands, name="pipelines")
cli.add_typer(queue_commands.commands, name="queues")
cli.command()(apply.apply)
cli.add_typer(triggers.commands, name="triggers")
cli.add_typer(calendars.commands, name="calendars")
cli.add_typer(versions.commands, name="versions")
cli.add_typer(flows.commands, name="flows")
cli.add_typer(receivers.commands, name="receivers")
cli.add_typer(receivers.rejected, name="rejected")
cli.add_typer(alerts.commands, name="alerts")
cli.add_typer(versions.robots, name="robots")
cli.add_typer(versions.departments, name="departments")
cli.add_typer(access.users, name="users")
cli.add_typer(access.tokens, name="tokens")
cli.command()(access.audit)

_PART_OF_REQUEST = re.compile(r"(?:^|(?<=; ))(?:body|query)(?:\.|: )")
"""It says where a field stands in an HTTP request, which a command's user never sees."""

APP_HELP = "The app, as `module:name` or `file.py`."
Port = Annotated[int, typer.Option(min=0, max=65535, help="The API's port.")]


@cli.callback(invoke_without_command=True)
def options(version: Annotated[bool, typer.Option("--version", help="Print the version, and exit.")] = False) -> None:
    if version:
        from importlib import metadata

        print(f"anabranch {metadata.version('anabranch')}")
        raise typer.Exit


@cli.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the console up, with example data.")] = False,
) -> None:
    """Run an example on a throwaway Kafka and PostgreSQL, and show its tree."""
    from .demo import run_demo

    _unwind_on_signals(status=130)
    run_demo(keep=keep)


@cli.command()
def dev(
    app: Annotated[str | None, typer.Argument(help=APP_HELP)] = None,
    folder: Annotated[Path, typer.Option("--dir", help="Where the data stays.")] = Path(".anabranch"),
    port: Port = DEFAULT_PORT,
    without: Annotated[str, typer.Option(help="Services to leave out, as in `rollup,dispatcher`.")] = "",
) -> None:
    """Run local Kafka and PostgreSQL, every service, and a worker for APP that restarts when its code changes."""
    from ..local.deployment import deploy

    _unwind_on_signals(status=0)
    with deploy(folder, app, port, [name.strip() for name in without.split(",") if name.strip()]) as deployment:
        print(f"Anabranch is ready. This link signs in to the console:\n  {deployment.link}\nIn another shell:")
        print(f"  set -a; . {shlex.quote(str(folder / 'env'))}; set +a", flush=True)
        if app is None:
            deployment.watch()
        else:
            from ..local.reloading import run_and_reload

            run_and_reload(deployment, app)


@cli.command()
async def migrate(
    partitions: Annotated[
        list[str] | None,
        typer.Option(metavar="CHANNEL=N", help="Grow a channel to N partitions, which moves keys; may be repeated."),
    ] = None,
) -> None:
    """Bring the database schema and the topics up to date."""
    from ...schemas.settings import Settings
    from ..platform import migrate_all

    wanted = {channel: count for channel, _, count in (each.partition("=") for each in partitions or ())}
    if not all(count.isdecimal() and int(count) <= 10_000 for count in wanted.values()):
        raise InvalidError("--partitions takes a channel and a count up to 10000, as in people=8")
    counts = {channel: int(count) for channel, count in wanted.items()}
    changes = await migrate_all(Settings.load("kafka", "database"), counts)
    print(f"Added {', '.join(changes)}." if changes else "Up to date.")


@cli.command()
async def doctor() -> None:
    """Check the set-up that the ANABRANCH_* variables describe, and say what is wrong. It changes nothing."""
    from ...schemas.settings import Settings
    from ..observability.doctor import report

    raise typer.Exit(0 if await report(Settings.load("kafka", "database")) else 1)


@cli.command()
def serve(
    service: Literal["api", "rollup", "triggers", "dispatcher"],
    host: Annotated[str, typer.Option(help="The address that the API listens on.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The API's port. [default: ANABRANCH_URL's]")
    ] = None,
) -> None:
    """Run one service, set by the ANABRANCH_* variables."""
    from ...schemas.settings import Settings
    from ..platform import run_service

    settings = Settings.load("kafka", "database")
    if service == "api":
        from ..api.main import run_api

        run_service(settings, partial(run_api, host=host, port=port or urlsplit(settings.url).port or DEFAULT_PORT))
    elif service == "rollup":
        from ..rollup import run_rollup

        run_service(settings, run_rollup)
    elif service == "triggers":
        from ..triggers.main import run_triggers

        run_service(settings, run_triggers)
    else:
        from ..dispatcher.main import run_dispatcher

        run_service(settings, run_dispatcher)


@cli.command()
async def recover(
    since: Annotated[str, typer.Option(help="A time no later than the backup's, as in 2026-01-31T02:00:00Z.")],
) -> None:
    """After PostgreSQL is restored, with every service stopped: catch up from Kafka, and list what is lost."""
    from datetime import datetime

    from ...schemas.settings import Settings
    from ..jobs.recovery import recover

    try:
        moment = datetime.fromisoformat(since)
    except ValueError:
        moment = None
    if not (moment and moment.tzinfo):
        raise InvalidError("--since takes a time with its offset, as in 2026-01-31T02:00:00Z")
    done = await recover(Settings.load("kafka", "database"), int(moment.timestamp() * 1e6))
    print(f"{done.trees} trees caught up, and {done.republished} statuses will be published anew.")
    print("Not recovered:", *done.losses, "whatever else was changed in the database after the backup", sep="\n  ")


@cli.command()
def worker(
    app: Annotated[str, typer.Argument(help=APP_HELP)],
    name: Annotated[str | None, typer.Option(help="The robot's name. [default: host and process id]")] = None,
    group: Annotated[list[str] | None, typer.Option(help="A group that it belongs to; may be repeated.")] = None,
    slots: Annotated[int, typer.Option("--jobs", min=1, max=10_000, help="How many main jobs it runs at once.")] = 200,
    dev: Annotated[bool, typer.Option("--dev", hidden=True)] = False,
) -> None:
    """Run an app's flows, receivers and pipelines."""
    from ...schemas.settings import Settings
    from ..platform import run_service
    from ..worker.load_app import load_app
    from ..worker.main import run_worker

    settings, name = Settings.load("kafka", "database"), name or f"{socket.gethostname()}-{os.getpid()}"
    run_service(settings, partial(run_worker, app=load_app(app), name=name, groups=group or [], slots=slots, dev=dev))


def _unwind_on_signals(status: int) -> None:
    def unwind(*_: object) -> None:
        sys.exit(status)

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, unwind)


def main() -> None:
    try:
        cli(prog_name="anabranch")
    except AnabranchError as error:
        sys.exit(f"anabranch: {_PART_OF_REQUEST.sub('', str(error))}")


if __name__ == "__main__":
    main()
