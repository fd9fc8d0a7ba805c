"""An HTTP receiver's secret, and what its reply counts for."""

from types import SimpleNamespace

import pytest
from aiohttp import web
from support.targets import Target

from anabranch.schemas.errors import Unavailable
from anabranch.schemas.jobs.ids import locate
from anabranch.schemas.kafka.records import Origin
from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.schemas.settings import Settings
from anabranch.services.dispatcher import http_calls
from anabranch.services.dispatcher.http_receivers import handling
from anabranch.services.worker.receivers.delivery import Delivery, Route

ROOT = "00000000000000a1"


@pytest.fixture
async def calls(tmp_path):
    yield (calls := http_calls.Calls(Settings(secrets=tmp_path)))
    await calls.close()


async def test_a_secret_is_read_once_a_second_and_at_once_when_it_is_refused(calls, tmp_path, monkeypatch):
    async def post():
        target.calls.clear()
        reply = await calls.post_repeatable(ReceiverSpec(channel="c", url=target.url, auth={"secret": "s"}), b"", {})
        return reply.status, [headers["Authorization"][7:] for headers, _ in target.calls]

    now, valid, file = 0, {"one", "two"}, tmp_path / "s"
    monkeypatch.setattr(http_calls, "time", SimpleNamespace(monotonic=lambda: now))
    async with Target(lambda request, _: 200 if request.headers["Authorization"][7:] in valid else 401) as target:
        file.write_text("one")
        assert await post() == (200, ["one"])
        file.write_text("two")
        assert await post() == (200, ["one"])
        now = 1
        assert await post() == (200, ["two"])
        valid.clear()
        assert await post() == (401, ["two"])
        valid.add("three")
        file.write_text("three")
        assert [await post(), await post()] == [(200, ["two", "three"]), (200, ["three"])]
        file.unlink()
        now = 2
        with pytest.raises(Unavailable, match="cannot read the secret"):
            await post()


@pytest.mark.parametrize("status", [200, 207])
async def test_a_batch_goes_by_the_status_and_not_by_the_body(calls, status):
    route = Route(Origin(ROOT, "s", locate(ROOT, "s")), "crm", None)
    batch = [Delivery(None, b'{"status": "error"}', route, seq, 0, None, seq) for seq in range(2)]
    async with Target(lambda _, body: web.Response(status=status, body=body)) as echo:
        known = SimpleNamespace(spec=ReceiverSpec(channel="c", url=echo.url, batch_size=2), format="json")
        if status == 200:
            assert await handling(calls, known).call_batch(None, "json", batch) == [None, None]
        else:
            with pytest.raises(http_calls.CallError, match="207 counts as a failure"):
                await handling(calls, known).call_batch(None, "json", batch)
