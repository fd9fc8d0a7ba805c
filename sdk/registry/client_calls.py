"""The client's calls for flows and their states, receivers and channels."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack

from ...schemas.jobs.state import FlowState
from ...schemas.paging import Page
from ...schemas.registry.models import Adopted, Channel, Flow, Receiver
from ...schemas.registry.rollouts import Rollout, Versioned
from ...schemas.topics.models import TopicInfo
from ..options import ChannelOptions, FlowOptions, ReceiverChangeOptions, ReceiverOptions
from ..transport import Repeat, Transport


class RegistryCalls(Transport):
    async def flows(self) -> list[Flow]:
        """Returns the active version of every flow that the caller can see."""
        return await self._all(Flow, "flows")

    async def flow(self, name: str) -> Flow:
        """Returns a flow's active version. Raises `FlowNotFoundError` if there is no such flow."""
        return await self._ask(Flow, "GET", "flows", name)

    async def put_flow(self, name: str, **spec: Unpack[FlowOptions]) -> Flow:
        """Registers a flow that an ESB or a robot runs, and makes these settings its active version.

        Jobs that exist keep their version. Raises `ForbiddenError` if anybody but an admin gives a `url`.
        """
        return await self._ask(Flow, "PUT", "flows", name, body=spec)

    async def flow_versions(self, name: str) -> list[Flow]:
        """Returns every version of a flow. Raises `FlowNotFoundError` if there is no such flow."""
        return await self._all(Flow, "flows", name, "versions")

    async def activate_flow(self, name: str, version: int) -> Flow:
        """Makes a version of a flow the active one, and returns it. Raises `NotFoundError` if there is none."""
        body = {"version": version}
        return await self._ask(Flow, "POST", "flows", name, "activate", body=body, repeat=Repeat.HARMLESS)

    async def rollout(self, kind: Versioned, name: str) -> Rollout:
        """Returns the versions of a flow, a receiver or a pipeline, with the robots that have each.

        Raises `NotFoundError` if the name is unknown.
        """
        return await self._ask(Rollout, "GET", f"{kind}s", name, "rollout")

    async def activate(self, kind: Versioned, name: str, version: int, *, hold: bool = True) -> None:
        """Makes a version active, which also confirms a fallback to it.

        With `hold`, it stays active until a worker brings a new version. Raises `NotFoundError` if the name or the
        version is unknown.
        """
        body = {"version": version, "hold": hold}
        await self._call("POST", f"{kind}s", name, "activate", body=body, repeat=Repeat.HARMLESS)

    async def move(self, kind: Versioned | Literal["channel"], name: str, department: str) -> None:
        """Gives a flow, a receiver, a pipeline or a channel to another department.

        Only an admin may, and jobs that exist stay where they are. Raises `NotFoundError` if a name is unknown.
        """
        body = {"kind": kind, "name": name}
        await self._call("POST", "departments", department, "move", body=body, repeat=Repeat.HARMLESS)

    async def remove_flow(self, name: str) -> None:
        """Removes a flow, so that it can no longer be started. Raises `FlowNotFoundError` if there is no such flow."""
        await self._call("DELETE", "flows", name)

    async def flow_state(self, flow: str, *, key: str | None = None) -> FlowState:
        """Returns what the flow's next job with this concurrency key will find in `job.state`.

        Raises `FlowNotFoundError` if there is no such flow.
        """
        return await self._ask(FlowState, "GET", "flows", flow, "state", query={"key": key})

    async def flow_states(self, flow: str) -> list[FlowState]:
        """Returns the state of each key that has one. Raises `FlowNotFoundError` if there is no such flow."""
        return await self._all(FlowState, "flows", flow, "states")

    async def put_flow_state(
        self, flow: str, value: Mapping[str, Any], *, key: str | None = None, version: int | None = None
    ) -> FlowState:
        """Replaces a flow's state. Jobs that have read the earlier one no longer save theirs.

        With `version`, it raises `ConflictError` if the state has changed since it had that version. Raises
        `FlowNotFoundError` if there is no such flow.
        """
        body = {"key": key, "value": value, "version": version}
        return await self._ask(FlowState, "PUT", "flows", flow, "state", body=body)

    async def receivers(self) -> list[Receiver]:
        """Returns every receiver that the caller can see."""
        return await self._all(Receiver, "receivers")

    async def receiver(self, name: str) -> Receiver:
        """Returns a receiver's settings and state. Raises `ReceiverNotFoundError` if there is no such receiver."""
        return await self._ask(Receiver, "GET", "receivers", name)

    async def put_receiver(self, name: str, *, channel: str, **settings: Unpack[ReceiverOptions]) -> Receiver:
        """Registers a receiver that is called over HTTP, reads Kafka itself or is observed, or replaces its settings.

        A new receiver starts at the channel's end, and every later tree waits for it. Raises `ForbiddenError` if
        anybody but an admin gives a `url` or a `group`.
        """
        return await self._ask(Receiver, "PUT", "receivers", name, body={"channel": channel, **settings})

    async def change_receiver(self, name: str, **change: Unpack[ReceiverChangeOptions]) -> Receiver:
        """Pauses or resumes a receiver, or overrides its rate limit.

        Raises `ReceiverNotFoundError` if there is no such receiver.
        """
        return await self._ask(Receiver, "PATCH", "receivers", name, body=change)

    async def retire_receiver(self, name: str) -> None:
        """Retires a receiver. Whatever waits for it ends as `aborted`.

        Raises `ReceiverNotFoundError` if there is no such receiver.
        """
        await self._call("DELETE", "receivers", name)

    async def channels(self) -> list[Channel]:
        """Returns every channel that the caller can see."""
        return await self._all(Channel, "channels")

    async def channel(self, name: str) -> Channel:
        """Returns a channel's settings. Raises `NotFoundError` if there is no such channel."""
        return await self._ask(Channel, "GET", "channels", name)

    async def remove_channel(self, name: str) -> None:
        """Forgets a channel's settings. Only an admin may. Raises `ConflictError` while it has a receiver."""
        await self._call("DELETE", "channels", name)

    async def topic(self, name: str) -> TopicInfo:
        """Returns any topic of the cluster, with the consumer groups that read it.

        Only an admin may. Raises `InvalidError` if Kafka has no such topic.
        """
        return await self._ask(TopicInfo, "GET", "topics", name)

    async def put_channel(self, name: str, **spec: Unpack[ChannelOptions]) -> Channel:
        """Creates a channel, or changes the settings that are given.

        Raises `ForbiddenError` if anybody but an admin changes its `topic`, and `ConflictError` if it has a receiver.
        """
        return await self._ask(Channel, "PUT", "channels", name, body=spec)

    async def adopt(self, channel: str, places: Iterable[tuple[int, int]]) -> list[Adopted]:
        """Tells an outside consumer what to report the plain record at each partition and offset under.

        Raises `NotFoundError` for an unknown channel, and `ConflictError` if the channel does not adopt plain records.
        """
        body = [{"partition": partition, "offset": offset} for partition, offset in places]
        return (
            await self._ask(Page[Adopted], "POST", "channels", channel, "adopt", body=body, repeat=Repeat.SAME_ANSWER)
        ).items
