"""Read-process-write transactions that go on during faults, and the checks of exactly-once.

Each processor copies the numbers of one input, in order, to two of three output partitions, and
commits its position in the same transaction. A value names its processor, number and attempt.
"""

import contextlib
import itertools
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaException, TopicPartition

from . import api, groups, records, transactions
from .errors import Error
from .host import wait_for
from .load import repeating
from .nodes import Node, Nodes
from .schema import Struct
from .transactions import ABORT, COMMIT, Producer
from .wire import Connection

OUTPUTS = 3
INPUT_RECORDS = 30000
PATIENCE = 40  # seconds; less than a transaction's usual timeout, which would mend a stuck one

FENCED = {Error.INVALID_PRODUCER_EPOCH, Error.PRODUCER_FENCED}
NOT_YET = {Error.CONCURRENT_TRANSACTIONS, Error.OFFSET_NOT_AVAILABLE, Error.UNSTABLE_OFFSET_COMMIT}
ELSEWHERE = {
    *groups.RETRIABLE,
    Error.UNKNOWN_TOPIC_OR_PARTITION,
    Error.NOT_LEADER_OR_FOLLOWER,
    Error.REQUEST_TIMED_OUT,
    Error.NOT_ENOUGH_REPLICAS,
    Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
}

# A deposed coordinator still answers what needs no write, so its requests move together.
COORDINATORS = {
    **dict.fromkeys(["OffsetFetch", "TxnOffsetCommit"], "group"),
    **dict.fromkeys(["InitProducerId", "AddPartitionsToTxn", "AddOffsetsToTxn", "EndTxn"], "id"),
}


def _found(value: Any, *endings: str) -> Iterator[Any]:
    """The fields with such names, at any depth."""
    if isinstance(value, dict):
        yield from (each for key, each in value.items() if key.endswith(endings))
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _found(each, *endings)


class Router(Connection):
    """Repeats a request, on one node after another, until it has an answer that stands."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self._open: dict[Node, Connection] = {}
        self._turns: dict[Any, int] = {}

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def call(self, api: str, version: int, body: bytes | None = None, /, **fields: Any) -> Struct:
        route = COORDINATORS.get(api) or (api, *_found(fields, "index", "partition"))
        fields |= {"timeout_ms": 1000} if api == "Produce" else {}
        deadline, nodes = time.monotonic() + PATIENCE, list(self.nodes)
        heard: dict[int, object] = {}

        for tries in itertools.count():
            node = nodes[self._turns.setdefault(route, 0) % len(nodes)]
            try:
                if node not in self._open:
                    self._open[node] = node.connect(timeout=PATIENCE)
                reply = self._open[node].call(api, version, body, **fields)
                heard[node.node_id] = errors = set(_found(reply, "error_code"))
                if not errors & (NOT_YET | ELSEWHERE):
                    return reply
                self._turns[route] += bool(errors & ELSEWHERE)
            except OSError as error:
                heard[node.node_id] = error
                if node in self._open:
                    self._open.pop(node).close()
                self._turns[route] += 1
            if time.monotonic() > deadline:
                break
            time.sleep(0.02 if tries >= len(nodes) else 0)
        raise AssertionError(f"{api} {fields} has only got {heard}")


def prepare(conn: Router) -> None:
    """Has both internal topics made."""
    for key_type in 0, 1:
        conn.call("FindCoordinator", 3, key="any", key_type=key_type)


def create_topic(conn: Router, partitions: int = 1) -> api.Topic:
    configs = {"internal.segment.bytes": 65536}
    copies = len(conn.nodes.running())
    entry = api.creatable(api.unique_name(), partitions, configs, replication_factor=copies)
    (made,) = conn.call("CreateTopics", 7, topics=[entry]).topics
    assert made.error_code == Error.NONE, made
    return api.Topic(made.name, made.topic_id)


def outputs_of(number: int) -> tuple[int, int]:
    return number % OUTPUTS, (number + 1) % OUTPUTS


def librdkafka_settings(nodes: Nodes) -> dict[str, Any]:
    return {
        "bootstrap.servers": nodes.bootstrap(),
        "reconnect.backoff.ms": 10,
        "reconnect.backoff.max.ms": 100,
        "retry.backoff.ms": 10,
        "retry.backoff.max.ms": 100,
        "topic.metadata.refresh.interval.ms": 500,
        "metadata.max.age.ms": 600000,
        "log_level": 0,
        # When librdkafka 2.16 bootstraps anew, it keeps a dead handle as its group coordinator.
        "metadata.recovery.strategy": "none",
    }


def librdkafka_consumer(nodes: Nodes, group: str) -> confluent_kafka.Consumer:
    own = {
        "group.id": group,
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "auto.offset.reset": "error",
        "fetch.wait.max.ms": 100,
        "fetch.error.backoff.ms": 50,
    }
    return confluent_kafka.Consumer(librdkafka_settings(nodes) | own)


class Processor:
    """Its name is also its transactional id and its group."""

    def __init__(self, pipeline: "Pipeline", name: str) -> None:
        self.nodes, self.input, self.output = pipeline.nodes, pipeline.input, pipeline.output
        self.name = name
        self.dice = random.Random(name)
        self.conn = Router(self.nodes)
        self.position = 0
        self.attempts = 0
        self.commits: list[tuple[int, range]] = []  # the attempt and its numbers

    def close(self) -> None:
        self.conn.close()

    def step(self) -> None:
        self.attempts += 1
        numbers = self._read(self.dice.randint(1, 4))
        fate = self.dice.choices(["commit", "abort", "zombie"], [15, 4, 1])[0]
        if self._transact(numbers, fate):
            self.commits.append((self.attempts, numbers))
            self.position = numbers.stop
        if self.dice.random() < 0.3:
            self.check_position()

    def has_committed(self, times: int) -> bool:
        return len(self.commits) >= times

    def check_position(self) -> None:
        found = transactions.stable_fetch(self.conn, self.name, self.input)
        assert found == (Error.NONE, self.position or -1), self.name

    def values(self, attempt: int, numbers: range, partition: int) -> list[bytes]:
        wanted = (each for each in numbers if partition in outputs_of(each))
        return [f"{self.name} {each} {attempt}".encode() for each in wanted]

    def _read(self, count: int) -> range:
        found = transactions.fetch(self.conn, self.input, self.position, partition_max_bytes=1)
        held = records.records_of(records.parse(found.records))
        numbers = [int(it.value or b"") for it in held if (it.offset or 0) >= self.position][:count]
        assert numbers[0] == self.position
        return range(numbers[0], numbers[-1] + 1)

    def _transact(self, numbers: range, fate: str) -> bool:
        """Whether it has committed."""
        raise NotImplementedError


class WireProcessor(Processor):
    """Under either protocol. Some of its producers have timeouts that race with their commits."""

    def __init__(self, pipeline: "Pipeline", name: str, bumping: bool) -> None:
        super().__init__(pipeline, name)
        self.bumping = bumping
        self.producer = self._successor()

    def _successor(self) -> Producer:
        timeout_ms = self.dice.choice([60000, 60000, 60000, 40])
        return Producer(self.conn, self.bumping, self.name, timeout_ms).init()

    def _transact(self, numbers: range, fate: str) -> bool:
        producer = self.producer
        moves: list[Callable[[], int]] = [lambda: self._send_offset(producer, numbers.stop)]
        for index in range(OUTPUTS):
            if values := self.values(self.attempts, numbers, index):
                moves.append(partial(self._write, producer, index, values))
        self.dice.shuffle(moves)
        fenced_at = self.dice.randint(0, len(moves)) if fate == "zombie" else None
        moves.append(lambda: self._end(producer, COMMIT if fate != "abort" else ABORT))

        for place, move in enumerate(moves):
            if place == fenced_at:
                self.producer = self._successor()
            error = move()
            if self.producer is not producer:
                assert error in FENCED, f"{self.name}: a zombie's move {place} has got {error}"
            elif error != Error.NONE:
                assert error in FENCED and producer.timeout_ms < 60000, f"{self.name}: {error}"
                self.producer = self._successor()
                return False
        return fate == "commit"

    def _write(self, producer: Producer, index: int, values: list[bytes]) -> int:
        if not self.bumping:
            producer.add_error(self.output, index)
        result = producer.try_write(self.output, *values, partition=index)
        key = producer.id, producer.epoch, self.output, index
        producer.sequences[key] = producer.sequences.get(key, 0) + len(values)
        return int(result.error_code)

    def _send_offset(self, producer: Producer, offset: int) -> int:
        if not self.bumping:
            producer.try_add_offsets(self.name)
        return producer.try_offset(self.name, self.input, offset)

    def _end(self, producer: Producer, commit: bool) -> int:
        reply = producer.try_end(commit)
        if self.bumping and reply.error_code == Error.NONE:
            producer.id, producer.epoch = reply.producer_id, reply.producer_epoch
        return int(reply.error_code)


class LibrdkafkaProcessor(Processor):
    def __init__(self, pipeline: "Pipeline", name: str) -> None:
        super().__init__(pipeline, name)
        with contextlib.closing(librdkafka_consumer(self.nodes, name)) as consumer:
            self.group = consumer.consumer_group_metadata()
        self.producer = self._successor()

    def _successor(self) -> confluent_kafka.Producer:
        own = {"transactional.id": self.name, "linger.ms": 0, "request.timeout.ms": 1000}
        producer = confluent_kafka.Producer(librdkafka_settings(self.nodes) | own)
        producer.init_transactions(PATIENCE)
        producer.list_topics(self.output.name, PATIENCE)
        return producer

    def _transact(self, numbers: range, fate: str) -> bool:
        producer = self.producer
        producer.begin_transaction()
        for index in range(OUTPUTS):
            for value in self.values(self.attempts, numbers, index):
                producer.produce(self.output.name, value, partition=index)
        position = [TopicPartition(self.input.name, 0, numbers.stop)]
        _insist(lambda: producer.send_offsets_to_transaction(position, self.group, PATIENCE))
        assert producer.flush(PATIENCE) == 0

        if fate != "zombie":
            end = producer.commit_transaction if fate == "commit" else producer.abort_transaction
            _insist(lambda: end(PATIENCE))
            return fate == "commit"

        self.producer = self._successor()
        try:
            _insist(lambda: producer.commit_transaction(PATIENCE))
        except KafkaException as error:
            assert error.args[0].code() == confluent_kafka.KafkaError._FENCED
            return False
        raise AssertionError(f"{self.name}: a zombie has committed")


def _insist(call: Callable[[], object]) -> None:
    def done() -> bool:
        try:
            call()
        except KafkaException as error:
            if error.args[0].retriable():
                return False
            raise
        return True

    wait_for(done, "librdkafka's call to succeed", PATIENCE)


class Pipeline:
    def __init__(self, nodes: Nodes, seed: int) -> None:
        self.nodes = nodes
        self.seed = seed
        self.conn = Router(nodes)
        prepare(self.conn)
        self.input = create_topic(self.conn)
        self.output = create_topic(self.conn, OUTPUTS)
        self.processors: list[Processor] = []
        self.seen: list[list[bytes | None]] = [[] for _ in range(OUTPUTS)]
        self._deserters = itertools.count()
        self._threads: list[Callable[[int], None]] = []

        writer = api.new_producer_id(self.conn)
        for start in range(0, INPUT_RECORDS, 50):
            values = [b"%d" % each for each in range(start, start + 50)]
            data = records.batch(values, producer_id=writer, producer_epoch=0, base_sequence=start)
            api.append(self.conn, self.input, data)

    @contextlib.contextmanager
    def running(self) -> Iterator["Pipeline"]:
        """At the block's end, every node must run."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.conn)
            self.processors = [
                WireProcessor(self, f"classic-{self.seed}", bumping=False),
                WireProcessor(self, f"bumping-{self.seed}", bumping=True),
                LibrdkafkaProcessor(self, f"librdkafka-{self.seed}"),
            ]
            for each in self.processors:
                stack.callback(each.close)

            watcher = librdkafka_consumer(self.nodes, "watcher")
            stack.callback(watcher.close)
            watcher.assign([TopicPartition(self.output.name, it, 0) for it in range(OUTPUTS)])
            self._threads = [stack.enter_context(repeating(lambda: self._watch(watcher)))]

            with contextlib.ExitStack() as writers:
                conn = writers.enter_context(Router(self.nodes))
                steps = [lambda: self._desert(conn), *(each.step for each in self.processors)]
                self._threads += [writers.enter_context(repeating(each)) for each in steps]
                self.advance()
                yield self
                self.advance()
            del self._threads[1:]
            self._check()

    def advance(self) -> None:
        """Waits until each processor has committed more, and a consumer has seen it."""
        goals = [(each, len(each.commits) + 3) for each in self.processors]
        for each, goal in goals:
            self._wait_for(partial(each.has_committed, goal), f"commits by {each.name}")
        self._wait_for_watcher()

    def _wait_for(self, condition: Callable[[], bool], what: str) -> None:
        def holds() -> bool:
            try:
                for check in self._threads:
                    check(0)
            except OSError as error:
                raise AssertionError("a client has failed") from error
            return condition()

        self.nodes.wait_for(holds, what, PATIENCE + 5)

    def _wait_for_watcher(self) -> None:
        goal = sum(2 * each.position for each in self.processors)
        self._wait_for(lambda: sum(map(len, self.seen)) >= goal, "the commits to be read")

    def _watch(self, watcher: confluent_kafka.Consumer) -> None:
        for message in watcher.consume(1000, 0.05):
            assert message.error() is None, message.error()
            self.seen[message.partition() or 0].append(message.value())

    def _desert(self, conn: Router) -> None:
        """Leaves a transaction to its timeout, with an offset for some processor's group."""
        count = next(self._deserters)
        group = self.processors[count % len(self.processors)].name
        producer = Producer(conn, True, f"deserter-{count}", timeout_ms=150).init()
        written = producer.try_write(self.output, b"deserted", partition=count % OUTPUTS)
        errors = {written.error_code, producer.try_offset(group, self.input, INPUT_RECORDS)}
        assert errors <= {Error.NONE, *FENCED}
        time.sleep(0.5)

    def _check(self) -> None:
        self.nodes.wait_until_whole()
        partitions = [(self.output, index) for index in range(OUTPUTS)]
        partitions += [(groups.OFFSETS, index) for index in range(transactions.PARTITIONS)]

        def stable() -> bool:
            found = (transactions.fetch(self.conn, it, 0, index) for it, index in partitions)
            return all(each.last_stable_offset == each.high_watermark for each in found)

        self._wait_for(stable, "every stable offset to reach its high watermark")
        self._wait_for_watcher()

        for index, seen in enumerate(self.seen):
            assert transactions.read_committed(self.conn, self.output, index) == seen
            left = len(seen)
            for each in self.processors:
                own = [it for it in seen if (it or b"").startswith(each.name.encode())]
                assert own == [it for made in each.commits for it in each.values(*made, index)]
                left -= len(own)
            assert left == 0, "a deserter's record has been read"

        for each in self.processors:
            each.check_position()
            print(f"{each.name}: {len(each.commits)} commits in {each.attempts} attempts")
        for index in range(OUTPUTS):
            self.nodes.wait_for_isr(self.output, self.nodes.nodes, index)
            self.nodes.wait_until_alike(self.output, index)
