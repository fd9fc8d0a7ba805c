"""Pages for users, tokens, departments and the audit record."""

from typing import get_args

from fastapi import Request, Response

from ...schemas.access import AuditQuery, Role
from ..api.access import access_routes
from ..api.permissions import Admin
from ..api.state import State
from .lists import as_page, departments, whole
from .rendering import given, pages, render

router = pages()


@router.get("/users")
async def users(state: State, caller: Admin, request: Request) -> Response:
    return render(
        request,
        "users",
        page=as_page(await whole(access_routes.list_users, state, caller)),
        tokens=await whole(access_routes.list_tokens, state, caller),
        departments=await departments(state, caller),
        roles=get_args(Role),
    )


@router.get("/audit")
async def audit(state: State, caller: Admin, request: Request) -> Response:
    page = await access_routes.list_audit(state, caller, AuditQuery.model_validate(given(request)))
    known = await whole(access_routes.list_users, state, caller)
    return render(request, "audit", page=page, users=[each.name for each in known])
