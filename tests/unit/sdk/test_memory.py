"""Checkpoints and state, as a flow's code meets them."""

import asyncio
import contextlib
from datetime import date

import pytest
from pydantic import BaseModel, Field

from anabranch.sdk import App, InvalidError, Message, PermanentError, Skip, UnreachableError, testing
from anabranch.sdk.testing import Memory, deliver, run_flow


def app_of(flow):
    app = App()
    app.flow("f")(flow)
    return app


def test_a_plain_flow_resumes_after_its_checkpoint_and_leaves_its_state_only_when_it_returns():
    def flow(job, dies_at: int = -1):
        job.state["day"] = date(2026, 1, 5)
        with job.source("s", channel="c") as source:
            for page in range(source.cursor or 0, 4):
                if page == dies_at:
                    raise ConnectionError
                source.publish(page)
                source.checkpoint(page + 1)

    app, memory = app_of(flow), Memory()
    with pytest.raises(ConnectionError):
        run_flow(app, "f", memory, dies_at=2)
    assert (memory.cursors, memory.state) == ({"s": 2}, {})
    assert [each.data for each in run_flow(app, "f", memory).published] == [2, 3]
    assert (memory.cursors, memory.state) == ({}, {"day": "2026-01-05"})


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize("mistake", ["not awaited", "caught", "not acknowledged", "bad header"])
def test_no_checkpoint_passes_a_message_that_was_not_published(mistake, monkeypatch):
    async def refuse(self, records):
        await asyncio.sleep(0)
        return {0: "the broker is away"}

    async def flow(job):
        async with job.source("s", channel="c") as source:
            await source.checkpoint("safe")
            if mistake == "not awaited":
                source.publish(1)
            else:
                headers = {"anabranch-seq": "9"} if mistake == "bad header" else None
                with contextlib.suppress(InvalidError):
                    await source.publish(object() if mistake == "caught" else 1, headers=headers)
            await source.checkpoint("too far")

    monkeypatch.setattr(testing._Recorder, "send", refuse)
    with pytest.raises((PermanentError, InvalidError, UnreachableError)):
        run_flow(app_of(flow), "f", memory := Memory())
    assert memory.cursors == {"s": "safe"}


@pytest.mark.parametrize("state", [{"a": object()}, {"a": "x" * 64_000}, {"a": float("nan")}, None])
def test_a_state_that_cannot_be_saved_fails_the_job(state):
    with pytest.raises(PermanentError, match=r"job\.state"):
        run_flow(app_of(lambda job: setattr(job, "state", state)), "f")


def test_a_receivers_source_has_no_checkpoints():
    app = App()

    @app.receiver("r", channel="c")
    async def forward(message):
        async with message.source("s", channel="d") as source:
            await source.checkpoint(1)

    with pytest.raises(InvalidError, match="only a flow's source"):
        deliver(app, "r", {})


def test_headers_follow_the_platforms_own(monkeypatch):
    async def send(self, records):
        sent.extend(records)
        return {}

    async def flow(job):
        async with job.source("s", channel="c") as source:
            await source.publish(1, headers={"origin": "é", "raw": b"\0"})

    sent = []
    monkeypatch.setattr(testing._Recorder, "send", send)
    run_flow(app_of(flow), "f")
    assert sent[0][3][2:] == [("anabranch-seq", b"0"), ("origin", "é".encode()), ("raw", b"\0")]


def test_deliver_follows_a_receivers_match():
    app = App()
    app.receiver("r", channel="c", match={"region": ("DE", "FR")})(lambda message: "called")
    assert deliver(app, "r", {"region": "FR"}).result == "called"
    with pytest.raises(Skip):
        deliver(app, "r", {"region": "US"})
    with pytest.raises(PermanentError, match="it has `country`"):
        deliver(app, "r", {"country": "DE"})
    app.receiver("mixed", channel="c", match={"region": "DE"}, skip_if_missing=["region"])(lambda message: "called")
    with pytest.raises(Skip, match="it has no `region`"):
        deliver(app, "mixed", {"country": "DE"})
    with pytest.raises(InvalidError, match="`regoin`, which is not a field of `match`"):
        app.receiver("stray", channel="c", match={"region": "DE"}, skip_if_missing=["regoin"])


class Address(BaseModel, extra="forbid"):
    post_code: str = Field(alias="postCode")


class Parcel(BaseModel):
    to: Address


def test_a_match_on_a_field_that_the_payloads_type_forbids_is_refused():
    def handler(message: Message[Parcel]): ...

    App().receiver("r", channel="c", match={"to.postCode": "1", "undeclared": 1})(handler)
    for field in "to.postcode", "to.region.name":
        with pytest.raises(InvalidError, match=f"`{field}`, which the type of its payload forbids"):
            App().receiver("r", channel="c", match={field: "1"})(handler)
