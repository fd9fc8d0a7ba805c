"""Pages for users, tokens, departments and the audit record."""

from typing import get_args

from fastapi import Request, Response

from ...schemas.access import Role
from ..api import access
from ..api.callers import Admin, Paged
from ..api.state import State
from .jobs import ALL
from .rendering import pages, render

router = pages()


@router.get("/users")
async def users(state: State, caller: Admin, request: Request) -> Response:
    return render(
        request,
        "users",
        users=(await access.list_users(state, caller, ALL)).items,
        tokens=(await access.list_tokens(state, caller, ALL)).items,
        departments=(await access.list_departments(state, caller, ALL)).items,
        roles=get_args(Role),
    )


@router.get("/audit")
async def audit(state: State, caller: Admin, request: Request, paging: Paged) -> Response:
    return render(request, "audit", page=await access.list_audit(state, caller, paging))
