"""What the commands that call the API have in common."""

import functools
import inspect
import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, TypeVar

import typer
from typer.core import TyperCommand

from ...schemas.errors import InvalidError, NotFoundError

if TYPE_CHECKING:
    from ...sdk.client import Client

Item = TypeVar("Item")
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Text = Annotated[str | None, typer.Option()]

_opened = ContextVar[list["Client"]]("opened")


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer would take an option's last value, so `--status error --status aborted` would hide every error."""
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option in given:
            if given.count(option) > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                ctx.fail(f"{option.opts[0]} takes one value, and was given several.")
        return super().parse_args(ctx, args)


class Commands(typer.Typer):
    """Its commands may be async. Each of those runs in an event loop of its own, and can call `api`."""

    def command(self, *arguments: Any, **options: Any) -> Callable[[Any], Any]:
        register = super().command(*arguments, cls=_Command, **options)
        return lambda command: register(_in_own_loop(command) if inspect.iscoroutinefunction(command) else command)


def group(about: str) -> Commands:
    return Commands(help=about, no_args_is_help=True, rich_markup_mode=None)


def api() -> "Client":
    """The running command's client. It is made at the first call, so what needs no server needs no token."""
    from ...sdk.client import Client

    if not (opened := _opened.get()):
        opened.append(Client())
    return opened[0]


def _in_own_loop(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    async def run_and_close(*arguments: Any, **options: Any) -> None:
        _opened.set([])
        try:
            await command(*arguments, **options)
        finally:
            for client in _opened.get():
                await client.close()

    @functools.wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        import asyncio

        asyncio.run(run_and_close(*arguments, **options))

    return run


async def if_found(reading: Awaitable[Item]) -> Item | None:
    with suppress(NotFoundError):
        return await reading
    return None


async def first(items: AsyncIterator[Any], limit: int) -> list[Any]:
    found: list[Any] = []
    async for item in items:
        found.append(item)
        if len(found) >= limit:
            break
    return found


def printable(text: object) -> str:
    """Users' text, with nothing in it that a terminal would act on."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def read_text(file: BinaryIO) -> str:
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        cause = f"{error.reason} at byte {error.start}"
        raise InvalidError(f"{printable(file.name)} is not UTF-8 text ({cause}): save it as UTF-8") from None


def with_flags(error: Exception, options: Iterable[str]) -> str:
    """The error's text, with the API's names of those options written as the command's."""
    text = str(error)
    for name in options:
        text = text.replace(f"`{name}`", f"--{name.replace('_', '-')}")
    return printable(text)


def json_text(value: Any) -> str:
    from ...schemas.values.encoding import encode

    return encode(value).decode()


def print_json(value: Any) -> None:
    sys.stdout.write(f"{json_text(value)}\n")
    sys.stdout.flush()


def print_table(items: Iterable[Any], columns: Sequence[str], *, as_json: bool = False) -> None:
    """Prints those attributes of each item, or with `as_json` the items whole."""
    if as_json:
        return print_json({"items": list(items)})
    rows = [[column.upper() for column in columns], *([_cell(getattr(item, c)) for c in columns] for item in items)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    return None


def print_row(item: Any, columns: Sequence[str], *, as_json: bool) -> None:
    """Prints a table of one item, or with `as_json` the item whole."""
    print_json(item) if as_json else print_table([item], columns)


def _cell(value: Any) -> str:
    if hasattr(value, "astimezone"):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    if isinstance(value, float):
        return f"{value:.3f}"
    text = "" if value is None else printable(", ".join(value) if hasattr(value, "append") else value)
    return text if len(text) <= 160 else f"{text[:159]}…"


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def parse_json(text: str, option: str) -> Any:
    import json

    from ...schemas.values.exact import refuse_rounding
    from ...schemas.values.json_checks import check_json

    check_json(text.encode(errors="surrogateescape"), option)
    return json.loads(text, parse_float=refuse_rounding)


Settings = Annotated[list[str], typer.Argument(help="Each `key=text`, or `key:=JSON`.")]


def refuse_repeated_keys(settings: Iterable[str]) -> None:
    for key, count in Counter(each.partition("=")[0].removesuffix(":") for each in set(settings)).items():
        if count > 1:
            raise typer.BadParameter(f"{key!r} takes one value, and was given several: write a list as `key:=JSON`")


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    refuse_repeated_keys(settings)
    parsed: dict[str, Any] = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise typer.BadParameter(f"{setting!r} is not `key=text` or `key:=JSON`")
        parsed[key.removesuffix(":")] = parse_json(value, key.removesuffix(":")) if key.endswith(":") else value
    return parsed


def print_fields(item: Any, *, as_json: bool) -> None:
    """Prints a model's fields that are not empty, one to a line."""
    if as_json:
        return print_json(item)
    for field, value in item.model_dump(mode="json").items():
        if value not in (None, "", [], {}):
            print(f"{field}: {printable(value if isinstance(value, str) else json_text(value))}")
    return None
