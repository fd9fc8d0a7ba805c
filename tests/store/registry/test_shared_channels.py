"""Two departments that pick one channel name share nothing until the channel's own says so."""

from types import SimpleNamespace

import pytest
from support.rollouts import Fleet, no_offsets

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.errors import ConflictError
from anabranch.schemas.registry.models import ChannelSpec, ReceiverSpec
from anabranch.schemas.registry.rollouts import VersionMove
from anabranch.sdk import App
from anabranch.services.worker.registering import register_app
from anabranch.store.access import users
from anabranch.store.registry import channels, receivers, rollouts

THEIRS = ReceiverSpec(channel="c", department="sales")


@pytest.fixture
async def fleet(database):
    await receivers.register(database, PLATFORM, "ours", ReceiverSpec(channel="c"), no_offsets, "worker")
    await users.add_department(database, "sales")
    return Fleet(database)


async def test_a_worker_cannot_read_another_departments_channel_until_it_is_shared(fleet):
    with pytest.raises(ConflictError, match="channel 'c' belongs to the department 'default', not to 'sales'"):
        await fleet.start("theirs", THEIRS)
    assert (await receivers.destinations(fleet.database, ["c"]))["c"].receivers == ["ours"]

    await channels.put(fleet.database, PLATFORM, "c", ChannelSpec(shared=True))
    await fleet.start("theirs", THEIRS)
    assert sorted((await receivers.destinations(fleet.database, ["c"]))["c"].receivers) == ["ours", "work"]


async def test_a_receiver_that_an_admin_moved_keeps_its_channel(fleet):
    await fleet.start("before", ReceiverSpec(channel="c"))
    assert await channels.closed_to(fleet.database, {"sales"}) == {"c": "default"}
    await rollouts.move(fleet.database, PLATFORM, VersionMove(kind="receiver", name="work"), "sales")
    await fleet.start("after", THEIRS)
    assert await channels.closed_to(fleet.database, {"sales"}) == {}


@pytest.mark.parametrize(
    ("name", "options", "refusal"),
    [("theirs", {"channel": "c", "department": "sales"}, "belongs to"), ("ours", {"channel": "d"}, "retire it")],
)
async def test_a_worker_that_is_refused_a_channel_changes_nothing(fleet, name, options, refusal):
    await fleet.start("old", ReceiverSpec(channel="c", concurrency=1))
    app = App()
    app.receiver("work", channel="c", concurrency=2)(lambda message: None)
    app.receiver(name, **options)(lambda message: None)
    with pytest.raises(ConflictError, match=refusal):
        await register_app(SimpleNamespace(database=fleet.database), app, "new", [], "worker")
    assert len((await fleet.rollout("receiver")).versions) == 1
