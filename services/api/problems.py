"""Errors as RFC 9457 problems."""

from collections.abc import Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from ...schemas.errors import AnabranchError, InvalidError
from ...schemas.values.encoding import clip
from .field_errors import FieldError, field_errors


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    fields: Sequence[FieldError] = Field(default=(), description="With `invalid`: what is wrong with each field.")


def problem(
    status: int, code: str, detail: str, headers: dict[str, str] | None = None, fields: Sequence[FieldError] = ()
) -> Response:
    body = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=clip(detail), fields=fields)
    if status == HTTPStatus.UNAUTHORIZED:
        headers = {"WWW-Authenticate": "Bearer"}
    elif status == HTTPStatus.TOO_MANY_REQUESTS:
        headers = headers or {"Retry-After": "5"}
    content = body.model_dump_json(exclude=None if fields else {"fields"})
    return Response(content, status, headers, "application/problem+json")


def problem_for(error: Exception) -> Response:
    if isinstance(error, AnabranchError):
        return problem(error.http_status, error.code, str(error))
    if isinstance(error, RequestValidationError):
        fields = field_errors(error.errors())
        return problem(InvalidError.http_status, InvalidError.code, "; ".join(map(str, fields)), fields=fields)
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "_")
        return problem(error.status_code, code, error.detail, dict(error.headers or {}))
    return problem(500, "internal", "the server failed; its log has the cause")


def handle_errors(api: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return problem_for(error)

    for kind in AnabranchError, RequestValidationError, HTTPException, Exception:
        api.add_exception_handler(kind, handle)
