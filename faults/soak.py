"""`make soak`: a steady load with short retention, and then a great backlog."""

import argparse
import asyncio
import sys
import time
from statistics import mean
from typing import NamedTuple

import psutil

from anabranch.services.local.stack import Stack, local_stack
from faults.load import Load
from faults.rig import Rig, eventually

RETENTION_SECONDS = 60
USUAL_BACKLOG = 30_000
"""A minute of the steady load. The API's limit is set to ten times this."""

_SIZES = """
    select relname, pg_total_relation_size(relid) / 1e6 from pg_stat_user_tables where schemaname = 'anabranch'
"""
_ENDED = "select coalesce(sum(done + failed), 0) from anabranch.activity"
_OPEN = "select count(*) from anabranch.main_jobs where finished is null and flow <> 'tick'"


class Sample(NamedTuple):
    at: float
    ended: int
    memory: dict[str, float]
    tables: dict[str, float]


async def sample(rig: Rig) -> Sample:
    memory = {name: psutil.Process(each.process.pid).memory_info().rss / 1e6 for name, each in rig.children.items()}
    tables = {name: float(size) for name, size in await rig.query(_SIZES)}
    now = Sample(time.monotonic(), (await rig.query(_ENDED))[0][0], memory, tables)
    largest = ", ".join(f"{name} {tables[name]:.1f}" for name in sorted(tables, key=tables.__getitem__)[:-6:-1])
    sizes = ", ".join(f"{name} {size:.0f}" for name, size in memory.items())
    print(f"{now.ended:,} subjobs; MB: {sizes}; tables {sum(tables.values()):.1f} ({largest})", flush=True)
    return now


def judge_steadiness(samples: list[Sample]) -> list[str]:
    """Compares the last third of the run with the second. The first is for warming up."""
    third = len(samples) // 3
    parts = samples[third : 2 * third + 1], samples[2 * third :]
    rates = [(part[-1].ended - part[0].ended) / (part[-1].at - part[0].at) for part in parts]
    tables = [mean(sum(each.tables.values()) for each in part) for part in parts]
    print(f"subjobs a second: {rates[0]:.0f}, then {rates[1]:.0f}; tables: {tables[0]:.1f} MB, then {tables[1]:.1f}")
    problems = ["the rate sagged"] * (rates[1] < 0.9 * rates[0]) + ["the tables grew"] * (tables[1] > 1.2 * tables[0])
    for name in samples[0].memory:
        before, after = (mean(each.memory[name] for each in part) for part in parts)
        print(f"{name}: {before:.0f} MB, then {after:.0f}")
        problems += [f"the memory of {name} grew"] * (after > 1.1 * before)
    return problems


async def judge_backlog(rig: Rig, load: Load) -> list[str]:
    """Pauses the receivers and starts trees until the API refuses. What it accepted must end once they go on."""

    async def pause(paused: bool) -> None:
        for name in "crm", "erp", "archive":
            await load.call(lambda client, name=name: client.change_receiver(name, paused=paused))

    async def drained() -> bool:
        return not (await rig.query(_OPEN))[0][0]

    await pause(True)
    samples, trees = list[Sample](), 0
    starting = None
    while not load.refusals[429] and trees < 100:
        starting = asyncio.create_task(load.start_tree("restartable", USUAL_BACKLOG // 6, []))
        await asyncio.sleep(2)
        trees += 1
        samples.append(await sample(rig))
    await pause(False)
    await asyncio.gather(*filter(None, [starting]))
    problems = [] if load.refusals[429] else ["the API never refused"]
    problems += [] if await eventually(drained, 600) else ["accepted jobs did not end"]
    print(f"the API refused at a backlog of {(trees - 1) * USUAL_BACKLOG // 2:,}; refusals: {dict(load.refusals)}")
    # A worker's windows and prefetch fill first, and are bounded.
    for name in samples[0].memory:
        half, full = samples[len(samples) // 2].memory[name], samples[-1].memory[name]
        print(f"{name}: {half:.0f} MB at half the backlog, and {full:.0f} at all of it")
        problems += [f"the memory of {name} grew with the backlog"] * (full > 1.2 * half)
    return problems + [f"the API answered {status}" for status in load.refusals.keys() - {429, 503}]


async def soak(stack: Stack, minutes: float) -> list[str]:
    settings = {"kafka": stack.kafka, "database": stack.database, "topic_prefix": "soak"}
    settings |= {"retention_days": RETENTION_SECONDS / 86_400, "max_backlog": 10 * USUAL_BACKLOG}
    async with Rig(stack.folder, settings, copies=1).running() as rig:
        load, samples = Load(rig, 1, USUAL_BACKLOG / 60, 500), list[Sample]()
        async with load.running(retention_seconds=RETENTION_SECONDS):
            for _ in range(60):
                await asyncio.sleep(minutes)
                samples.append(await sample(rig))
        return judge_steadiness(samples) + await judge_backlog(rig, load) + rig.crashes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    minutes = parser.parse_args().minutes
    with local_stack() as stack:
        problems = asyncio.run(soak(stack, minutes))
    sys.exit("\n".join(problems) or print("It held."))


if __name__ == "__main__":
    main()
