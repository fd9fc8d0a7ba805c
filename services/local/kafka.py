"""One Apache Kafka broker on loopback, which is its own KRaft controller."""

import secrets
import signal
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from .processes import Child, Processes
from .toolchain import Toolchain

# A small heap and the quick compiler: this broker shares a laptop with everything else.
JAVA_OPTIONS = ["-Xms256m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
PROPERTIES = """\
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
advertised.listeners=PLAINTEXT://127.0.0.1:{port}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller_port}
log.dirs=kafka
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
"""


def start_kafka(
    tools: Toolchain, processes: Processes, folder: Path, port: int, controller_port: int, *, keep_data: bool
) -> Child:
    log = folder / "kafka.log"
    (folder / "kafka.properties").write_text(PROPERTIES.format(port=port, controller_port=controller_port))
    java = [tools.program("java"), *JAVA_OPTIONS, "-cp", tools.classpath]
    if not (folder / "kafka" / "meta.properties").exists():
        cluster = f"{secrets.token_hex(11)[:21]}A"  # 16 bytes in base64, never starting with a dash
        command = [*java, "kafka.tools.StorageTool", "format", "--cluster-id", cluster, "--config", "kafka.properties"]
        processes.run("Kafka's storage tool", command, log, cwd=folder)
    stop_signal = signal.SIGTERM if keep_data else signal.SIGKILL
    return processes.start("Kafka", [*java, "kafka.Kafka", "kafka.properties"], log, stop_signal, cwd=folder)


def kafka_ready(port: int) -> bool:
    admin = AdminClient({"bootstrap.servers": f"127.0.0.1:{port}", "log_level": 0})
    try:
        return bool(admin.list_topics(timeout=0.3).brokers)
    except KafkaException:
        return False
