"""Runs Anabranch and its peers in turn on one local Kafka and PostgreSQL, and prints the ratios."""

import argparse
import statistics
from collections import defaultdict
from pathlib import Path

import floor
import ours
import peer_pgqueuer
import uvloop

from anabranch.sdk import Client
from anabranch.services.local.deployment import Deployment, deploy

OURS = "Anabranch, wide fan-out"


async def compare(deployment: Deployment, size: int, rounds: int) -> None:
    url, token, kafka, database = deployment.variables.values()
    rates = defaultdict(list)
    async with Client(url, token) as client:
        await ours.wide_fan_out(client, database, size // 5)  # The broker's JVM starts cold, for everyone.
        latency = await ours.idle_latency(client)
        for number in range(1, rounds + 1):
            rates[OURS].append(await ours.wide_fan_out(client, database, size))
            whole, drain = await peer_pgqueuer.jobs_per_second(database, size // 3)
            rates["PgQueuer, enqueue and drain"].append(whole)
            rates["PgQueuer, drain alone"].append(drain)
            rates["The bare loop"].append(await floor.subjobs_per_second(kafka, database, size))
            print(f"round {number}: " + "; ".join(f"{name} {each[-1]:,.0f}/s" for name, each in rates.items()))

    print(f"\n{'':32}{'median per s':>14}{'ours / this':>14}   by round")
    for name, each in rates.items():
        ratios = [mine / theirs for mine, theirs in zip(rates[OURS], each, strict=True)]
        by_round = " ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"{name:32}{statistics.median(each):14,.0f}{statistics.median(ratios):14.2f}   {by_round}")
    print(f"\nA tree of one message on an idle system: {latency:.1f} ms at the median")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=300_000, help="subjobs per round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with deploy(None, str(Path(__file__).with_name("fan_out_app.py"))) as deployment:
        uvloop.run(compare(deployment, arguments.size, arguments.rounds))


if __name__ == "__main__":
    main()
