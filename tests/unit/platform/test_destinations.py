"""What mail and each chat are sent for an alert: on loopback where the URL names a host, and otherwise in process."""

import asyncio
import email
import email.policy
import html
import io
import json
import re
import ssl

import pytest
import requests
import trustme
from aiohttp import web
from markdown_it import MarkdownIt

from anabranch.schemas.alerts import Notice, commonest_error, compose
from anabranch.schemas.errors import UnreachableError
from anabranch.schemas.settings import Settings
from anabranch.services.alerts.destinations import send
from anabranch.services.local.processes import free_ports

CONSOLE = "https://the-console.example"
LINK = f"{CONSOLE}/jobs/1a2d4e700d500001"
TITLE = "sync for [Müller](http://other.example) <b>&</b> failed"
ERROR = (
    "no __post_code__ in `a` <i>b</i> ![c](http://other.example) <http://other.example|d> <at>e</at> 邮编 f@g.example"
)
COUNTS = "crm: 19,987 done, 13 error of 20,000"
CALLS = "@anna", "@ALL", "@everyone", "<!channel>", "<@U1>"
NOTICE = Notice(
    "job_failed", TITLE, f"{commonest_error('crm', ERROR, 12)}\n{' '.join(CALLS)}\n{COUNTS}", "/jobs/1a2d4e700d500001"
)


@pytest.fixture
def alert(tmp_path, monkeypatch):
    async def alert(url, *notices):
        (tmp_path / "to").write_text(url)
        counts = {"job_failed": len(notices) or 1}
        await send(Settings(secrets=tmp_path), "to", *compose(notices or [NOTICE], counts, CONSOLE), counts)

    monkeypatch.setenv("no_proxy", "*")
    return alert


@pytest.fixture
async def chat(tmp_path, monkeypatch):
    """Gives the address of a server with TLS, and the JSON that it is posted. It refuses the token `wrong`."""

    async def take(request):
        posted.append(await request.json())
        return web.Response(status=400 if "wrong" in request.path else 200)

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.crt"))
    posted, [port], runner = [], free_ports(0), web.ServerRunner(web.Server(take), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
    yield f"127.0.0.1:{port}", posted
    await runner.cleanup()


@pytest.fixture
def requested(monkeypatch):
    """Takes the place of the HTTP layer, so that nothing is sent."""

    def answer(_, request, **__):
        bodies.append(json.loads(request.body))
        reply = requests.Response()
        reply.status_code, reply.raw = (
            200,
            io.BytesIO(b"ok" if "slack" in request.url else b'{"ok": true, "errcode": 0}'),
        )
        return reply

    bodies = []
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", answer)
    return bodies


def check(shown):
    assert [part for part in (TITLE, f"12 at crm: {ERROR}", COUNTS, LINK) if part not in shown] == []
    assert [call for call in CALLS if call in shown] == []
    assert " ".join(CALLS) in shown.replace("\u200b", "")


def text_in(page, *tags):
    """What some HTML shows. It may have only these tags."""
    assert set(re.findall(r"</?([^\s>]+)", page)) <= set(tags)
    return html.unescape(re.sub(r"<[^>]*>", "", page))


def rendered(markdown):
    return MarkdownIt("commonmark").render(markdown)


async def test_mail(alert, monkeypatch):
    async def serve(reader, writer):
        writer.write(b"220 mock\r\n")
        while line := await reader.readline():
            if line.upper().startswith(b"DATA"):
                writer.write(b"354 go on\r\n")
                content = (await reader.readuntil(b"\r\n.\r\n"))[:-3]
                mails.append(email.message_from_bytes(content, policy=email.policy.default))
            writer.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")
        writer.close()

    mails = []
    monkeypatch.setattr("socket.getfqdn", lambda *_: "localhost")
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"mailto://127.0.0.1:{server.sockets[0].getsockname()[1]}?from=jobs@example.com&to=ops@example.com"
        await alert(url)
        await alert(url, NOTICE._replace(title="sync for a\r\nBcc: b@example.com failed"))
    mail, of_two_lines = mails
    assert (mail["To"], mail.get_content_type()) == ("ops@example.com", "text/plain")
    check(f"{mail['Subject']}\n{mail.get_content()}")
    assert (of_two_lines["Bcc"], of_two_lines["Subject"]) == (None, "sync for a Bcc: b@example.com failed")


async def test_teams(alert, chat):
    address, posted = chat
    await alert(f"workflows://{address}/flow/signature")
    [card] = [each["attachments"][0]["content"] for each in posted]
    page = "".join(rendered(block["text"]) for block in card["body"] if block["type"] == "TextBlock")
    check(text_in(page, "p", "a"))
    assert (re.findall(r'href="(.*?)"', page), card["msteams"].get("entities")) == ([LINK], None)
    assert f"<p>{COUNTS}</p>" in page


@pytest.mark.parametrize("url", ["mmosts://{}/token", "rockets://a/b@{}/#ops?mode=webhook"])
async def test_mattermost_and_rocket_chat(alert, chat, url):
    address, posted = chat
    await alert(url.format(address))
    [text] = [each["text"] for each in posted]
    check(text_in(rendered(text), "p", "h1"))
    assert text.endswith(f"\n{LINK}")


async def test_a_destination_that_refuses_fails_the_send_and_the_secrets_others_still_get_it(alert, chat):
    address, posted = chat
    with pytest.raises(UnreachableError, match="refused the message"):
        await alert(f"mmosts://{address}/wrong, jsons://{address}/hook")
    check(f"{posted[1]['title']}\n{posted[1]['message']}")


async def test_slack(alert, requested):
    await alert("slack://T1/B2/token")
    [sent] = requested
    assert sent["mrkdwn"] is False
    check(text_in("{title}\n{text}".format(**sent["attachments"][0])))


async def test_telegram(alert, requested):
    await alert("tgram://123456789:token/100")
    [sent] = requested
    assert sent["parse_mode"] == "HTML"
    check(text_in(sent["text"], "b"))


async def test_dingtalk(alert, requested):
    await alert("dingtalk://12345678")
    [sent] = requested
    assert (sent["msgtype"], sent["at"]) == ("text", {"atMobiles": [], "isAtAll": False})
    check(sent["text"]["content"])


async def test_discord(alert, requested):
    await alert(f"discord://{'1' * 24}/{'t' * 64}")
    [sent] = requested
    check(text_in(rendered(sent["content"]), "p"))


async def test_a_digest_that_teams_gets_in_parts_keeps_its_text_and_its_links(alert, requested, monkeypatch):
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *_, **__: None)
    await alert("workflows://127.0.0.1/flow/signature", *[NOTICE] * 10)
    pages = [rendered(each["attachments"][0]["content"]["body"][-1]["text"]) for each in requested]
    assert len(pages) > 1
    assert re.findall(r'href="(.*?)"', "".join(pages)) == [LINK] * 10
    assert text_in("".join(pages), "p", "a").count(ERROR) == 10
