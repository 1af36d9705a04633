"""Runs Streams, Connect and MirrorMaker in a JVM each, and looks at what they have written."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from . import api, groups, records
from .broker import Broker
from .errors import Error
from .host import REPO, wait_for
from .kafka import java

T = TypeVar("T")


def properties(settings: Mapping[str, object]) -> str:
    return "".join(f"{key}={value}\n" for key, value in settings.items())


class Application:
    """`with Application(...)` starts it and then kills it. Its first argument holds `config`.

    `jars` is a folder of build/, which adds to Kafka's jars or, if `alone`, replaces them.
    """

    def __init__(
        self, folder: Path, jars: str, main: object, config: str, *more: object, alone: bool = False
    ) -> None:
        found = REPO / "build" / jars
        if not found.is_dir():
            raise FileNotFoundError(f"{found} is missing; run scripts/test-deps.sh all")
        self.folder = folder
        self.output = folder / "output.log"
        file = folder / "application.properties"
        file.write_text(config)

        # A JVM that is killed leaves the native libraries that it has unpacked.
        arguments = f"-Djava.io.tmpdir={folder}", main, file, *more
        self.command = (
            java(*arguments, jars=found) if alone else java(*arguments, class_path=[found / "*"])
        )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.kill()
        if error:
            error.add_note(self.log()[-6000:])

    def start(self) -> None:
        with self.output.open("wb") as output:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def log(self) -> str:
        """What it has printed since its last start."""
        return self.output.read_text(errors="replace")

    def wait_for(self, condition: Callable[[], T | None], what: str, timeout: float = 120) -> T:
        """Looks five times a second, which leaves the processor to the JVM."""

        def attempt() -> T | None:
            try:
                status = self.process.wait(0.2)
            except subprocess.TimeoutExpired:
                return condition()
            raise AssertionError(f"the application exited with {status}")

        return wait_for(attempt, what, timeout)

    def freeze_in_transaction(
        self, nodes: Iterable[Broker], topic: api.Topic, feed: Callable[[], object]
    ) -> "Open":
        """Calls `feed` until SIGSTOP catches it with uncommitted records in partition 0."""

        def caught() -> Open | None:
            self.process.send_signal(signal.SIGSTOP)
            if found := open_transaction(nodes, topic):
                time.sleep(0.5)  # An EndTxn may have left just before the signal.
                if found == open_transaction(nodes, topic):
                    return found
            self.process.send_signal(signal.SIGCONT)
            feed()
            return None

        return self.wait_for(caught, f"an open transaction in {topic.name}")


@dataclass(frozen=True)
class Open:
    coordinator: Broker
    producer_id: int
    first_offset: int


def leader(nodes: Iterable[Broker], topic: api.Topic, index: int = 0) -> Broker:
    running = {each.node_id: each for each in nodes if each.process}

    def found() -> Broker | None:
        with next(iter(running.values())).connect() as conn:
            leaders = {
                it.partition_index: it.leader_id for it in api.describe(conn, topic).partitions
            }
        return running.get(leaders.get(index, -1))

    return wait_for(found, f"a leader for {topic.name}-{index}")


def open_transaction(nodes: Iterable[Broker], topic: api.Topic) -> Open | None:
    """One that has records in partition 0, and that its coordinator has not begun to end."""
    with leader(nodes, topic).connect() as conn:
        wanted = [{"name": topic.name, "partition_indexes": [0]}]
        (partition,) = conn.call("DescribeProducers", 0, topics=wanted).topics[0].partitions
    starts = {it.producer_id: it.current_txn_start_offset for it in partition.active_producers}

    for node in nodes:
        with node.connect() as conn:
            listed = conn.call("ListTransactions", 0, state_filters=["Ongoing"])
        for each in listed.transaction_states:
            if starts.get(each.producer_id, -1) >= 0:
                return Open(node, each.producer_id, starts[each.producer_id])
    return None


def was_aborted(nodes: Iterable[Broker], topic: api.Topic, transaction: Open) -> bool:
    """Whether a fetch of partition 0 tells consumers to skip it."""
    with leader(nodes, topic).connect() as conn:
        wanted = [api.fetch_topic(topic, {0: transaction.first_offset})]
        (found,) = conn.call("Fetch", 12, isolation_level=1, topics=wanted).responses[0].partitions
    assert found.error_code == Error.NONE, found
    aborted = [(it.producer_id, it.first_offset) for it in found.aborted_transactions or ()]
    return (transaction.producer_id, transaction.first_offset) in aborted


def compacted_away(nodes: Iterable[Broker], topic: api.Topic, index: int = 0) -> int:
    """How many offsets have lost their record, in a partition that still starts at 0."""
    with leader(nodes, topic, index).connect() as conn:
        log = api.read_log(conn, topic, index)
    return log[-1].last_offset + 1 - len(records.records_of(log)) if log else 0


def read_committed(
    bootstrap: str, topic: api.Topic, partitions: int = 1
) -> list[list[records.Record]]:
    """Each partition up to its stable offset, as librdkafka delivers it."""
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": groups.unique_group(),
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 10,
            "log_level": 0,
        }
    )
    logs: list[list[records.Record]] = [[] for _ in range(partitions)]
    unfinished = set(range(partitions))

    def finished() -> bool:
        for each in consumer.consume(10_000, 0.05):
            index, error = each.partition(), each.error()
            assert index is not None
            if error:
                assert error.code() == KafkaError._PARTITION_EOF, error
                unfinished.discard(index)
            else:
                headers: Any = tuple(each.headers() or ())
                fields = each.value(), each.key(), headers, each.timestamp()[1], each.offset()
                logs[index].append(records.Record(*fields))
        return not unfinished

    try:
        consumer.assign([TopicPartition(topic.name, it, OFFSET_BEGINNING) for it in unfinished])
        wait_for(finished, f"the end of {topic.name}")
    finally:
        consumer.close()
    return logs
