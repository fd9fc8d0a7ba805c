"""Runs job trees on Anabranch and on its peers in turn, and prints each peer's figures and our ratio to them."""

import argparse
import asyncio
import statistics
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path

import chart
import floor
import ours
import peer_pgqueuer
import tree_peers
import uvloop

from anabranch.sdk import Client
from anabranch.services.local.deployment import Deployment, deploy

OURS, BARE = "Anabranch", "The bare loop"
TITLES = {"wide": "Wide fan-out, subjobs/s", "small": "Small trees, trees/s", "latency": "One small tree when idle, ms"}


async def compare(deployment: Deployment, size: int, rounds: int, peers: list[str], svg: Path | None) -> None:
    url, token, kafka, database = deployment.variables.values()
    figures = {work: defaultdict(list) for work in TITLES}
    waiting = []

    async def alone(work: Callable[..., Awaitable[float]], *arguments: object) -> float:
        await ours.settle(database)
        return await work(client, *arguments)

    async with Client(url, token) as client:
        await ours.wide_fan_out(client, database, size // 5)  # The broker's JVM starts cold, for everyone.
        for number in range(1, rounds + 1):
            found = {
                OURS: {
                    "latency": await alone(ours.idle_latency),
                    "small": await alone(ours.small_trees, size // 60),
                    "wide": await alone(ours.wide_fan_out, database, size),
                }
            }
            waiting.append(await alone(ours.waiting_handlers, size // 3))
            await ours.settle(database)
            whole, drain = await peer_pgqueuer.jobs_per_second(database, size // 3)
            found |= {
                "PgQueuer (flat), enqueue and drain": {"wide": whole},
                "PgQueuer (flat), drain alone": {"wide": drain},
            }
            found[BARE] = {"wide": await floor.subjobs_per_second(kafka, database, size)}
            for peer in peers:
                found[peer] = await asyncio.to_thread(tree_peers.run, deployment, peer)
            for name, each in found.items():
                for work, figure in each.items():
                    figures[work][name].append(figure)
            print(f"round {number} of {rounds} is over", flush=True)

    for work, title in TITLES.items():
        print(f"\n{title:38}{'median':>10}{'ours / this':>13}   by round")
        for name, each in figures[work].items():
            ratios = [mine / theirs for mine, theirs in zip(figures[work][OURS], each, strict=True)]
            by_round = " ".join(f"{ratio:.2f}" for ratio in ratios)
            print(f"{name:38}{statistics.median(each):10,.1f}{statistics.median(ratios):13.2f}   {by_round}")
    if svg:
        medians = {
            title: {name: statistics.median(each) for name, each in figures[work].items() if name != BARE}
            for work, title in TITLES.items()
        }
        svg.write_text(chart.draw(medians, OURS))
    rate = statistics.median(waiting)
    print(f"\nHandlers that wait 20 ms, 500 at once, on 1,000 keys: {rate:,.0f}/s, {rate / 25_000:.0%} of the limit")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=300_000, help="our subjobs per round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=list(tree_peers.PEERS), choices=list(tree_peers.PEERS))
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the medians in")
    arguments = parser.parse_args()
    if arguments.peers:
        tree_peers.install()
    app, waiting_app = (str(Path(__file__).with_name("apps") / f"{name}_app.py") for name in ("fan_out", "waiting"))
    with deploy(None, app, quiet=True) as deployment:
        for name, each in ("second-worker", app), ("waiting-worker", waiting_app):  # The peers have two as well.
            deployment.wait_for(deployment.launch(name, "worker", each, quiet=True))
        uvloop.run(compare(deployment, arguments.size, arguments.rounds, arguments.peers, arguments.chart))


if __name__ == "__main__":
    main()
