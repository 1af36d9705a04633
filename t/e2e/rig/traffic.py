"""Java and librdkafka, each writing and reading one topic while a test disturbs a `Site`.

Each program takes PROPERTIES TOPIC PARTITIONS NAME GROUP. Its idempotent producer writes numbered
records to the partitions in turn, with acks=all, until a line of input comes. Its consumer reads in
the group until the input ends. A value is the name, "-", the number, a space and padding.
It prints:

    acknowledged PARTITION OFFSET LABEL     a label is a value up to its space
    read PARTITION OFFSET LABEL
    sent COUNT                              once the producer has closed
    failed TEXT
"""

import contextlib
import subprocess
import sys
from collections import Counter
from typing import Self

from . import api, groups, records
from .host import REPO, wait_for
from .kafka import java
from .site import Front, Site

Labels = dict[tuple[int, int], str]


class Client:
    """A running program, and what it has reported: labels by partition and offset."""

    def __init__(self, name: str, command: list[str], front: Front) -> None:
        self.name = name
        self.acknowledged: Labels = {}
        # librdkafka has no offset for a batch that only the next one's success vouches for.
        self.unplaced: set[str] = set()
        self.read: Labels = {}
        self.sent: int | None = None
        self._unfinished = ""
        self._errors = front.gateway.prefix / f"{name}.err"
        path = self._errors.with_suffix(".out")
        with path.open("w") as out, self._errors.open("w") as err:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err)
        self._report = path.open()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self._report.close()
        print(f"{self.name} logged:\n{self._errors.read_text()[-4000:]}")

    def stop_writing(self) -> None:
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def update(self) -> Self:
        assert self.process.poll() is None, f"{self.name} has exited"
        *lines, self._unfinished = (self._unfinished + self._report.read()).split("\n")
        for line in lines:
            event, *words = line.split()
            assert event != "failed", f"{self.name} {line}"
            if event == "sent":
                self.sent = int(words[0])
            elif words[1] == "None":
                self.unplaced.add(words[2])
            else:
                labels = self.read if event == "read" else self.acknowledged
                assert labels.setdefault((int(words[0]), int(words[1])), words[2]) == words[2], line
        return self


class Traffic:
    """Runs throughout a `with` block. At its end nothing may be lost, doubled or out of order."""

    # More than a program has under way in a partition, unless that partition is stuck.
    STEP = 20

    def __init__(self, site: Site, front: Front, topic: api.Topic) -> None:
        self.site = site
        self.front = front
        self.topic = topic
        self.partitions = len(site.partitions(topic))
        self.clients: list[Client] = []

    def __enter__(self) -> Self:
        programs = {
            "java": java(REPO / "t/java/Steady.java"),
            "librdkafka": [sys.executable, str(REPO / "t/e2e/clients/steady.py")],
        }
        with contextlib.ExitStack() as stack:
            for name, program in programs.items():
                target = self.front.properties, self.topic.name, self.partitions
                command = [*program, *map(str, target), name, groups.unique_group()]
                self.clients.append(Client(name, command, self.front))
                stack.callback(self.clients[-1].close)
            self.advance()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._stack:
            if failure is None:
                self.advance()
                self._check()

    def advance(self) -> None:
        """Waits until, in each partition, each program has written more and all have read that."""
        counts = [Counter(p for p, _ in each.update().acknowledged) for each in self.clients]

        def written() -> bool:
            for client, before in zip(self.clients, counts, strict=True):
                now = Counter(p for p, _ in client.update().acknowledged)
                if any(now[p] < before[p] + self.STEP for p in range(self.partitions)):
                    return False
            return True

        wait_for(written, "more acknowledgements in every partition", timeout=90)
        self._wait_until_read()

    def _acknowledged(self) -> Labels:
        return {at: label for each in self.clients for at, label in each.acknowledged.items()}

    def _wait_until_read(self) -> None:
        wanted = self._acknowledged().keys()

        def caught_up() -> bool:
            return all(wanted <= each.update().read.keys() for each in self.clients)

        wait_for(caught_up, "the consumers to read all that is acknowledged", timeout=90)

    def _check(self) -> None:
        for each in self.clients:
            each.stop_writing()
        wait_for(lambda: all(each.update().sent for each in self.clients), "the last records", 90)
        self._wait_until_read()

        stored: Labels = {}
        for index, partition in enumerate(self.site.partitions(self.topic)):
            with self.site.nodes[partition.leader_id].connect() as conn:
                for record in records.records_of(api.read_log(conn, self.topic, index)):
                    stored[index, record.offset or 0] = (record.value or b"").split()[0].decode()
        unplaced = {label for each in self.clients for label in each.unplaced}
        placed = {at: label for at, label in stored.items() if label not in unplaced}
        assert placed == self._acknowledged() and unplaced <= set(stored.values())

        for each in self.clients:
            assert each.read == stored, each.name
            numbers = sorted(range(each.sent or 0), key=lambda number: number % self.partitions)
            own = [label for label in stored.values() if label.startswith(each.name)]
            assert own == [f"{each.name}-{number}" for number in numbers]
