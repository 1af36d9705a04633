"""Real clients as members of groups.

Each of `programs` takes

    ADDRESS TOPIC GROUP PROTOCOL VALUE...

It writes the values, joins the group, prints as many values as it wrote, commits and leaves.
PROTOCOL is eager, cooperative or consumer. A `Fleet` is a group of members that stay.
"""

import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from .api import Topic
from .broker import Broker
from .clients import Program
from .host import KAFKA_PYTHON_2, REPO, wait_for
from .kafka import java

FOLDER = REPO / "t/e2e/clients"
PROTOCOLS = ("eager", "cooperative", "consumer")


def programs() -> dict[str, Program]:
    kafka_python = [sys.executable, FOLDER / "group_kafka_python.py"]
    old = {"PYTHONPATH": str(KAFKA_PYTHON_2), "KAFKA_PYTHON_VERSION": "2.0."}
    node = {"NODE_PATH": str(REPO / "build/node/node_modules")}
    go = REPO / "build/go/clients"
    return {
        "confluent-kafka": Program([sys.executable, FOLDER / "group_confluent_kafka.py"]),
        "kafka-python-2.0": Program(kafka_python, old),
        "kafka-python-3": Program(kafka_python, {"KAFKA_PYTHON_VERSION": "3."}),
        "aiokafka": Program([sys.executable, FOLDER / "group_aiokafka.py"]),
        "java": Program(java(REPO / "t/java/Group.java")),
        "kafkajs": Program(["node", REPO / "t/node/group.js"], node),
        **{name: Program([go, name]) for name in ("sarama", "franz-go", "kafka-go")},
    }


@dataclass
class History:
    """What a fleet's members have reported so far."""

    owners: dict[int, str] = field(default_factory=dict)
    read: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    rebalances: int = 0

    def add(self, name: str, event: str, numbers: list[int]) -> None:
        """Fails on a partition with two owners, and on a skipped record."""
        if event == "record":
            partition, offset = numbers
            assert self.owners.get(partition) == name, f"{name} reads {partition}: {self.owners}"
            assert offset <= max(self.read[partition], default=-1) + 1, f"a gap in {partition}"
            self.read[partition].append(offset)
            return

        self.rebalances += 1
        if event == "assigned":
            for partition in numbers:
                assert partition not in self.owners, f"{name} gets {partition}: {self.owners}"
                self.owners[partition] = name
        else:
            for partition, owner in list(self.owners.items()):
                if owner == name and (event == "killed" or partition in numbers):
                    del self.owners[partition]


class Fleet:
    """Consumers in processes of their own, which report to one file and so in one order."""

    def __init__(
        self, broker: Broker, topic: Topic, group: str, folder: Path, session_ms: int
    ) -> None:
        self.target = broker.address(), topic.name, group
        self.session_ms = session_ms
        self.path = folder / f"{group}.log"
        self.report = self.path.open("ab", buffering=0)
        self.members: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.members):
            self.kill(name)
        self.report.close()

    def add(self, name: str, protocol: str, client: str = "confluent-kafka") -> None:
        program = {
            "confluent-kafka": [sys.executable, str(FOLDER / "member.py")],
            "java": java(REPO / "t/java/Member.java"),
        }[client]
        command = [*program, *self.target, protocol, str(self.session_ms), name]
        self.members[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=self.report)

    def stop(self, name: str) -> None:
        self.members[name].communicate(timeout=60)
        assert self.members.pop(name).returncode == 0

    def kill(self, name: str) -> None:
        process = self.members.pop(name)
        process.kill()
        process.communicate()
        self.report.write(f"{name} killed\n".encode())

    def history(self) -> History:
        assert all(each.poll() is None for each in self.members.values()), "a member has exited"
        found = History()
        for line in self.path.read_text().split("\n")[:-1]:
            name, event, *numbers = line.split()
            found.add(name, event, [int(each) for each in numbers])
        return found

    def wait_until_balanced(self, partitions: int) -> None:
        """The members must divide the partitions evenly."""
        wanted = sorted(list(self.members) * (partitions // len(self.members)))

        def balanced() -> bool:
            return sorted(self.history().owners.values()) == wanted

        wait_for(balanced, f"equal shares for {list(self.members)}", timeout=60)
