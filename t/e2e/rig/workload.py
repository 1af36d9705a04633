"""Clients that keep a cluster busy during faults, and fail if anything is lost."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from . import api, groups, records
from .errors import Error
from .load import Ledger, repeating
from .nodes import Node, Nodes
from .sasl import User

SHARDS = 6
SETTINGS = {
    "offsets.topic.num.partitions": SHARDS,
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.min.heartbeat.interval.ms": 200,
    "group.consumer.heartbeat.interval.ms": 200,
}


def group_in(shard: int) -> str:
    return next(
        name for name in iter(groups.unique_group, "") if groups.partition_of(name, SHARDS) == shard
    )


def coordinator(nodes: Nodes, group: str) -> Node:
    """Waits until one has loaded the group."""

    def found() -> Node | None:
        node = nodes.nodes.get(nodes.call("FindCoordinator", 3, key=group).node_id)
        reply = node and nodes.call("DescribeGroups", 5, node, groups=[group])
        return node if reply and reply.groups[0].error_code == Error.NONE else None

    node = nodes.wait_for(found, f"a coordinator for {group}")
    assert node
    return node


class SpreadLedger(Ledger):
    """On three replicas, and at a pace that leaves the machine some time."""

    IN_FLIGHT = 24

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        super().__init__(nodes.running()[0])

    def _create_topic(self, configs: dict[str, int]) -> api.Topic:
        entry = api.creatable(api.unique_name(), self.PARTITIONS, configs, replication_factor=3)
        (made,) = self.nodes.call("CreateTopics", 7, topics=[entry]).topics
        assert made.error_code == Error.NONE, made
        topic = api.Topic(made.name, made.topic_id)
        self.nodes.leader(topic)
        return topic

    def _connection(self, tls: bool, user: User) -> dict[str, str]:
        # A frozen or isolated node closes no connection, and so gives no cause to look around.
        return {
            "bootstrap.servers": self.nodes.bootstrap(),
            "topic.metadata.refresh.interval.ms": "500",
            "metadata.max.age.ms": "600000",
            "request.timeout.ms": "2000",
            "socket.timeout.ms": "3000",
        }

    def _read(self, partition: int) -> list[records.Batch]:
        with self.nodes.leader(self.topic, partition).connect() as conn:
            return api.read_log(conn, self.topic, partition)

    def _step(self) -> None:
        super()._step()
        time.sleep(0.01)


class Reader:
    """librdkafka in a group. It may read again only what it has not committed."""

    def __init__(self, nodes: Nodes, ledger: Ledger, protocol: str) -> None:
        self.group = groups.unique_group()
        self.read = [0] * ledger.PARTITIONS
        self.committed = [0] * ledger.PARTITIONS

        start = [groups.commit_topic(ledger.topic, dict(enumerate(self.committed)))]
        via = coordinator(nodes, self.group)
        reply = nodes.call("OffsetCommit", 9, via, group_id=self.group, topics=start)
        assert {each.error_code for each in reply.topics[0].partitions} == {Error.NONE}

        settings: dict[str, Any] = {
            "bootstrap.servers": nodes.bootstrap(),
            "group.id": self.group,
            "group.protocol": protocol,
            "auto.offset.reset": "error",
            "auto.commit.interval.ms": 100,
            "on_commit": self._note,
            "fetch.wait.max.ms": 100,
            "fetch.error.backoff.ms": 50,
            "reconnect.backoff.ms": 10,
            "reconnect.backoff.max.ms": 100,
            "retry.backoff.max.ms": 200,
            "topic.metadata.refresh.interval.ms": 500,
            "metadata.max.age.ms": 600000,
            "socket.timeout.ms": 3000,
            "log_level": 2,
        }
        if protocol == "classic":
            settings |= {"heartbeat.interval.ms": 200, "session.timeout.ms": 10000}
        self.consumer = Consumer(settings)
        self.consumer.subscribe([ledger.topic.name])

    def step(self) -> None:
        floors = list(self.committed)
        for message in self.consumer.consume(1000, 0.05):
            assert message.error() is None, message.error()
            partition, offset = message.partition() or 0, message.offset() or 0
            assert floors[partition] <= offset <= self.read[partition]
            assert int(message.value() or b"") == offset * len(self.read) + partition
            self.read[partition] = max(self.read[partition], offset + 1)

    def _note(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            if error is None and each.error is None:
                self.committed[each.partition] = max(self.committed[each.partition], each.offset)


class Bookmarks:
    """Commits rising offsets in every shard, and reads each back before it commits the next.

    It stays with a node for as long as that answers, as a client does with a deposed one.
    """

    def __init__(self, nodes: Nodes, topic: api.Topic) -> None:
        self.nodes = list(nodes)
        self.topic = topic
        self.acknowledged = {group_in(shard): -1 for shard in range(SHARDS)}
        self._tries = dict.fromkeys(self.acknowledged, 0)

    def step(self) -> None:
        for group in self.acknowledged:
            try:
                error = self._move(group, self.nodes[self._tries[group] % len(self.nodes)])
                assert error in (Error.NONE, *groups.RETRIABLE)
                self._tries[group] += error != Error.NONE
            except OSError:
                self._tries[group] += 1
        time.sleep(0.02)

    def _move(self, group: str, node: Node) -> int:
        with node.connect(timeout=0.5) as conn:
            reply = groups.fetch_offsets(conn, group, {self.topic: [0]})
            if reply.error_code != Error.NONE:
                return int(reply.error_code)
            found = reply.topics[0].partitions[0].committed_offset
            offset = time.monotonic_ns()
            if (error := groups.commit(conn, group, self.topic, offset)) == Error.NONE:
                # Only now is it sure that the answer before came from the coordinator.
                assert found >= self.acknowledged[group], f"node {node.node_id} lost a commit"
                self.acknowledged[group] = offset
            return error


class Workload:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.ledger = SpreadLedger(nodes)
        self.topic = self.ledger.topic
        self.bookmarks = Bookmarks(nodes, self.topic)
        self.readers: list[Reader] = []
        self._threads: list[Any] = []

    @contextlib.contextmanager
    def running(self) -> Iterator["Workload"]:
        """At the block's end the cluster must mend, and every record be everywhere."""
        with contextlib.ExitStack() as stack:
            for protocol in "classic", "consumer":
                self.readers.append(Reader(self.nodes, self.ledger, protocol))
                stack.callback(self.readers[-1].consumer.close)
            steps = [self.bookmarks.step, *(each.step for each in self.readers)]
            self._threads = [stack.enter_context(repeating(each)) for each in steps]

            with self.ledger.writing():
                self.advance()
                yield self
                self.wait_until_mended()
                self.advance()
            self._wait_for_groups()

        self.ledger.check()
        for topic, index in self._partitions():
            self.nodes.wait_until_alike(topic, index, compacted=topic is groups.OFFSETS)

    def advance(self) -> None:
        """Waits until each partition and each group has moved on."""
        self.ledger.advance()
        self._wait_for_groups()

    def wait_until_mended(self) -> None:
        self.nodes.wait_until_whole()
        for topic, index in self._partitions():
            self.nodes.wait_for_isr(topic, self.nodes.nodes, index)

    def _partitions(self) -> list[tuple[api.Topic, int]]:
        counts = {self.topic: self.ledger.PARTITIONS, groups.OFFSETS: SHARDS}
        return [(topic, index) for topic, count in counts.items() for index in range(count)]

    def _wait_for_groups(self) -> None:
        goals, now = self.ledger.counts(), time.monotonic_ns()

        def reached() -> bool:
            for check in self._threads:
                check(0)
            pairs = [pair for it in self.readers for pair in zip(it.committed, goals, strict=True)]
            marks = self.bookmarks.acknowledged.values()
            return all(done >= goal for done, goal in pairs) and min(marks) > now

        try:
            self.nodes.wait_for(reached, "the groups to commit")
        except TimeoutError as error:
            error.add_note(f"{goals=} {now=} {self.bookmarks.acknowledged}")
            for each in self.readers:
                error.add_note(f"{each.group}: {each.read=} {each.committed=}")
            raise
