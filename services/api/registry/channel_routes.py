"""Routes for channels, and for the existing topics that they may be given."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body

from ....schemas.errors import ConflictError, InvalidError, UnreachableError
from ....schemas.limits import PAGE_ITEMS, Name, TopicName
from ....schemas.paging import Page
from ....schemas.registry.models import Adopted, Channel, ChannelSpec, RecordPlace
from ....schemas.topics.models import TopicInfo
from ....store.jobs import adoption
from ....store.registry import channels
from ....streams.admin.existing import check_topic, describe_topic
from ..bodies import JsonRoute
from ..permissions import Admin, Operator, Paged, Reader, Reporter
from ..state import State

router = APIRouter(route_class=JsonRoute, tags=["registry"])


@router.get("/channels")
async def list_channels(state: State, caller: Reader, paging: Paged) -> Page[Channel]:
    known = [each for each in await channels.all_channels(state.database) if caller.sees(each.department)]
    return paging.by_name(known, lambda channel: channel.name)


@router.get("/channels/{name}")
async def read_channel(state: State, caller: Reader, name: Name) -> Channel:
    return await channels.read(state.database, caller, name)


@router.put("/channels/{name}")
async def put_channel(state: State, caller: Operator, name: Name, spec: ChannelSpec) -> Channel:
    """What the body leaves out stays as it is. Only an admin can change `topic`, and only while it has no receiver."""
    known = await channels.find(state.database, name)
    if spec.topic and spec.topic != (known and known.topic):
        channels.check_topic_changer(caller)
        await asyncio.to_thread(check_topic, state.platform.cluster, spec.topic)
    if "registry" in (spec.format, spec.key_format):
        try:
            _ = state.platform.formats.registry
        except UnreachableError as error:
            raise InvalidError(str(error)) from None
    return await channels.put(state.database, caller, name, spec)


@router.delete("/channels/{name}", status_code=204)
async def remove_channel(state: State, caller: Admin, name: Name) -> None:
    """Forgets the settings of a channel that has no receiver. Its topic and its jobs stay."""
    await channels.remove(state.database, caller, name)


@router.post("/channels/{name}/adopt")
async def adopt_records(
    state: State, caller: Reporter, name: Name, places: Annotated[list[RecordPlace], Body(max_length=PAGE_ITEMS)]
) -> Page[Adopted]:
    """For an outside consumer: what to report each plain record under. The same record always gets the same."""
    await channels.read(state.database, caller, name)
    trees = await adoption.adopt(state.database, name, [(place.partition, place.offset) for place in places])
    if trees is None:
        raise ConflictError(f"channel {name!r} does not adopt plain records")
    return Page(items=trees, next=None)


@router.get("/topics/{name}")
async def read_topic(state: State, caller: Admin, name: TopicName) -> TopicInfo:
    """Any topic of the cluster, with the consumer groups that read it."""
    return await asyncio.to_thread(describe_topic, state.platform.cluster, name)
