"""Runs Apache Kafka, as one KRaft node, and its command-line tools."""

import base64
import subprocess
import uuid
from collections.abc import Sequence
from pathlib import Path

from .broker import Broker, Settings
from .host import KAFKA_3, KAFKA_4, REPO, kafka_jars

# These favour a short life over peak speed; a benchmark passes its own.
QUICK_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")


def java(
    *arguments: object,
    version: str = KAFKA_4,
    jvm_options: Sequence[str] = QUICK_JVM,
    class_path: Sequence[object] = (),
    jars: Path | None = None,
) -> list[str]:
    """The command that runs a class or a source file with Kafka's jars, logging to stderr.

    `jars` is a folder to take in place of those.
    """
    logging = [
        f"-Dlog4j.configuration={(REPO / 't/java/log4j.properties').as_uri()}"
        if version == KAFKA_3
        else f"-Dlog4j2.configurationFile={REPO / 't/java/log4j2.properties'}"
    ]
    classes = ["-cp", ":".join(map(str, [(jars or kafka_jars(version)) / "*", *class_path]))]
    return ["java", *jvm_options, *logging, *classes, *map(str, arguments)]


def new_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class Kafka(Broker):
    def __init__(
        self,
        settings: Settings | None = None,
        *,
        version: str = KAFKA_4,
        jvm_options: Sequence[str] = QUICK_JVM,
    ) -> None:
        super().__init__("kafka3" if version == KAFKA_3 else "kafka", settings)
        self.version = version
        self.cluster_id = new_id()
        self.jvm_options = jvm_options
        self.class_path: Sequence[object] = ()
        self.controller_port = self.claim_port()
        self.config_file = self.prefix / "server.properties"
        self.keystore = self.prefix / "keystore.pem"
        self.keystore.write_text(self.key.read_text() + self.certificate.read_text())

    def listeners(self) -> dict[str, int]:
        return {"PLAINTEXT": self.port, "SSL": self.tls_port}

    def properties(self) -> dict[str, object]:
        """The configuration, before `settings`."""
        listeners = ",".join(f"{k}://{self.host}:{port}" for k, port in self.listeners().items())
        controller = f"{self.host}:{self.controller_port}"
        return {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "controller.quorum.voters": f"{self.node_id}@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.keystore,
            "log.dirs": self.data,
            "log.cleaner.dedupe.buffer.size": 1 << 22,
            "broker.heartbeat.interval.ms": 200,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        }

    def format_options(self) -> list[str]:
        return []

    def write_config(self) -> None:
        properties = self.properties() | self.settings
        self.config_file.write_text("".join(f"{k}={v}\n" for k, v in properties.items()))

    def format(self) -> None:
        """Prepares the data directory; `start` does so if it is missing."""
        self.write_config()
        options = [
            f"--cluster-id={self.cluster_id}",
            "--config",
            self.config_file,
            *self.format_options(),
        ]
        command = java("kafka.tools.StorageTool", "format", *options, version=self.version)
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    def start(self, ready: bool = True) -> None:
        if not self.data.exists():
            self.format()
        self.write_config()
        main = ("kafka.Kafka", self.config_file)
        self._spawn(
            java(
                *main,
                version=self.version,
                jvm_options=self.jvm_options,
                class_path=self.class_path,
            )
        )
        if ready:
            self.wait_until_ready(timeout=120)

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait(timeout=60)
            self.process = None

    def close(self) -> None:
        self.kill()  # Its data is about to go, and a clean stop takes seconds.
        super().close()

    def log(self) -> str:
        return self.output.read_text(errors="replace")

    def check_log(self) -> None:
        """Kafka logs an error for many a request that it rightly refuses: nothing counts."""
