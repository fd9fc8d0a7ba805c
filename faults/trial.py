"""What follows the faults: a proof that each copy of each service works, and the wait for all work to end."""

import asyncio
import time
from functools import partial

from faults.evidence import Evidence, gather, outside_keys, unread
from faults.ledger import OBSERVED
from faults.load import Load
from faults.rig import Rig, eventually

_UNFINISHED = """
    select exists (select from anabranch.main_jobs where finished is null)
        or exists (select from anabranch.sources where finished is null)
        or exists (select from anabranch.tasks where open) or exists (select from anabranch.outbox)
        or exists (select from anabranch.follow_ups where pending)
        or exists (select from anabranch.resource_states where status in ('new', 'in_progress'))
        or exists (select from anabranch.gaps where reader <> '' and repeats_checked <> noticed)
"""
_IN_WINDOWS = "select coalesce(sum(children), 0) from anabranch.sources where channel = $1"
_ENDED = "select from anabranch.main_jobs where root = $1 and status::text = $2"
_FIRED = "select from anabranch.firings where recorded > $1"


async def probe(load: Load, seconds: float) -> list[str]:
    """Asks something new of every kind of service, and returns what was not done in time."""
    rig, since = load.rig, int(time.time() * 1e6)
    try:
        async with asyncio.timeout(seconds):
            tree = await load.start_tree("restartable", 40, [])
            unwanted = await load.call(lambda client: client.start("tick", {"trigger": ""}, robot="no", valid_for=0.1))
    except TimeoutError:
        return ["answer a request"]
    signs = {
        "finish a tree": partial(rig.query, _ENDED, int(tree, 16), "done"),
        "expire a job": partial(rig.query, _ENDED, int(unwanted.id, 16), "expired"),
        "fire a trigger": partial(rig.query, _FIRED, since),
    }
    seen = await asyncio.gather(*(eventually(sign, seconds) for sign in signs.values()))
    return [what for what, done in zip(signs, seen, strict=True) if not done]


async def prove_each_copy(load: Load, seconds: float) -> None:
    """Freezes one copy of every service while the other must do everything, and then the other way round."""
    rig = load.rig
    for copy, client in enumerate(rig.clients, 1):
        with rig.frozen(*(name for name in rig.names if not name.endswith(f"-{copy}"))), load.only(client):
            for what in await probe(load, seconds):
                rig.ledger.note("broken", f"the services numbered {copy} did not {what}")


async def settle(load: Load, seconds: float) -> Evidence:
    """Waits until nothing is unfinished and nothing changes, or the time is up."""
    rig, size = load.rig, 0

    async def quiet() -> bool:
        nonlocal size
        await load.work_on_resources(1000)
        await asyncio.sleep(1)
        before, size = size, (rig.folder / "ledger").stat().st_size
        return before == size and not (await rig.query(_UNFINISHED))[0][0] and not await _unread(rig)

    stuck = [] if await eventually(quiet, seconds) else ["the work did not come to an end", *await _unread(rig)]
    for what in *rig.crashes, *stuck:
        rig.ledger.note("broken", what)
    return await gather(rig)


async def _unread(rig: Rig) -> list[str]:
    """A source whose publisher died is final at once, so only Kafka knows whether its messages are all handled."""
    stored = {row["partition"]: row["next_offset"] for row in await rig.query("table anabranch.rollup_offsets")}
    untracked = len(await asyncio.to_thread(outside_keys, rig)) - (await rig.query(_IN_WINDOWS, OBSERVED))[0][0]
    behind = [f"{untracked} records of the existing topic are in no window"] if untracked > 0 else []
    return behind + await asyncio.to_thread(unread, rig, stored)
