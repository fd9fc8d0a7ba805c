"""What each process of a deployment spends on some work."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable

import psutil

from anabranch.services.local.deployment import Deployment


def _usage(deployment: Deployment) -> tuple[Counter[str], Counter[str]]:
    """Each process's CPU seconds, with its children's, and its resident megabytes."""
    seconds, memory = Counter(), Counter()
    for child in deployment.processes.children:
        parent = psutil.Process(child.process.pid)
        memory[child.name] = parent.memory_info().rss / 1e6
        seconds[child.name] = sum(parent.cpu_times()[:4]) + sum(sum(each.cpu_times()[:2]) for each in parent.children())
    seconds["clients"] = sum(os.times()[:4])
    return seconds, memory


async def report(deployment: Deployment, title: str, work: Awaitable[object], per: float) -> object:
    """Prints the CPU seconds divided by `per`, and the most memory seen."""
    before, task, peaks = _usage(deployment)[0], asyncio.ensure_future(work), Counter()
    while not (await asyncio.wait([task], timeout=1))[0]:
        peaks |= _usage(deployment)[1]
    spent = _usage(deployment)[0] - before
    print(f"{title}: " + ", ".join(f"{name} {seconds / per:.1f}" for name, seconds in spent.items()))
    if sizes := [f"{name} {size:.0f}" for name, size in peaks.items() if name != "PostgreSQL"]:
        print(f"  and MB at most: {', '.join(sizes)}", flush=True)
    return task.result()
