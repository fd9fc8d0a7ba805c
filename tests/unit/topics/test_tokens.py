"""OAuth 2 for Kafka and for calls. `make interop` signs in to a real broker."""

import ssl
from base64 import b64encode

import pytest
import trustme
from aiohttp import web
from pydantic import ValidationError
from support.targets import Target

from anabranch.schemas.errors import SetupError, Unavailable, UnreachableError
from anabranch.schemas.registry.models import Auth, HttpTarget
from anabranch.schemas.settings import Settings
from anabranch.services.dispatcher.http_calls import Calls
from anabranch.streams import oauth
from anabranch.streams.security import librdkafka_security


def test_a_provider_that_is_not_found_says_where_to_put_it():
    with pytest.raises(SetupError, match=r"No module named 'no_such_tokens'.*PYTHONPATH"):
        oauth.load_provider("no_such_tokens:token")
    with pytest.raises(SetupError, match=r"has no attribute 'no_such_function'$"):
        oauth.load_provider("json:no_such_function")


def test_a_token_is_renewed_halfway_and_kept_through_an_outage(monkeypatch):
    now, given = [0], iter(["first", None, "second", None])

    def fetch():
        if value := next(given):
            return oauth.Token(value, now[0] + 100)
        raise UnreachableError("down")

    monkeypatch.setattr(oauth, "time", type("Clock", (), {"time": lambda: now[0]}))
    tokens = oauth.Tokens(fetch)
    for now[0], expected in (0, "first"), (49, "first"), (60, "first"), (85, "second"):
        assert tokens.get().value == expected
    now[0] = 200
    with pytest.raises(UnreachableError):
        tokens.get()


def test_a_refused_token_is_not_kept_through_an_outage():
    given = [oauth.Token("refused", 4e9)]

    def fetch():
        if not given:
            raise UnreachableError("down")
        return given.pop()

    tokens = oauth.Tokens(fetch)
    tokens.discard(tokens.get().value)
    assert tokens.fresh is None
    with pytest.raises(UnreachableError):
        tokens.get()


def test_a_provider_may_give_milliseconds(tmp_path, monkeypatch):
    (tmp_path / "msk_tokens.py").write_text("def token():\n    return 'signed', 4_000_000_000_000\n")
    monkeypatch.syspath_prepend(tmp_path)
    settings = Settings(kafka_sasl="OAUTHBEARER", kafka_token_provider="msk_tokens:token", kafka_token_extensions="a=b")
    assert librdkafka_security(settings)["oauth_cb"](None) == ("signed", 4e9, "", {"a": "b"})


@pytest.mark.parametrize(
    "settings",
    [
        {"kafka_sasl": "OAUTHBEARER"},
        {"kafka_sasl": "OAUTHBEARER", "kafka_token_url": "https://example.com/token"},
        {"kafka_sasl": "PLAIN", "kafka_token_provider": "a:b", "kafka_username": "u", "kafka_password": "p"},
        {
            "kafka_sasl": "OAUTHBEARER",
            "kafka_token_url": "http://example.com",
            "kafka_username": "u",
            "kafka_password": "p",
        },
    ],
)
def test_settings_that_cannot_sign_in_safely_are_refused(settings):
    with pytest.raises(ValidationError):
        Settings(**settings)


async def test_a_call_gets_a_token_keeps_it_and_drops_it_once_refused(tmp_path):
    (tmp_path / "esb").write_text("anabranch:s3cret&\n")
    calls, answers = Calls(Settings(secrets=tmp_path)), iter([200, 401, 200])

    def grant(request, body):
        assert request.headers["Authorization"] == f"Basic {b64encode(b'anabranch:s3cret%26').decode()}"
        assert body == b"grant_type=client_credentials&scope=orders"
        return {"access_token": f"token-{len(issuer.calls)}", "expires_in": 3600}

    async with Target(grant) as issuer, Target(lambda *_: next(answers)) as esb:
        target = HttpTarget(url=esb.url, auth=Auth(secret="esb", scheme="oauth2", token_url=issuer.url, scope="orders"))
        for _ in range(3):
            await calls.post(target, b"", {}, 30)
        assert [given["Authorization"][7:] for given, _ in esb.calls] == ["token-1", "token-1", "token-2"]

        (tmp_path / "esb").write_text("anabranch:wrong")
        issuer.answer = lambda *_: web.json_response({"error": "invalid_client", "got": "wrong"}, status=401)
        with pytest.raises(Unavailable, match=r"answered 401 \(invalid_client\)$"):
            await calls.post(target, b"", {}, 30)
    await calls.close()


async def test_a_private_authority_is_trusted_only_once_it_is_named(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")

    async def answer(_):
        return web.Response()

    await (runner := web.ServerRunner(web.Server(answer))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    target = HttpTarget(url=f"https://127.0.0.1:{runner.addresses[0][1]}/")
    wary, trusting = Calls(Settings()), Calls(Settings(http_ca_file=tmp_path / "ca.crt"))
    with pytest.raises(Unavailable, match="certificate"):
        await wary.post(target, b"", {}, 30)
    assert (await trusting.post(target, b"", {}, 30)).status == 200
    for each in wary.close(), trusting.close(), runner.cleanup():
        await each
