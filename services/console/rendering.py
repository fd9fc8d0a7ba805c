"""Turns what the API's functions return into pages."""

import re
from collections.abc import Callable, Coroutine, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
import jinja2.ext
import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from markupsafe import Markup
from pydantic import ValidationError
from pydantic_core import from_json

from ...schemas.access import Action, Caller
from ...schemas.errors import AnabranchError
from ...schemas.values.encoding import encode, to_time
from ..api.bodies import refuse_repeats
from ..api.conditions import etag
from ..api.middleware import csrf_token
from ..api.prefix import prefix_of
from ..api.problems import problem_for
from .export import Listed, as_text, export, is_exporting

FOLDER = Path(__file__).parent
_SHOWN_CHARACTERS = 100_000
_ENCODINGS = "cp1250", "cp1251", "cp1252", "gbk", "shift_jis", "utf-16"
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}


class _PageRoute(APIRoute):
    """Shows a refusal as a page, and exports a page's list."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_page(request: Request) -> Response:
            try:
                refuse_repeats(request)
                return await (export(request, handle) if "export" in request.query_params else handle(request))
            except (AnabranchError, RequestValidationError, ValidationError) as error:
                cause = RequestValidationError(error.errors()) if isinstance(error, ValidationError) else error
                refusal = problem_for(cause)
                # The script asked, and shows it in its form.
                if request.method != "GET" or request.headers.get("accept") == "application/json":
                    return refusal
                return render(request, "problem", refusal.status_code, problem=from_json(bytes(refusal.body)))

        return handle_as_page


class _PrefixLinks(jinja2.ext.Extension):
    """Puts the path prefix before each address that a template spells out, as in `href="/jobs"`.

    It rewrites a template's source, never users' text. An address that is a variable needs `{{ prefix }}` before it.
    """

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return re.sub(r'\b(href|src|action|data-then)="/', r'\1="{{ prefix }}/', source)


def pages() -> APIRouter:
    return APIRouter(route_class=_PageRoute, include_in_schema=False)


def render(request: Request, page: str, status_code: int = 200, /, **values: Any) -> Response:
    """The value `page` is the list that can be exported. With `manages=False`, the page offers no change."""
    if is_exporting(request):
        return Listed(values.get("page"))
    user: Caller | None = getattr(request.state, "caller", None)

    def can(action: Action) -> bool:
        return bool(user and user.can(action)) and values.get("manages", True)

    def link(**changes: Any) -> str:
        """This page's address with those parameters changed. It goes back to the first page of a list."""
        query = dict(request.query_params) | {"cursor": None} | changes
        return f"{quote(request.url.path)}?{_query(query)}"

    shared = {"user": user, "can": can, "csrf": csrf_token(request), "link": link}
    shared |= {"query": request.query_params, "path": request.url.path, "prefix": prefix_of(request.scope)}
    return HTMLResponse(_templates.get_template(f"{page}.html").render(shared | values), status_code)


def given(request: Request, *own: str) -> dict[str, str]:
    """The page's parameters that are meant for the API: all but the page's own."""
    return {name: value for name, value in request.query_params.items() if name not in own}


def _raw(value: Any) -> bytes:
    return bytes(value) if isinstance(value, bytes | msgspec.Raw) else encode(value)


def _pretty(value: Any) -> str:
    """JSON, indented without being parsed, so that no number changes. Other bytes are shown as text."""
    raw = _raw(value)
    try:
        text = msgspec.json.format(raw, indent=2).decode()
    except (ValueError, RecursionError):
        text = raw.decode(errors="backslashreplace")
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}\n… and {len(raw):,} bytes in all"


def _compact(value: Any) -> str:
    return _raw(value).decode(errors="backslashreplace")


def _when(time: datetime | int | None) -> Markup:
    """In UTC, until the page's script puts it in the reader's zone."""
    if time is None:
        return Markup("")
    time = (to_time(time) if isinstance(time, int) else time).astimezone(UTC)
    return Markup('<time datetime="{}">{}</time>').format(time.isoformat(), f"{time:%Y-%m-%d %H:%M:%S} UTC")


def _span(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for limit, unit, size in (0.9995, "ms", 0.001), (120, "s", 1), (7200, "min", 60), (172_800, "h", 3600):
        if seconds < limit:
            return f"{seconds / size:.{0 if unit == 'ms' else 1}f} {unit}"
    return f"{seconds / 86400:.1f} days"


def _in_units(value: float | str | None, per_second: int, unit: str) -> tuple[str, str]:
    """A duration as a number of the largest unit that it is a whole number of. Below 0 stands for none."""
    if not value or (seconds := float(value) / per_second) < 0:
        return "", unit
    unit = next((name for name in reversed(_UNITS) if seconds % _UNITS[name] == 0), "seconds")
    return f"{seconds / _UNITS[unit]:.15g}", unit


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}"


def _blank_for_none(value: object) -> object:
    return "" if value is None else value


def _query(values: Mapping[str, Any]) -> str:
    return urlencode({name: value for name, value in values.items() if value})


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER / "templates"),
    autoescape=True,
    extensions=[_PrefixLinks],
    undefined=jinja2.StrictUndefined,
    finalize=_blank_for_none,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_filters: dict[str, Any] = _templates.filters
_filters.update(pretty=_pretty, compact=_compact, when=_when, span=_span, n=_number, query=_query)
_filters.update(in_units=_in_units, counted=counted, as_text=as_text)
_globals: dict[str, Any] = _templates.globals
_globals.update(units=_UNITS, encodings=_ENCODINGS, etag=etag)
