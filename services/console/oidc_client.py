"""Asks an OpenID Connect provider who someone is: the authorization code flow, with PKCE."""

from base64 import b64encode, urlsafe_b64encode
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import aiohttp
import jwt
from pydantic import BaseModel, ValidationError

from ...schemas.errors import SetupError, UnauthorizedError, UnreachableError
from ...schemas.settings import Settings
from ...schemas.values.encoding import format_validation_error
from ...sdk.proxies import proxy_for

CALLBACK = "/sign-in/oidc/callback"

_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_CLOCK_SKEW_SECONDS = 60


class Provider(BaseModel):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None


class Attempt(NamedTuple):
    """One sign-in. All its values come from a secret that only its browser holds, so any API copy can end it."""

    secret: str

    def value(self, purpose: str) -> str:
        return _digest(f"{purpose} {self.secret}")


async def discover(settings: Settings) -> Provider:
    issuer = settings.oidc_issuer.rstrip("/")
    try:
        provider = Provider.model_validate(await _ask("GET", f"{issuer}/.well-known/openid-configuration"))
    except ValidationError as error:
        cause = format_validation_error(error)
        raise SetupError(f"ANABRANCH_OIDC_ISSUER is not an OpenID Connect issuer: {cause}") from None
    if provider.issuer.rstrip("/") != issuer:
        raise SetupError(f"ANABRANCH_OIDC_ISSUER is {issuer}, and the provider there calls itself {provider.issuer}")
    return provider


async def authorization_url(settings: Settings, attempt: Attempt) -> str:
    endpoint = (await discover(settings)).authorization_endpoint
    query = {"response_type": "code", "scope": "openid email profile", "client_id": settings.oidc_client_id}
    query |= {"redirect_uri": _callback(settings), "state": attempt.value("state"), "nonce": attempt.value("nonce")}
    query |= {"code_challenge": _digest(attempt.value("verifier")), "code_challenge_method": "S256"}
    return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"


async def user_name(settings: Settings, attempt: Attempt, code: str) -> str:
    """Redeems the code. It raises UnauthorizedError unless the provider vouches for a name."""
    provider = await discover(settings)
    form = {"grant_type": "authorization_code", "code": code, "redirect_uri": _callback(settings)}
    form["code_verifier"] = attempt.value("verifier")
    client = ":".join(quote(part, safe="") for part in (settings.oidc_client_id, settings.oidc_client_secret))
    basic = {"Authorization": f"Basic {b64encode(client.encode()).decode()}"}
    reply = await _ask("POST", provider.token_endpoint, data=form, headers=basic)
    if not (token := reply.get("id_token")):
        raise UnauthorizedError(f"the identity provider gave no ID token: {reply.get('error', 'it named no cause')}")
    claims = _verify(settings, provider, token, await _ask("GET", provider.jwks_uri))
    if claims.get("nonce") != attempt.value("nonce"):
        raise UnauthorizedError("the ID token belongs to another sign-in")
    needed = ["email", "email_verified"] if settings.oidc_claim == "email" else [settings.oidc_claim]
    if any(claims.get(name) is None for name in needed) and provider.userinfo_endpoint and reply.get("access_token"):
        bearer = {"Authorization": f"Bearer {reply['access_token']}"}
        info = await _ask("GET", provider.userinfo_endpoint, headers=bearer)
        if info.get("sub") != claims["sub"]:
            raise UnauthorizedError("the identity provider's UserInfo is not about the person who signed in")
        # One source is taken whole, so that an address is never paired with another's `email_verified`.
        if info.get(settings.oidc_claim) is not None:
            claims = info
    return _name_in(settings, claims)


def _name_in(settings: Settings, claims: dict[str, Any]) -> str:
    if not isinstance(name := claims.get(settings.oidc_claim), str) or not name.isprintable():
        raise UnauthorizedError(f"the identity provider has no name in {settings.oidc_claim!r} (ANABRANCH_OIDC_CLAIM)")
    if settings.oidc_claim != "email":
        return name
    verified = claims.get("email_verified")
    if verified is None and not settings.oidc_trust_email:
        raise UnauthorizedError(
            "the identity provider does not say that this email address is verified: if nobody can choose their own "
            "address there, an admin can set ANABRANCH_OIDC_TRUST_EMAIL"
        )
    if verified not in (None, True, "true"):
        raise UnauthorizedError("the identity provider has not verified this email address")
    return name


def _verify(settings: Settings, provider: Provider, token: str, key_set: dict[str, Any]) -> dict[str, Any]:
    try:
        keys, key_id = jwt.PyJWKSet.from_dict(key_set), jwt.get_unverified_header(token).get("kid")
        return jwt.decode(
            token,
            keys[key_id] if key_id else keys.keys[0],
            _ALGORITHMS,
            {"require": ["exp", "iat", "sub"]},
            audience=settings.oidc_client_id,
            issuer=provider.issuer,
            leeway=_CLOCK_SKEW_SECONDS,
        )
    except (jwt.PyJWTError, KeyError) as error:
        raise UnauthorizedError(f"the ID token is not valid: {error}") from None


async def _ask(method: str, url: str, **options: Any) -> dict[str, Any]:
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), proxy=proxy_for(url)) as session,
            session.request(method, url, allow_redirects=False, **options) as response,
        ):
            return dict(await response.json(content_type=None))
    except (aiohttp.ClientError, TimeoutError, ValueError, TypeError) as error:
        # The text of some errors holds the request's headers.
        cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise UnreachableError(f"the identity provider gave no JSON at {url}: {cause}") from None


def _callback(settings: Settings) -> str:
    return settings.url.rstrip("/") + CALLBACK


def _digest(text: str) -> str:
    return urlsafe_b64encode(sha256(text.encode()).digest()).decode().rstrip("=")
