"""A cluster whose nodes each have a network, a disk and a daemon of their own. It needs root."""

import contextlib
import fcntl
import os
import shutil
import signal
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rig import api, groups
from rig.daemon import Daemon
from rig.errors import Error
from rig.host import MODULE
from rig.islands import Island, Islands
from rig.namespaces import own_mounts
from rig.nodes import Node

from .history import PARTITIONS, SHARDS, TOPICS

DISK_BYTES = 1 << 30
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
RACKS = "abc"

# Segments roll, and logs are checkpointed and compacted, many times in a run.
SETTINGS = {
    "offsets.topic.num.partitions": SHARDS,
    "offsets.topic.segment.bytes": 1 << 16,
    "transaction.state.log.num.partitions": PARTITIONS,
    "transaction.state.log.segment.bytes": 1 << 16,
    "log.cleaner.backoff.ms": 1000,
    "log.flush.offset.checkpoint.interval.ms": 5000,
    "replica.lag.time.max.ms": 5000,
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.min.heartbeat.interval.ms": 200,
    "group.consumer.heartbeat.interval.ms": 200,
    "group.consumer.min.session.timeout.ms": 6000,
    "group.consumer.session.timeout.ms": 6000,
}
INTERNAL = (groups.OFFSETS.name, "__transaction_state")


def unwind_at_signals() -> None:
    """Daemons would outlive the program."""
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)


def _run(*command: object) -> None:
    subprocess.run([*map(str, command)], check=True)


class Machine(Daemon, Island):
    cluster: "Machines"

    def __init__(self, cluster: "Machines", node_id: int, rack: str | None, **options: Any) -> None:
        super().__init__(cluster, node_id, rack, **options)
        self.port = 9092  # a successor keeps the address that clients bootstrap from
        self.image, self.disk = self.prefix / "disk.img", self.prefix / "disk"
        self.data = self.disk / "data"
        self.variables: dict[str, str] = {}
        self.disk.mkdir()
        with self.image.open("wb") as file:
            file.truncate(DISK_BYTES)
        _run("mkfs.ext4", "-q", "-m0", "-Elazy_journal_init", self.image)
        self._mount()

    def preamble(self) -> str:
        return super().preamble().replace(str(MODULE), str(self.cluster.module))

    def environment(self) -> dict[str, str]:
        return super().environment() | self.variables

    def cut_power(self) -> None:
        """What was not synced is lost, since the file system stops without writing it."""
        with self.frozen():
            folder = os.open(self.disk, os.O_RDONLY)
            fcntl.ioctl(folder, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
            os.close(folder)
            self.kill()
        _run("umount", self.disk)
        self._mount()

    @contextlib.contextmanager
    def full(self) -> Iterator[None]:
        filler = self.disk / "filler"
        with filler.open("wb") as file:
            size = 0
            for step in 1 << 26, 1 << 22, 1 << 18, 1 << 12:
                with contextlib.suppress(OSError):
                    while True:
                        os.posix_fallocate(file.fileno(), size, step)
                        size += step
        try:
            yield
        finally:
            filler.unlink()

    def _mount(self) -> None:
        _run("mount", "-oloop,noinit_itable", self.image, self.disk)

    def _discard(self) -> None:
        self.kill()
        shutil.copy(self.error_log, self.cluster.logs / f"node-{self.node_id}.log")
        _run("umount", self.disk)
        super()._discard()


class Machines(Islands):
    """A node that is closed leaves its error log in `logs`."""

    node_class = Machine

    def __init__(self, logs: Path, module: Path = MODULE, **options: Any) -> None:
        own_mounts()
        self.logs = logs
        self.module = module
        options = {"settings": SETTINGS, "log_level": "notice"} | options
        super().__init__(racks=dict(enumerate(RACKS, 1)), **options)

    def machines(self) -> list[Machine]:
        return [each for each in self if isinstance(each, Machine)]

    def furnish(self, configs: dict[str, object] | None = None) -> None:
        """Makes the topics, and has the groups of consumers start at their beginning."""
        configs = {"internal.segment.bytes": 1 << 18} | (configs or {})
        wanted = [api.creatable(it, PARTITIONS, configs, replication_factor=3) for it in TOPICS]
        made = self.call("CreateTopics", 7, topics=wanted).topics
        assert {each.error_code for each in made} == {Error.NONE}, made
        for key_type in 0, 1:
            self.call("FindCoordinator", 4, coordinator_keys=["any"], key_type=key_type)
        self.wait_until_mended()

        plain = api.Topic(made[0].name, made[0].topic_id)
        start = [groups.commit_topic(plain, dict.fromkeys(range(PARTITIONS), 0))]

        def commit(group: str) -> bool:
            replies = (
                self.call("OffsetCommit", 9, it, group_id=group, topics=start) for it in self
            )
            return any(it.topics[0].partitions[0].error_code == Error.NONE for it in replies)

        self.wait_for(lambda: commit("classic") and commit("consumer"), "the first commits")

    def placement(self, via: Node | None = None) -> dict[tuple[str, int], Any]:
        wanted = [{"name": each} for each in (*TOPICS, *INTERNAL)]
        topics = self.call("Metadata", 12, via, topics=wanted).topics
        return {(t.name, it.partition_index): it for t in topics for it in t.partitions}

    def wait_until_mended(self, members: Sequence[Node] = ()) -> None:
        """Until all see every partition on the `members`, by default all nodes, and in sync."""
        ids = {each.node_id for each in members or self}

        def mended(via: Node) -> bool:
            found = self.placement(via).values()
            return len(found) == PARTITIONS * (len(TOPICS) + 1) + SHARDS and all(
                {it.leader_id} <= set(it.replica_nodes) == set(it.isr_nodes) == ids for it in found
            )

        self.wait_until_whole()
        self.wait_for(lambda: all(map(mended, self.running())), "every replica to be in sync")

    def move(self, replicas: dict[tuple[str, int], list[int]]) -> None:
        """Repeats the request until it is known to have been taken."""
        topics = [
            {"name": name, "partitions": [{"partition_index": index, "replicas": ids}]}
            for (name, index), ids in replicas.items()
        ]

        def taken() -> bool:
            reply = self.call("AlterPartitionReassignments", 0, topics=topics)
            errors = [it.error_code for each in reply.responses for it in each.partitions]
            return not any([reply.error_code, *errors])

        self.wait_for(taken, "the reassignment to be taken")
