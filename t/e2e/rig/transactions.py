"""Transactional producers that move only when a test moves them, and what brokers say of them.

Under the classic protocol a producer adds its partitions itself and keeps its epoch. Under the
bumping one (KIP-890) a write adds its partition, and each transaction ends with a new epoch.
"""

import copy
import struct
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import pytest

from . import api, groups, records
from .api import Topic
from .broker import Broker
from .errors import Error
from .host import wait_for
from .schema import Struct
from .wire import Connection

STATE = Topic("__transaction_state")
PARTITIONS = 3
LAST_EPOCH = 32766
COMMIT, ABORT = True, False

# Kafka looks for transactions that have timed out only that often.
SETTINGS = groups.QUICK | {
    "offsets.topic.num.partitions": PARTITIONS,
    "transaction.state.log.num.partitions": PARTITIONS,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 100,
}

both_protocols = pytest.mark.parametrize("bumping", [False, True], ids=["classic", "bumping"])
both_outcomes = pytest.mark.parametrize("commit", [COMMIT, ABORT], ids=["commit", "abort"])


def unique_id() -> str:
    return f"x-{uuid.uuid4().hex[:12]}"


def wait_for_coordinators(broker: Broker) -> None:
    """Has both internal topics made, and waits until each of their partitions is loaded."""
    groups.wait_for_coordinator(broker)
    names = list({groups.partition_of(str(n), 150): str(n) for n in range(2000)}.values())
    with broker.connect() as conn:
        api.new_producer_id(conn)
        wait_for(
            lambda: conn.call("FindCoordinator", 3, key="x", key_type=1).node_id >= 0,
            "a coordinator",
        )

        def loaded() -> bool:
            found = conn.call("DescribeTransactions", 0, transactional_ids=names)
            return all(it.error_code not in groups.RETRIABLE for it in found.transaction_states)

        wait_for(loaded, "the transactions to load")


def describe(conn: Connection, name: str) -> Struct:
    """Sorts the topics and partitions, which Kafka lists in no fixed order."""
    state = conn.call("DescribeTransactions", 0, transactional_ids=[name]).transaction_states[0]
    state.topics.sort(key=lambda each: each.topic)
    for each in state.topics:
        each.partitions.sort()
    return state


def producers(conn: Connection, topic: Topic, partition: int = 0) -> list[Struct]:
    wanted = [{"name": topic.name, "partition_indexes": [partition]}]
    result = conn.call("DescribeProducers", 0, topics=wanted).topics[0].partitions[0]
    assert result.error_code == Error.NONE, result
    return result.active_producers


def fetch_request(topic: Topic, offset: int = 0, partition: int = 0, **fields: Any) -> Struct:
    """At read_committed; `fields` go in the partition."""
    return Struct(isolation_level=1, topics=[api.fetch_topic(topic, {partition: offset}, **fields)])


def fetch(
    conn: Connection, topic: Topic, offset: int = 0, partition: int = 0, **fields: Any
) -> Struct:
    reply = conn.call("Fetch", 12, **fetch_request(topic, offset, partition, **fields))
    return reply.responses[0].partitions[0]


def stable_offset(conn: Connection, topic: Topic, partition: int = 0) -> int:
    return fetch(conn, topic, 0, partition).last_stable_offset


def outcome_of(batch: records.Batch) -> bool | None:
    """COMMIT or ABORT for a marker, and None for data."""
    if not batch.attributes & records.CONTROL:
        return None
    return {b"\0\0\0\0": ABORT, b"\0\0\0\1": COMMIT}[batch.records[0].key or b""]


def contents(conn: Connection, topic: Topic, partition: int = 0) -> list[bytes | bool | None]:
    """Every value in the log, and COMMIT or ABORT for each marker."""
    found: list[bytes | bool | None] = []
    for batch in api.read_log(conn, topic, partition):
        outcome = outcome_of(batch)
        found += records.values_of([batch]) if outcome is None else [outcome]
    return found


def read_committed(
    conn: Connection, topic: Topic, partition: int = 0, offset: int = 0, **fields: Any
) -> list[bytes | None]:
    """The values that a consumer hands on, which goes by each reply's list of aborted ones."""
    values: list[bytes | None] = []
    while True:
        result = fetch(conn, topic, offset, partition, **fields)
        assert result.error_code == Error.NONE, result
        if offset >= result.last_stable_offset:
            return values

        listed = sorted((it.first_offset, it.producer_id) for it in result.aborted_transactions)
        aborting = set()
        for batch in records.parse(result.records):
            while listed and listed[0][0] <= batch.last_offset:
                aborting.add(listed.pop(0)[1])
            if outcome_of(batch) is ABORT:
                aborting.discard(batch.producer_id)
            elif outcome_of(batch) is None and batch.producer_id not in aborting:
                values += records.values_of([batch])
            offset = batch.last_offset + 1


def stable_fetch(conn: Connection, group: str, topic: Topic, version: int = 9) -> tuple[int, int]:
    """The error and the offset of partition 0, with `require_stable`."""
    named = {"topic_id": topic.id} if version >= 10 else {"name": topic.name}
    query = {"group_id": group, "topics": [{"partition_indexes": [0], **named}]}
    reply = conn.call("OffsetFetch", version, groups=[query], require_stable=True, **query)
    (result,) = (reply.groups[0] if version >= 8 else reply).topics[0].partitions
    return result.error_code, result.committed_offset


def stored_states(conn: Connection, name: str) -> list[bytes | None]:
    """The value of each record that the id has in its partition."""
    key = struct.pack(">hh", 0, len(name.encode())) + name.encode()
    log = api.read_log(conn, STATE, groups.partition_of(name, PARTITIONS))
    return [each.value for each in records.records_of(log) if each.key == key]


class Producer:
    """The `try_` methods make one request and change nothing here. The others must succeed.

    Their `fields` replace those of the request.
    """

    def __init__(
        self,
        conn: Connection,
        bumping: bool = False,
        name: str | None = None,
        timeout_ms: int = 60000,
    ) -> None:
        self.conn = conn
        self.bumping = bumping
        self.name = name or unique_id()
        self.timeout_ms = timeout_ms
        self.id = self.epoch = -1
        self.sequences: dict[tuple[int, int, Topic, int], int] = {}

    def names(self) -> dict[str, Any]:
        return {"transactional_id": self.name, "producer_id": self.id, "producer_epoch": self.epoch}

    def twin(self, **attributes: Any) -> Self:
        """The producer as it is now, which stays so when this one moves on."""
        other = copy.copy(self)
        other.sequences = dict(self.sequences)
        vars(other).update(attributes)
        return other

    def successor(self) -> "Producer":
        return Producer(self.conn, self.bumping, self.name, self.timeout_ms).init()

    def describe(self) -> Struct:
        return describe(self.conn, self.name)

    def wait_for_state(self, state: str) -> Struct:
        wait_for(lambda: self.describe().transaction_state == state, f"{self.name} to be {state}")
        return self.describe()

    def try_init(self, version: int = 5, **fields: Any) -> Struct:
        request = self.names() | {"transaction_timeout_ms": self.timeout_ms}
        return self.conn.call("InitProducerId", version, **request | fields)

    def init(self) -> Self:
        reply = patiently(self.try_init)
        assert reply.error_code == Error.NONE, reply
        self.id, self.epoch = reply.producer_id, reply.producer_epoch
        return self

    def try_add(self, wanted: Mapping[Topic, Sequence[int]], version: int = 3) -> Struct:
        topics = [{"name": topic.name, "partitions": each} for topic, each in wanted.items()]
        request = self.names() | {"topics": topics}
        fields = {f"v3_and_below_{key}": value for key, value in request.items()}
        return self.conn.call("AddPartitionsToTxn", version, **fields)

    def add_error(self, topic: Topic, partition: int = 0, version: int = 3) -> int:
        (result,) = self.try_add({topic: [partition]}, version).results_by_topic_v3_and_below
        return result.results_by_partition[0].partition_error_code

    def add(self, topic: Topic, partition: int = 0) -> None:
        assert self.add_error(topic, partition) == Error.NONE

    def batch(self, topic: Topic, *values: records.Record | bytes, partition: int = 0) -> bytes:
        return records.batch(
            values,
            attributes=records.TRANSACTIONAL,
            producer_id=self.id,
            producer_epoch=self.epoch,
            base_sequence=self.sequences.get((self.id, self.epoch, topic, partition), 0),
        )

    def try_write(
        self,
        topic: Topic,
        *values: records.Record | bytes,
        partition: int = 0,
        version: int | None = None,
    ) -> Struct:
        data = self.batch(topic, *values, partition=partition)
        request = api.produce_request(topic, data, partition) | {"transactional_id": self.name}
        reply = self.conn.call("Produce", version or (12 if self.bumping else 11), **request)
        return reply.responses[0].partition_responses[0]

    def write(self, topic: Topic, *values: records.Record | bytes, partition: int = 0) -> int:
        """Adds the partition as its protocol has it, and returns the base offset."""
        if not self.bumping:
            self.add(topic, partition)
        result = self.try_write(topic, *values, partition=partition)
        assert result.error_code == Error.NONE, result
        key = self.id, self.epoch, topic, partition
        self.sequences[key] = self.sequences.get(key, 0) + len(values)
        return result.base_offset

    def try_add_offsets(self, group: str, version: int = 4) -> Struct:
        return self.conn.call("AddOffsetsToTxn", version, group_id=group, **self.names())

    def try_offset(
        self, group: str, topic: Topic, offset: int, version: int | None = None, **fields: Any
    ) -> int:
        """Commits for partition 0, and returns the error code."""
        request = self.names() | {"topics": [groups.commit_topic(topic, {0: offset})]} | fields
        version = (5 if self.bumping else 4) if version is None else version
        reply = self.conn.call("TxnOffsetCommit", version, group_id=group, **request)
        return reply.topics[0].partitions[0].error_code

    def send_offset(self, group: str, topic: Topic, offset: int, **fields: Any) -> None:
        if not self.bumping:
            assert self.try_add_offsets(group).error_code == Error.NONE
        assert self.try_offset(group, topic, offset, **fields) == Error.NONE

    def try_end(self, commit: bool, version: int | None = None) -> Struct:
        version = (5 if self.bumping else 4) if version is None else version
        return self.conn.call("EndTxn", version, committed=commit, **self.names())

    def decide(self, commit: bool) -> None:
        """Its markers may still be on their way."""
        reply = self.try_end(commit)
        assert reply.error_code == Error.NONE, reply
        if self.bumping:
            self.id, self.epoch = reply.producer_id, reply.producer_epoch

    def end(self, commit: bool) -> None:
        self.decide(commit)
        self.wait_for_state("CompleteCommit" if commit else "CompleteAbort")

    def marker(self, commit: bool, topic: Topic, **fields: Any) -> dict[str, Any]:
        """One entry of a WriteTxnMarkers request, for partition 0."""
        return {
            "producer_id": self.id,
            "producer_epoch": self.epoch,
            "transaction_result": commit,
            "topics": [{"name": topic.name, "partition_indexes": [0]}],
        } | fields

    def try_mark(self, commit: bool, topic: Topic, version: int = 2, **fields: Any) -> int:
        markers = [self.marker(commit, topic, **fields)]
        reply = self.conn.call("WriteTxnMarkers", version, markers=markers)
        return reply.markers[0].topics[0].partitions[0].error_code


def patiently(request: Callable[[], Struct]) -> Struct:
    """Repeats it while an earlier transaction is ending, as clients do."""

    def answered() -> Struct | None:
        reply = request()
        return None if reply.error_code == Error.CONCURRENT_TRANSACTIONS else reply

    return wait_for(answered, "the transaction before to end")
