"""A flow's parameters, as people type them after a command."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...schemas.errors import ForbiddenError, InvalidError, NotFoundError
from .remote import api, parse_settings, refuse_repeated_keys

PARAMS_HELP = "NAME=VALUE, read as the flow declares its type, or NAME:=JSON."


async def parse_params(flow: str | None, params: Sequence[str]) -> dict[str, Any]:
    from ...schemas.jobs.parameters import from_text

    if bad := [param for param in params if "=" not in param]:
        raise InvalidError(f"write each parameter as NAME=VALUE, not {bad[0]!r}")
    refuse_repeated_keys(params)
    as_json = [param for param in params if param.partition("=")[0].endswith(":")]
    texts = dict(param.split("=", 1) for param in params if param not in as_json)
    schema: dict[str, Any] = {}
    if flow and texts:
        with suppress(ForbiddenError, NotFoundError):  # One may start a flow that one cannot read.
            schema = (await api().flow(flow)).parameters
    return from_text(schema, texts) | parse_settings(as_json)
