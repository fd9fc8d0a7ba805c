"""Signing in and out."""

from fastapi import APIRouter, Request, Response

from ...schemas.access import SESSION_SECONDS, SignIn
from ...store import sessions
from ..api.gate import COOKIE
from ..api.state import ApiState, State
from .rendering import render

router = APIRouter(include_in_schema=False)


@router.get("/sign-in")
async def sign_in_page(state: State, request: Request) -> Response:
    return render(request, "sign_in", single_sign_on=bool(state.platform.settings.oidc_issuer))


@router.post("/sign-in")
async def sign_in(state: State, request: Request, credentials: SignIn) -> Response:
    secret = await sessions.sign_in(state.database, credentials, state.platform.settings.token)
    return with_session(state, request, Response(status_code=204), secret)


@router.post("/sign-out")
async def sign_out(state: State, request: Request) -> Response:
    await sessions.sign_out(state.database, request.cookies.get(COOKIE, ""))
    response = Response(status_code=204)
    response.delete_cookie(COOKIE)
    return response


def with_session(state: ApiState, request: Request, response: Response, secret: str) -> Response:
    # Behind a proxy that ends TLS, only the browser's Origin or the settings show that it is HTTPS.
    addresses = str(request.url), request.headers.get("origin", ""), state.platform.settings.url
    secure = any(address.startswith("https:") for address in addresses)
    response.set_cookie(COOKIE, secret, SESSION_SECONDS, httponly=True, samesite="lax", secure=secure)
    return response
