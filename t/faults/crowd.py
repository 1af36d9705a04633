"""The clients of a run, each a process, and how far they have got."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rig.host import REPO, wait_for
from rig.kafka import java
from rig.load import repeating
from rig.nodes import Nodes

from .checker import Anomaly
from .history import GROUPS, PARTITIONS, PLAIN, TOPICS, Event, History, Pen
from .inquirer import Inquirer

PATIENCE = 60  # seconds
CAST = {
    "idempotent": "idempotent",
    "careless": "careless",
    "committed": "committed",
    "nearby": "nearby",
    "classic-1": "classic",
    "classic-2": "classic",
    "consumer-1": "consumer",
    "consumer-2": "consumer",
    "transactor": "transactor",
    "copier": "copier",
}

# Each must come to pass anew for the cluster to count as working: who, what, and where.
Sign = tuple[str, str, str, int]
SIGNS: frozenset[Sign] = frozenset(
    [(it, "end", "", 0) for it in ("transactor", "java")]
    + [("inquirer", "recall", PLAIN, 0)]
    + [
        (who, kind, topic, partition)
        for names, kind, topics in (
            (("idempotent", "careless"), "ack", [PLAIN]),
            (("committed", "nearby"), "read", TOPICS),
            (GROUPS, "commit", [PLAIN]),
        )
        for who in names
        for topic in topics
        for partition in range(PARTITIONS)
    ]
)


def signs_of(event: Event) -> Iterator[Sign]:
    if event.kind == "end" and event.committed:
        yield event.client, event.kind, "", 0
    elif event.kind == "recall" and event.group not in GROUPS and event.entries[0].offset > 0:
        yield event.client, event.kind, event.topic, 0
    elif event.kind in ("ack", "read") or (event.kind == "commit" and event.committed):
        for partition in {each.partition for each in event.entries}:
            yield event.group or event.client, event.kind, event.topic, partition


def _named(signs: list[Sign]) -> str:
    return ", ".join(f"{who}'s {kind} {topic}-{index}" for who, kind, topic, index in signs)


class Crowd:
    def __init__(self, nodes: Nodes, folder: Path) -> None:
        self.nodes = nodes
        self.folder = folder
        self.history = History(folder)
        self.acknowledged = 0
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.failed: set[str] = set()
        self._last_seen: dict[Sign, float] = {}

    @contextlib.contextmanager
    def pen(self, name: str) -> Iterator[Pen]:
        with (self.folder / f"{name}.jsonl").open("a") as file:
            yield Pen(name, file)

    @contextlib.contextmanager
    def running(self, audited: bool = True) -> Iterator[None]:
        """At the block's end they finish what they have begun, and a new reader reads it all."""
        try:
            with self.pen("inquirer") as pen, repeating(Inquirer(self.nodes, pen).make_round):
                # Java compiles its client first, which the others' load would slow tenfold.
                self._launch("java", "java")
                wait_for((self.folder / "java.jsonl").read_bytes, "Java to start", PATIENCE)
                for name, role in CAST.items():
                    self._launch(name, role)
                self.advance()
                yield
            self._finish()
            if audited:
                self._launch("auditor", "auditor")
                self._finish()
        finally:
            for each in self.processes.values():
                each.kill()
                each.communicate()

    def advance(self, records: int = 0) -> None:
        """Waits until that many more records are acknowledged, and every client has moved on."""
        self.catch_up()
        began, goal = time.monotonic(), self.acknowledged + records

        while (late := self._not_seen_since(began)) or self.acknowledged < goal:
            if time.monotonic() > began + PATIENCE:
                raise TimeoutError(f"for {PATIENCE} s nothing came of {_named(late)}")
            for name, process in list(self.processes.items()):
                if process.poll() is not None:
                    self._bury(name)
            time.sleep(0.1)
            self.catch_up()

    def catch_up(self) -> None:
        for event in self.history.catch_up():
            self.acknowledged += len(event.entries) if event.kind == "ack" else 0
            self._last_seen.update(dict.fromkeys(signs_of(event), event.at))

    def _not_seen_since(self, moment: float) -> list[Sign]:
        awaited = (each for each in SIGNS if each[0] not in self.failed)
        return sorted(each for each in awaited if self._last_seen.get(each, 0) < moment)

    def _launch(self, name: str, role: str) -> None:
        command = (
            java(REPO / "t/java/Transactor.java")
            if role == "java"
            else [sys.executable, "-m", "faults.clients", role]
        )
        with (
            (self.folder / f"{name}.jsonl").open("w") as history,
            (self.folder / f"{name}.log").open("w") as log,
        ):
            self.processes[name] = subprocess.Popen(
                [*command, name, self.nodes.bootstrap()],
                cwd=REPO / "t",
                stdin=subprocess.PIPE,
                stdout=history,
                stderr=log,
            )

    def _finish(self) -> None:
        for process in self.processes.values():
            assert process.stdin
            process.stdin.close()
            process.stdin = None
        for name, process in list(self.processes.items()):
            try:
                process.wait(PATIENCE)
            except subprocess.TimeoutExpired:
                raise TimeoutError(f"{name} does not finish") from None
            if process.returncode != 0:
                self._bury(name)
        self.processes.clear()

    def _bury(self, name: str) -> None:
        """The run goes on without it, so that the logs can show what else went wrong."""
        self.processes.pop(name).communicate()
        self.failed.add(name)
        with self.pen("undertaker") as pen:
            pen.write("anomaly", text=f"{Anomaly.CLIENT_FAILED}: {name} has ended; see its log")
