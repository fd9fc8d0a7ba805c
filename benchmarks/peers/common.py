"""What the Python peers share. Each takes a server's address and two sizes, and prints three figures."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "apps"))

from workload import MESSAGES, RECEIVERS, SOURCES, SUBJOBS_PER_TREE, payload

__all__ = ["RECEIVERS", "measure", "payload", "workers"]


@contextmanager
def workers(*command: str, count: int = 2) -> Iterator[None]:
    started = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(count)]
    try:
        yield
    finally:
        for each in started:
            each.terminate()
        for each in started:
            each.wait()


async def measure(run: Callable[[int, int, int], Awaitable[object]]) -> None:
    """`run(trees, sources, messages)` returns when every root has ended."""

    async def seconds(*shape: int) -> float:
        began = time.perf_counter()
        await run(*shape)
        return time.perf_counter() - began

    wide, small = map(int, sys.argv[2:4])
    await run(10, 1, 5)
    figures = {"wide": wide * SUBJOBS_PER_TREE / await seconds(wide, SOURCES, MESSAGES)}
    figures["small"] = small / await seconds(small, 1, 1)
    times = []
    for _ in range(20):
        time.sleep(0.05)
        times.append(await seconds(1, 1, 1))
    print(json.dumps(figures | {"latency": statistics.median(times) * 1000}))
