"""Kafka 4.4's command-line tools, run one at a time in a JVM that stays up between them."""

import select
import subprocess
from dataclasses import dataclass
from typing import Self

from .broker import Broker
from .host import REPO
from .kafka import java
from .secured import Secured
from .site import Front

# By the names of their scripts, less "kafka-" and ".sh".
CLASSES = {
    "acls": "AclCommand",
    "broker-api-versions": "BrokerApiVersionsCommand",
    "client-metrics": "ClientMetricsCommand",
    "cluster": "ClusterTool",
    "configs": "ConfigCommand",
    "console-consumer": "consumer.ConsoleConsumer",
    "console-producer": "ConsoleProducer",
    "console-share-consumer": "consumer.ConsoleShareConsumer",
    "consumer-groups": "consumer.group.ConsumerGroupCommand",
    "consumer-perf-test": "ConsumerPerformance",
    "delegation-tokens": "DelegationTokenCommand",
    "delete-records": "DeleteRecordsCommand",
    "features": "FeatureCommand",
    "get-offsets": "GetOffsetShell",
    "groups": "GroupsCommand",
    "leader-election": "LeaderElectionCommand",
    "log-dirs": "LogDirsCommand",
    "metadata-quorum": "MetadataQuorumCommand",
    "producer-perf-test": "ProducerPerformance",
    "reassign-partitions": "reassign.ReassignPartitionsCommand",
    "share-groups": "consumer.group.ShareGroupCommand",
    "streams-groups": "streams.StreamsGroupCommand",
    "topics": "TopicCommand",
    "transactions": "TransactionsCommand",
}

TIMEOUT = 90


@dataclass(frozen=True)
class Printed:
    status: int
    out: str
    err: str  # with the warnings of Kafka's log


class Tools:
    """`with Tools()` starts the JVM and ends it. The `tools` fixture shares one."""

    def __init__(self) -> None:
        command = java(REPO / "t/java/Tools.java")
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def attempt(
        self, broker: Broker | Front, tool: str, *arguments: object, text: str = ""
    ) -> Printed:
        """Runs a tool against the broker, with `text` as its input, whether it succeeds or not.

        On a secured broker it runs as the super user, unless given a `--command-config`.
        """
        assert self.process.stdin
        assert self.process.stdout

        # The cluster tool takes the address after its subcommand, and the others before.
        address = ["--bootstrap-server", broker.address()]
        if isinstance(broker, Front):
            address += ["--command-config", str(broker.properties)]
        elif isinstance(broker, Secured) and "--command-config" not in arguments:
            address += ["--command-config", str(broker.client_properties())]
        options = [*arguments, *address] if tool == "cluster" else [*address, *arguments]
        words = [f"org.apache.kafka.tools.{CLASSES[tool]}", text, *map(str, options)]
        self.process.stdin.write(" ".join(f"x{w.encode().hex()}" for w in words).encode() + b"\n")
        self.process.stdin.flush()

        if not select.select([self.process.stdout], [], [], TIMEOUT)[0]:
            self.process.kill()
            raise TimeoutError(f"waited {TIMEOUT} s for {tool} {options}")
        status, out, err = self.process.stdout.readline().decode().split()
        return Printed(int(status), *(bytes.fromhex(each[1:]).decode() for each in (out, err)))

    def run(self, broker: Broker | Front, tool: str, *arguments: object, text: str = "") -> str:
        """Runs a tool that must succeed, and returns its standard output."""
        printed = self.attempt(broker, tool, *arguments, text=text)
        assert printed.status == 0, f"{tool} {arguments}:\n{printed.out}{printed.err[-4000:]}"
        return printed.out
