"""The client's calls for a robot that runs its jobs without `anabranch worker`."""

from collections.abc import Mapping, Sequence
from typing import Unpack
from uuid import uuid4

from ...schemas.kafka.events import FinalStatus
from ...schemas.registry.robots import Assignments, HeartbeatReply, RobotInfo
from ..options import FinishOptions
from ..transport import Repeat, Transport


class RobotCalls(Transport):
    async def robots(self) -> list[RobotInfo]:
        """Returns the robots that the caller can see, Python workers among them."""
        return await self._all(RobotInfo, "robots")

    async def register_robot(
        self, name: str, *, flows: Sequence[str], groups: Sequence[str] = (), versions: Mapping[str, int] | None = None
    ) -> None:
        """Registers a robot as the caller's own, with the flows that it can run.

        `versions` has the version that it runs of each flow. It gets every version of a flow that is left out.
        """
        body = {"flows": flows, "groups": groups, "versions": dict(versions or {})}
        await self._call("PUT", "robots", name, body=body)

    async def heartbeat(self, robot: str, running: Sequence[str] = ()) -> list[str]:
        """Renews the leases of the `running` roots, and returns those that must stop.

        Raises `NotFoundError` if the robot is not registered.
        """
        path, body = ("robots", robot, "heartbeat"), {"running": running}
        return (await self._ask(HeartbeatReply, "POST", *path, body=body, repeat=Repeat.SAME_ANSWER)).stop

    async def take_jobs(
        self, robot: str, count: int = 1, *, wait: float = 0, idempotency_key: str | None = None
    ) -> Assignments:
        """Leases up to `count` waiting main jobs to the robot, the highest priority first.

        It returns no items if none comes within `wait` seconds. Raises `NotFoundError` if the robot is not registered.
        """
        body = {"count": count, "wait": wait}
        return await self._ask(
            Assignments, "POST", "robots", robot, "take", body=body, idempotency_key=idempotency_key or uuid4().hex
        )

    async def finish_job(
        self, robot: str, root: str, *, status: FinalStatus = "done", sources: int = 0, **report: Unpack[FinishOptions]
    ) -> None:
        """Reports how a job's own work ended, and how many `sources` it opened.

        Raises `LeaseLostError` if the robot no longer holds the job. The report does not count then.
        """
        body = {"root": root, "status": status, "sources": sources, **report}
        await self._call("POST", "robots", robot, "finish", body=body, idempotency_key=uuid4().hex)
