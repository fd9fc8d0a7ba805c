"""Wide fan-out with handlers as people write them, beside FastStream with the same handlers and no tracking."""

import argparse
import asyncio
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

import ours
import tree_peers
import uvloop

from anabranch.sdk import Client
from anabranch.services.local.deployment import Deployment, deploy

CHANNELS = {
    "realistic": "A type, a log line and a result",
    "skipping": "The same, half of them skipped",
    "failing": "The same, 1% of them failing",
    "wide": "Handlers that do nothing",
}
CLIENTS = {"confluent": "FastStream on confluent-kafka", "kafka": "FastStream on aiokafka"}


def faststream(kafka: str, client: str, calls: int) -> float:
    command = [tree_peers.HOME / "python/bin/python", "on_faststream.py", kafka, client, str(calls)]
    return float(subprocess.check_output(command, cwd=tree_peers.SCRIPTS, timeout=240))


async def compare(deployment: Deployment, size: int, rounds: int) -> None:
    url, token, kafka, database = deployment.variables.values()
    rates, sizes = defaultdict(list), defaultdict(list)
    async with Client(url, token) as client:
        await ours.wide_fan_out(client, database, size // 5, "realistic")  # The broker's JVM starts cold.
        for _ in range(rounds):
            for channel, title in CHANNELS.items():
                before = await ours.stored_bytes(database)
                rates[title].append(await ours.wide_fan_out(client, database, size, channel))
                sizes[title].append((await ours.stored_bytes(database) - before) / size)
            for name, title in CLIENTS.items():
                rates[title].append(await asyncio.to_thread(faststream, kafka, name, size // 5))
    peer = rates[max(CLIENTS.values(), key=lambda title: statistics.median(rates[title]))]
    print(f"{'':34}{'median per s':>14}{'bytes each':>12}{'/ the faster':>14}   by round")
    for title, each in rates.items():
        ratios = [mine / theirs for mine, theirs in zip(each, peer, strict=True)]
        stored, by_round = statistics.mean(sizes[title] or [0]), " ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"{title:34}{statistics.median(each):14,.0f}{stored:12.0f}{statistics.median(ratios):14.2f}   {by_round}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=300_000, help="our subjobs per round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, app = parser.parse_args(), str(Path(__file__).with_name("apps") / "realistic_app.py")
    tree_peers.install()
    with deploy(None, app, quiet=True) as deployment:
        deployment.wait_for(deployment.launch("second-worker", "worker", app, quiet=True))  # FastStream has two too.
        uvloop.run(compare(deployment, arguments.size, arguments.rounds))


if __name__ == "__main__":
    main()
