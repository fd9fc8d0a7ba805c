"""Apache Kafka on loopback: one broker or several, each of them also a KRaft controller."""

import secrets
import signal
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from .processes import Processes, Server
from .toolchain import Toolchain

# A small heap and the quick compiler: this broker shares a laptop with everything else.
JAVA_OPTIONS = ["-Xms256m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
PROPERTIES = """\
process.roles=broker,controller
node.id={node}
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
advertised.listeners=PLAINTEXT://127.0.0.1:{port}
controller.listener.names=CONTROLLER
controller.quorum.voters={voters}
log.dirs={name}
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
offsets.topic.num.partitions=1
offsets.topic.replication.factor={replicas}
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor={replicas}
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
"""


def start_kafka(
    tools: Toolchain, processes: Processes, folder: Path, ports: Sequence[int], *, keep_data: bool
) -> list[Server]:
    """`ports` has two for each broker: its clients', then its controller's."""
    nodes = list(enumerate(zip(ports[::2], ports[1::2], strict=True), 1))
    shared = {"voters": ",".join(f"{node}@127.0.0.1:{port}" for node, (_, port) in nodes), "replicas": len(nodes)}
    java = [tools.program("java"), *JAVA_OPTIONS, "-cp", tools.classpath]
    cluster = f"{secrets.token_hex(11)[:21]}A"  # 16 bytes in base64, never starting with a dash
    stop_signal = signal.SIGTERM if keep_data else signal.SIGKILL
    brokers: list[Server] = []
    for node, (port, controller_port) in nodes:
        name = f"kafka-{node}" if node > 1 else "kafka"
        log, file = folder / f"{name}.log", f"{name}.properties"
        properties = PROPERTIES.format(node=node, name=name, port=port, controller_port=controller_port, **shared)
        (folder / file).write_text(properties)
        if not (folder / name / "meta.properties").exists():
            command = [*java, "kafka.tools.StorageTool", "format", "--cluster-id", cluster, "--config", file]
            processes.run("Kafka's storage tool", command, log, cwd=folder)
        launch = partial(processes.start, name.title(), [*java, "kafka.Kafka", file], log, stop_signal, cwd=folder)
        brokers.append(Server(launch, partial(kafka_ready, port, len(nodes))))
    return brokers


def kafka_ready(port: int, brokers: int) -> bool:
    admin = AdminClient({"bootstrap.servers": f"127.0.0.1:{port}", "log_level": 0})
    try:
        return len(admin.list_topics(timeout=0.3).brokers) == brokers
    except KafkaException:
        return False
